package flow

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/stats"
)

// plainFraming has headers of a sequence number and a shift, and bodies of one size.
type plainFraming struct{ size int }

func (plainFraming) HeaderSize() int { return 12 }

func (plainFraming) PutRun(b []byte, stride int, f *Frame) {
	for i := 0; i*stride < len(b); i++ {
		binary.BigEndian.PutUint64(b[i*stride:], f.Sequence+uint64(i))
		binary.BigEndian.PutUint32(b[i*stride+8:], f.Shift)
	}
}

func (p plainFraming) Parse(b []byte, f *Frame) (int, error) {
	*f = Frame{Sequence: binary.BigEndian.Uint64(b), Shift: binary.BigEndian.Uint32(b[8:]), Length: p.size}
	return 0, nil
}

func (p plainFraming) RunLength(_, rest []byte, _ *Frame) int { return len(rest) / (12 + p.size) }

func pooledConfig(verify bool) Config {
	spec := &measure.Spec{Lossy: true, Verify: verify, TestID: 7, Streams: 1, PayloadSize: 100, Options: measure.Options{Random: true, Pooled: true}}
	return Config{spec, measure.Upload, plainFraming{100}, Payload{frame.Random, true}, NewLease(NewGroup(), new(Shared), 1)}
}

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
		g, spec := NewGroup(), &measure.Spec{Streams: c.streams}
		g.nextBodies(spec, new(cursor), c.sent, time.Second, c.kernelDatagrams)
		if offset, repeats := g.nextBodies(spec, new(cursor), 1, 2*time.Second, c.kernelDatagrams); offset != ownBytes != c.wantPooled || repeats != c.wantRepeats {
			t.Errorf("%s: offset %d, repeats %v", name, offset, repeats)
		}
	}
}

func TestPooledBytesRecurOnlyBeyondACompressorsWindow(t *testing.T) {
	const window, page = 8 << 20, 4096
	for _, c := range []struct{ streams, write int }{{1, maxGather}, {6, maxGather}, {7, maxGather}, {16, maxGather}, {32, 128 << 10}, {200, 256 << 10}} {
		type progress struct {
			sent, early int64
			sentAt      map[int]int64 // of each page
		}
		var l lanes
		random, cursors, all := rand.New(rand.NewPCG(1, 2)), make([]cursor, c.streams), make([]progress, c.streams+1)
		for i := range all {
			all[i].sentAt = map[int]int64{}
		}
		for test := &all[c.streams]; test.sent < int64(min(c.streams, 8)+4)*poolSize; {
			stream := random.IntN(random.IntN(c.streams) + 1) // some are faster than others
			offset := l.next(&measure.Spec{Stream: stream, Streams: c.streams, PayloadSize: 128 << 10}, &cursors[stream], c.write, test.sent)
			for _, p := range []*progress{&all[stream], test} {
				for at := offset; at < offset+c.write; at, p.sent = at+page, p.sent+page {
					if before, seen := p.sentAt[at]; seen && p.sent-before < window {
						p.early += page
					}
					p.sentAt[at] = p.sent
				}
			}
			if offset+c.write > poolSize || all[stream].early > 0 {
				t.Fatalf("%+v: stream %d repeats itself at %d, or passes the end", c, stream, offset)
			}
		}
		if test := all[c.streams]; test.early > test.sent/100 {
			t.Errorf("%+v: %d of %d bytes recur early among all the streams", c, test.early, test.sent)
		}
	}
}

// The rate moves a kernel socket from its own bytes to repeats, the pool, and back.
func TestDatagramsVerifyWhereverTheirBodiesComeFrom(t *testing.T) {
	for _, verify := range []bool{false, true} {
		c := pooledConfig(verify)
		var written []byte
		out := newBatcher(outlet{maxDatagram: udp.MaxPayload, batches: true, kernelUDP: true, write: func(b []byte, _ int) error {
			written = append(written, b...)
			return nil
		}}, c)
		f := Frame{Length: 100}
		for i, seconds := range []int{1, 1, 1, 2, 2, 1, 10, 1} {
			f.Sent = time.Duration(seconds) * time.Second
			if err := out.write(&f, 3+i); err != nil {
				t.Fatal(err)
			}
			if i == 0 {
				c.Lease.group.offered.Add(1e9)
				out.bodies.cursor.offset += 1 << 20
			}
		}
		rx, distinct := NewReceiver(c, noTransit), map[string]bool{}
		for datagram := range slices.Chunk(written, 12+100) {
			_, _ = c.Framing.Parse(datagram, &f)
			if rx.Begin(&f) != nil || bytes.Count(datagram[12:], []byte{0}) > 10 {
				t.Fatalf("datagram %x", datagram)
			}
			rx.Body(datagram[12:])
			distinct[string(datagram[12:])] = true
		}
		// The four writes that repeat have 4, 5, 8 and 10 frames.
		if len(distinct) != 52-4-5-8 || verify && rx.counts.Valid != 52 {
			t.Errorf("verify %v: %d bodies, %+v", verify, len(distinct), rx.counts)
		}
		out.release()
		if rx.Release(); c.Lease.shared.pool.filled != nil {
			t.Error("the pool outlived its users")
		}
	}
}

func TestAPeerCannotPointPastThePoolOrKeepItAlive(t *testing.T) {
	c := pooledConfig(true)
	rx := NewReceiver(c, noTransit)
	receive := func(sequence uint64, offset int) {
		if err := rx.Begin(&Frame{Sequence: sequence, Length: 100, Shift: shiftTo(offset, sequence, 100)}); err != nil {
			t.Fatal(err)
		}
		rx.Body(make([]byte, 100))
	}
	if receive(0, poolSize-99); rx.counts.ValidationErrors != 1 {
		t.Errorf("past the end: %+v", rx.counts)
	}
	rx.Release()
	if receive(1, 0); c.Lease.shared.pool.filled != nil {
		t.Error("a late frame took the pool up again")
	}
}

func TestCountersPassThirtyTwoBits(t *testing.T) {
	const frames, size, stride = 10, 7, 12 + 7
	for _, start := range []int64{1<<31 - 5, 1<<32 - 5} {
		c := Config{&measure.Spec{Verify: true, PayloadSize: size}, measure.Upload, plainFraming{size}, Payload{Content: frame.Pattern}, NewLease(NewGroup(), new(Shared), 1)}
		tx := &Sender{lease: c.Lease, sent: measure.Sending{Packets: start, Bytes: start}}
		tx.count(0, 0, frames, frames*size)

		var b []byte
		f := Frame{Sequence: uint64(start), Length: size}
		err := newBatcher(outlet{batches: true, write: func(p []byte, _ int) error { b = p; return nil }}, c).write(new(f), frames)
		rx := NewReceiver(c, noTransit)
		rx.counts = stats.Received{Packets: start, Bytes: start, Valid: start}
		rx.BeginInput(time.Minute)
		if rx.sequence.Add(uint64(start - 1)); err != nil || rx.Begin(&f) != nil {
			t.Fatal("the first frame was refused", err)
		}
		rx.Body(b[12:stride])
		taken := stride + rx.Run(b, b[stride:])

		want := stats.Received{Packets: start + frames, Bytes: start + frames*size, Valid: start + frames}
		if rx.End(&tx.sent); taken != len(b) || rx.counts != want || rx.lost() != 0 || tx.sent.Bytes != want.Bytes {
			t.Errorf("from %d: %d bytes gave %+v, with %d lost", start, taken, rx.counts, rx.lost())
		}
	}
}

func noTransit() measure.Transit { return measure.Transit{} }
