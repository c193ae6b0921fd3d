package engine

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/udp"
)

func TestBodiesComeFromThePoolOnlyAtSpeed(t *testing.T) {
	const gigabit = 1e9 / 8
	for name, c := range map[string]struct {
		streams, sent           int
		kernelDatagrams         bool
		wantPooled, wantRepeats bool
	}{
		"a slow path":                {1, 1.9 * gigabit, true, false, false},
		"a fast path":                {1, 2.2 * gigabit, true, true, false},
		"the buffers of 16 streams":  {16, 2.2 * gigabit, false, false, false},
		"a very fast stream":         {1, 12 * gigabit, false, true, false},
		"a very fast kernel socket":  {1, 10.2 * gigabit, true, true, true},
		"just under that":            {1, 10 * gigabit, true, true, false},
		"a thousand streams at once": {1000, 5 * gigabit, false, true, false},
	} {
		g, p := NewGroup(), &Params{Streams: c.streams}
		g.nextBodies(p, c.sent, time.Second, c.kernelDatagrams)
		if offset, repeats := g.nextBodies(p, 1, 2*time.Second, c.kernelDatagrams); offset != ownBytes != c.wantPooled || repeats != c.wantRepeats {
			t.Errorf("%s: offset %d, repeats %v", name, offset, repeats)
		}
	}
}

// The rate moves a kernel socket from its own bytes to repeats, the pool, and back.
func TestDatagramsVerifyWhereverTheirBodiesComeFrom(t *testing.T) {
	for _, verify := range []frame.Flags{0, frame.Verify} {
		p := &Params{Flags: frame.Extended | frame.UDPMode | verify, TestID: 7, Streams: 1, PayloadSize: 100, peerSalts: true}
		p.Random, p.Pooled = true, true
		var written []byte
		link := &Link{MaxDatagram: udp.MaxPayload, batches: true, udp: new(udp.Conn), send: func(b []byte, _ int) error {
			written = append(written, b...)
			return nil
		}}
		group := NewGroup()
		purse := &purse{test: &group.memory, shared: new(Shared), streams: 1}
		out := newBatcher(link, p, group, frame.Random, frame.Upload, purse)
		h := p.header(frame.Data, frame.Upload)
		h.Length = p.PayloadSize
		for i, seconds := range []int{1, 1, 1, 2, 2, 1, 10, 1} {
			if err := out.write(&h, 3+i, time.Duration(seconds)*time.Second); err != nil {
				t.Fatal(err)
			}
			if i == 0 {
				group.offered.Add(1e9)
				group.lanes[0].Add(1 << 20)
			}
		}
		rx := &receiver{lossy: true, verifies: true, payloadSize: p.PayloadSize, bodies: newBodies(p, frame.Random, frame.Upload, purse)}
		distinct := map[string]bool{}
		for datagram := range slices.Chunk(written, frame.HeaderSize+p.PayloadSize) {
			body, err := h.DecodeDatagram(datagram)
			shift, intact := extension.OpenData(&h)
			if err != nil || !intact || rx.begin(&h, shift) != nil || bytes.Count(body, []byte{0}) > 10 {
				t.Fatalf("datagram %x", datagram)
			}
			rx.body(body)
			distinct[string(body)] = true
		}
		// The four writes that repeat have 4, 5, 8 and 10 frames.
		if len(distinct) != 52-4-5-8 || verify != 0 && rx.counts.Valid != 52 {
			t.Errorf("verify %v: %d bodies, %+v", verify != 0, len(distinct), rx.counts)
		}
		out.release()
		if rx.release(); purse.shared.pool.filled != nil {
			t.Error("the pool outlived its users")
		}
	}
}
