// Package exchange is both ends of a test of requests and replies.
//
// Such a test is agreed, limited and ended on a control line, which the engine runs. The
// exchanges travel on other lines, which have no handshake: each request names its test.
// docs/protocol.md specifies them.
package exchange

import (
	"errors"
	"sync/atomic"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// minBuffer holds many small messages, when they come close together. A message
	// over maxBuffer goes in pieces.
	minBuffer = 4 << 10
	maxBuffer = 256 << 10
)

var (
	errForeign  = errors.New("a frame that is no part of the test's exchanges")
	errNotKnown = errors.New("the server took the line for no part of the test: a load balancer may have sent it to another server")
	errSize     = errors.New("a frame of the wrong size")
)

// A message is the header of a request or a reply.
type message struct {
	stream   uint32
	sequence uint64
	warmup   bool
	length   int
	// replySize is what a request asks for.
	replySize int
}

// TestOf returns the test of the request that begins b, or 0 if b is anything else.
func TestOf(b []byte) uint64 {
	var h frame.Header
	if h.Decode(b) != nil || h.Type != frame.Data || h.Flags&extension.OfExchanges == 0 {
		return 0
	}
	return h.Aux2
}

// A codec makes or checks the messages of one direction, for one goroutine.
type codec struct {
	test     uint64
	flags    frame.Flags
	most     int // bytes in a body
	verifies bool
	payload  *frame.Payload
}

func newCodec(spec *measure.Spec, d measure.Direction) codec {
	direction, most, content := frame.Upload, spec.PayloadSize, frame.Zeros
	if d == measure.Download {
		direction, most = frame.Download, spec.ReplySize
	}
	if spec.Random {
		content = frame.Random
	} else if spec.Verify {
		content = frame.Pattern
	}
	return codec{spec.TestID, frame.Extended | extension.OfExchanges | direction, most, spec.Verify, frame.NewPayload(content, 0, direction, 0)}
}

// number is what a body's bytes are made from.
func (c *codec) number(m *message) uint64 { return c.test + uint64(m.stream)<<48 + m.sequence }

// put returns the start of a message: as much as fits in b.
func (c *codec) put(b []byte, m *message) []byte {
	h := frame.Header{Type: frame.Data, Flags: c.flags, Stream: m.stream, Length: m.length, Sequence: m.sequence, Aux2: c.test}
	if m.warmup {
		h.Flags |= frame.Warmup
	}
	b = b[:min(len(b), frame.HeaderSize+m.length)]
	extension.PutRun(b[:frame.HeaderSize], frame.HeaderSize, &h, uint32(m.replySize))
	c.payload.Fill(b[frame.HeaderSize:], c.number(m), 0)
	return b
}

// parse reads the header that begins b.
func (c *codec) parse(b []byte, m *message) error {
	var h frame.Header
	if err := h.Decode(b); err != nil {
		return err
	}
	switch replySize, intact := extension.OpenData(&h); {
	case h.Type == frame.Error:
		return errNotKnown
	case h.Type != frame.Data || h.Flags&^frame.Warmup != c.flags || h.Aux2 != c.test || !intact:
		return errForeign
	case h.Length > c.most || replySize > frame.MaxPayload:
		return errSize
	default:
		*m = message{h.Stream, h.Sequence, h.Flags&frame.Warmup != 0, h.Length, int(replySize)}
		return nil
	}
}

// check returns the first damage in the piece of a body that begins at offset, or nil.
func (c *codec) check(piece []byte, m *message, offset int) *measure.Damage {
	if !c.verifies {
		return nil
	}
	i := c.payload.Mismatch(piece, c.number(m), offset)
	if i < 0 {
		return nil
	}
	return &measure.Damage{Stream: int(m.stream % (1 << 16)), Sequence: int64(m.sequence << 1 >> 1), Offset: offset + i, Warmup: m.warmup}
}

// parseDatagram reads a whole message.
func (c *codec) parseDatagram(b []byte, m *message) (*measure.Damage, error) {
	if err := c.parse(b, m); err != nil {
		return nil, err
	}
	if len(b) < frame.HeaderSize+m.length {
		return nil, errSize
	}
	return c.check(b[frame.HeaderSize:][:m.length], m, 0), nil
}

// evidence is what all the wires of one end of a test have seen.
type evidence struct {
	damage atomic.Pointer[measure.Damage] // the first
	// pieces counts the reads and writes within large messages, which show progress.
	pieces atomic.Int64
}

func (e *evidence) note(damage *measure.Damage) {
	if damage != nil {
		e.damage.CompareAndSwap(nil, damage)
	}
}

// A wire carries messages on one line. One goroutine may read while another writes.
type wire struct {
	*line.Line
	seen    *evidence
	out, in codec
	outBuf  []byte

	inBuf  []byte
	unread []byte // of inBuf

	reader   *line.Reader // nil on a stream
	messages []line.Message
}

// newWire returns a wire whose buffers have at most so many bytes, unless they hold datagrams.
func newWire(l *line.Line, spec *measure.Spec, role measure.Role, seen *evidence, buffer int) *wire {
	w := &wire{Line: l, seen: seen, out: newCodec(spec, role.Outbound()), in: newCodec(spec, role.Inbound())}
	in, out := min(frame.HeaderSize+w.in.most, buffer), frame.HeaderSize+w.out.most
	if !spec.Lossy {
		out = min(out, buffer)
	}
	if spec.Workload == measure.RequestResponse {
		in = max(in, minBuffer)
	}
	if w.outBuf = make([]byte, out); l.MaxDatagram > 0 {
		w.reader = l.NewReader(0)
	} else {
		w.inBuf = make([]byte, in)
	}
	return w
}

func (w *wire) write(m *message) error {
	piece := w.out.put(w.outBuf, m)
	for offset := len(piece) - frame.HeaderSize; ; offset += len(piece) {
		if err := w.Write(piece, len(piece)); err != nil || offset == m.length {
			return err
		}
		w.seen.pieces.Add(1)
		piece = w.outBuf[:min(len(w.outBuf), m.length-offset)]
		w.out.payload.Fill(piece, w.out.number(m), offset)
	}
}

// read waits for the whole of the next message. It passes over datagrams that are none.
func (w *wire) read(m *message) (err error) {
	if w.reader == nil {
		return w.readStream(m)
	}
	for {
		for len(w.messages) == 0 {
			if w.messages, err = w.reader.Read(); err != nil {
				return err
			}
		}
		damage, err := w.in.parseDatagram(line.Cut(&w.messages[0]), m)
		if len(w.messages[0].Data) == 0 {
			w.messages = w.messages[1:]
		}
		if w.seen.note(damage); err == nil {
			return nil
		}
	}
}

func (w *wire) readStream(m *message) error {
	for len(w.unread) < frame.HeaderSize {
		if err := w.fill(); err != nil {
			return err
		}
	}
	if err := w.in.parse(w.unread, m); err != nil {
		return measure.ProtocolError.Errorf("%w", err)
	}
	w.unread = w.unread[frame.HeaderSize:]
	for offset := 0; ; w.seen.pieces.Add(1) {
		piece := w.unread[:min(len(w.unread), m.length-offset)]
		w.seen.note(w.in.check(piece, m, offset))
		if w.unread, offset = w.unread[len(piece):], offset+len(piece); offset == m.length {
			return nil
		}
		if err := w.fill(); err != nil {
			return err
		}
	}
}

// fill reads once.
func (w *wire) fill() error {
	kept := copy(w.inBuf, w.unread)
	n, err := w.Read(w.inBuf[kept:])
	w.NoteRead(n)
	if w.unread = w.inBuf[:kept+n]; n > 0 {
		return nil // the next read gives the error again
	}
	return err
}
