package netsim_test

import (
	"bytes"
	"testing"

	"github.com/speedtest/speedtest/netsim"
)

func TestReuseSparesDuplicatesAndWhatCallbacksKeep(t *testing.T) {
	var kept [][]byte
	for name, c := range map[string]struct {
		link         netsim.Link
		copies, kept int
	}{
		"plain":      {netsim.Link{}, 1, 0},
		"duplicated": {netsim.Link{Duplicate: 1}, 2, 0},
		"observed":   {netsim.Link{Observe: func(e netsim.Event) { kept = append(kept, e.Data) }}, 1, 100},
		"scripted":   {netsim.Link{Script: func(d netsim.Datagram) (f netsim.Fault) { kept = append(kept, d.Data); return f }}, 1, 100},
	} {
		kept = nil
		client, server := newPath(t, netsim.Config{Up: c.link}).DatagramPipe()
		body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 100) }
		// Reading lags, so that a write follows the first of each pair of copies.
		for i := range 100 {
			_, _ = client.Write(body(i))
			got := make([]byte, 200)
			if n, err := server.Read(got); err != nil || !bytes.Equal(got[:n], body(i/c.copies)) {
				t.Fatalf("%s: read %d gave %v, %v", name, i, got[:n], err)
			}
		}
		if len(kept) != c.kept {
			t.Errorf("%s: %d calls", name, len(kept))
		}
		for i, data := range kept {
			if !bytes.Equal(data, body(i)) {
				t.Fatalf("%s: datagram %d became %v", name, i, data)
			}
		}
	}
}
