package engine_test

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
)

const (
	uploadFlags = frame.Upload | frame.TCPMode
	payloadSize = 100
)

// pieces is a stream line that gives its bytes in reads of the sizes in cuts, in turn.
type pieces struct {
	rest, cuts []byte
	reads      int
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	if p.reads++; len(p.cuts) > 0 {
		b = b[:min(len(b), 1+int(p.cuts[p.reads%len(p.cuts)]))]
	}
	n := copy(b, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

func (*pieces) Write(b []byte) (int, error) { return len(b), nil }
func (*pieces) Close() error                { return nil }

// A recorder keeps the control frames after the handshake, in place of acting on them.
type recorder struct {
	control.Machine
	greeted bool
	frames  []byte
}

func (r *recorder) Handle(now time.Time, event *control.Event, traffic *control.Traffic) control.Actions {
	if event.Kind == control.Receive && r.greeted {
		r.frames, event = append(r.frames, event.Frame...), new(control.Event)
	}
	r.greeted = r.greeted || event.Kind == control.Receive
	return r.Machine.Handle(now, event, traffic)
}

// walk returns what a whole stream holds, up to its first invalid frame.
func walk(stream []byte) (packets, payload int64, others []byte) {
	next := map[frame.Flags]uint64{} // in the warm-up, and after it
	for h := new(frame.Header); h.Decode(stream) == nil; {
		size, part := frame.HeaderSize+h.Length, h.Flags&frame.Warmup
		ours := h.Flags&(frame.Upload|frame.Download|frame.TCPMode|frame.UDPMode|frame.Extended) == uploadFlags && h.Stream == 0
		switch whole := stream[:min(size, len(stream))]; {
		case h.Type != frame.Data && len(whole) == size:
			others = append(others, whole...)
		case h.Type != frame.Data || !ours || h.Length > payloadSize || h.Sequence != next[part]:
			return packets, payload, others
		case part == 0:
			packets, payload = packets+1, payload+int64(len(whole)-frame.HeaderSize)
			fallthrough
		default:
			next[part]++
		}
		stream = stream[min(size, len(stream)):]
	}
	return packets, payload, others
}

// However a stream is cut into reads, the engine finds the same frames in it.
func FuzzStreamReassembly(f *testing.F) {
	data := func(flags frame.Flags, sequence uint64, size int) []byte {
		return frame.Header{Type: frame.Data, Flags: uploadFlags | flags, Sequence: sequence}.Frame(make([]byte, size))
	}
	progress := frame.Header{Type: frame.Progress, Flags: frame.Extended}.Frame(bytes.Repeat([]byte("status"), 100))
	stream := slices.Concat(data(frame.Warmup, 0, 9), data(0, 0, 9), data(0, 1, 9), data(0, 2, 9), progress, data(0, 3, payloadSize), data(0, 3, 1))
	for _, cuts := range [][]byte{nil, {0}, {46, 200, 3}} {
		f.Add(stream, cuts, len(cuts) == 1)
	}
	f.Fuzz(func(t *testing.T, stream, cuts []byte, verify bool) {
		hello := frame.Header{Type: frame.Hello, Flags: uploadFlags}
		if verify {
			hello.Flags |= frame.Verify
		}
		// With many streams, each has a small read buffer.
		request := hello.Frame(frame.EncodeBody(frame.HelloBody{DurationMillis: 1000, IntervalMillis: 1000, PayloadSize: payloadSize, Streams: 4096}))
		machine := &recorder{Machine: spt1.NewServer(nil, 0, time.Now())}
		e := engine.New(line.New(&pieces{rest: append(request, stream...), cuts: cuts}, line.Options{}), measure.Server, machine)
		if _, err := e.Open(t.Context()); err != nil {
			t.Fatal(err)
		}
		e.Accept(engine.Env{Group: flow.NewGroup(), Shared: new(flow.Shared)})
		got := e.Run(t.Context()).Local.Receiving
		packets, payload, others := walk(stream)
		if got.Packets != packets || got.Bytes != payload || got.Valid+got.ValidationErrors > packets || !bytes.Equal(machine.frames, others) {
			t.Errorf("got %+v and %x, want %d bytes in %d frames and %x", got.Received, machine.frames, payload, packets, others)
		}
	})
}
