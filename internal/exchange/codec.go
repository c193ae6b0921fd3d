package exchange

import (
	"errors"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

var (
	errForeign  = errors.New("a frame that is no part of the test's exchanges")
	errNotKnown = errors.New("the server took the line for no part of the test: a load balancer may have sent it to another server")
	errOther    = errors.New("a frame that is not DATA")
	errSize     = errors.New("a request or reply of the wrong size")
)

// A message is the header of a request or a reply.
type message struct {
	stream   uint32
	sequence uint64
	warmup   bool
}

// A codec makes or checks the messages of one direction, for one goroutine.
type codec struct {
	test     uint64
	flags    frame.Flags
	size     int // of a body
	verifies bool
	payload  *frame.Payload
}

func newCodec(spec *measure.Spec, d measure.Direction) codec {
	direction, size, content := frame.Upload, spec.PayloadSize, frame.Zeros
	if d == measure.Download {
		direction, size = frame.Download, spec.ReplySize
	}
	if spec.Random {
		content = frame.Random
	} else if spec.Verify {
		content = frame.Pattern
	}
	return codec{spec.TestID, frame.Extended | extension.OfExchanges | direction, size, spec.Verify, frame.NewPayload(content, 0, direction, 0)}
}

// number is what a body's bytes are made from.
func (c *codec) number(m *message) uint64 { return c.test + uint64(m.stream)<<48 + m.sequence }

// put returns the start of a message: as much as fits in b.
func (c *codec) put(b []byte, m *message) []byte {
	h := frame.Header{Type: frame.Data, Flags: c.flags, Stream: m.stream, Length: c.size, Sequence: m.sequence, Aux2: c.test}
	if m.warmup {
		h.Flags |= frame.Warmup
	}
	b = b[:min(len(b), frame.HeaderSize+c.size)]
	extension.PutRun(b[:frame.HeaderSize], frame.HeaderSize, &h, 0)
	c.payload.Fill(b[frame.HeaderSize:], c.number(m), 0)
	return b
}

// parse reads the header that begins b. For a frame other than DATA, it returns the whole size.
func (c *codec) parse(b []byte, m *message) (other int, err error) {
	var h frame.Header
	if err := h.Decode(b); err != nil {
		return 0, err
	}
	switch shift, intact := extension.OpenData(&h); {
	case h.Type != frame.Data:
		return frame.HeaderSize + h.Length, nil
	case h.Flags&^frame.Warmup != c.flags || h.Aux2 != c.test || !intact || shift != 0:
		return 0, errForeign
	case h.Length != c.size:
		return 0, errSize
	}
	*m = message{h.Stream, h.Sequence, h.Flags&frame.Warmup != 0}
	return 0, nil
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
	switch other, err := c.parse(b, m); {
	case err != nil:
		return nil, err
	case other > 0:
		return nil, errOther
	case len(b) < frame.HeaderSize+c.size:
		return nil, errSize
	}
	return c.check(b[frame.HeaderSize:][:c.size], m, 0), nil
}
