package report

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/speedtest/speedtest"
)

// A pieceWriter notes its longest write.
type pieceWriter struct {
	text    bytes.Buffer
	longest int
}

func (w *pieceWriter) Write(p []byte) (int, error) {
	w.longest = max(w.longest, len(p))
	return w.text.Write(p)
}

func TestAResultIsWrittenInPiecesAsPackageJSONWouldWriteIt(t *testing.T) {
	odd := sample(2)
	odd.Peer, odd.Upload.Intervals, odd.Streams[0].Upload = `"intervals":[{`, nil, sample(2).Upload
	for _, res := range []*speedtest.Result{{}, sample(0), sample(1), odd, sample(1000)} {
		indented, _ := json.MarshalIndent(res, "", "  ")
		compact, _ := json.Marshal(res)
		for format, want := range map[string]string{"json": string(indented), "lines": `{"event":"result",` + string(compact[1:])} {
			var w pieceWriter
			printer := NewJSON(&w)
			if format == "lines" {
				printer = NewJSONLines(&w)
			}
			if err := printer.Finish(res); err != nil || w.text.String() != want+"\n" || w.longest > 64<<10 {
				t.Errorf("%s: %v, with a write of %d bytes:\n%.2000s\nwant\n%.2000s", format, err, w.longest, &w.text, want)
			}
		}
	}
}
