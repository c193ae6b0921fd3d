package engine

import (
	"testing"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/stats"
)

func TestCountersPassThirtyTwoBits(t *testing.T) {
	const frames, size = 10, 7
	for _, start := range []int64{1<<31 - 5, 1<<32 - 5} {
		tx := &sender{group: NewGroup(), sent: extension.Sending{Packets: start, Bytes: start}}
		tx.count(0, 0, frames, frames*size)

		pattern := frame.NewPayload(frame.Pattern, 0, frame.Upload, 0)
		rx := &receiver{verifies: true, bodies: bodies{own: pattern}, counts: stats.Received{Packets: start, Bytes: start, Valid: start}}
		rx.sequence.Add(uint64(start - 1))
		h := frame.Header{Type: frame.Data, Flags: frame.Upload | frame.Extended, Length: size, Sequence: uint64(start)}
		const stride = frame.HeaderSize + size
		b := make([]byte, frames*stride)
		for i := range frames {
			pattern.Fill(b[i*stride+frame.HeaderSize:][:size], h.Sequence+uint64(i), 0)
		}
		extension.PutRun(b, stride, new(h), 0)
		if err := rx.begin(&h, 0); err != nil {
			t.Fatal(err)
		}
		rx.body(b[frame.HeaderSize:stride])
		taken := stride + rx.run(b, b[stride:], &h)

		want := stats.Received{Packets: start + frames, Bytes: start + frames*size, Valid: start + frames}
		if err := rx.end(tx.sent); err != nil || taken != len(b) || rx.counts != want || rx.lost() != 0 {
			t.Errorf("from %d: %d bytes gave %+v, with %d lost: %v", start, taken, rx.counts, rx.lost(), err)
		}
	}
}
