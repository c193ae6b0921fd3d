package engine

import (
	"errors"
	"io"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// headerBuffer serves a handshake, and a test that discards its bodies.
	headerBuffer = 512
	// minDiscard is the body size from which two system calls for each frame
	// cost less than copying it.
	minDiscard = 64 << 10
	maxDrain   = 64 << 10
)

// A streamReader finds frames in a byte stream. It holds at most one control
// frame: bodies of data pass through in whatever pieces they arrive in.
type streamReader struct {
	*Endpoint
	from       io.Reader
	buf        []byte
	start, end int // of what is read and not yet used
	err        error
	readAt     time.Time
	need       int // the size of the header or control frame at start

	framing flow.Framing
	header  int // its size
}

// fill reads once, after making room for r.need bytes from r.start.
func (r *streamReader) fill() error {
	if r.err != nil {
		return r.err
	}
	if r.start == r.end && len(r.buf) > 0 {
		r.start, r.end = 0, 0
	} else {
		r.resize(max(len(r.buf), r.need, headerBuffer))
	}
	var n int
	n, r.err = r.from.Read(r.buf[r.end:])
	r.end += n
	r.line.NoteRead(n)
	r.readAt = line.Now(r.readAt)
	if n > 0 {
		return nil
	}
	return r.err
}

// resize moves the unused bytes to the front of a buffer of the given size.
func (r *streamReader) resize(size int) {
	unused := r.buf[r.start:r.end]
	if size > len(r.buf) {
		r.buf = make([]byte, size)
	}
	r.start, r.end = 0, copy(r.buf, unused)
}

func (r *streamReader) peek() (frame []byte, arrived time.Time, err error) {
	for {
		unused := r.buf[r.start:r.end]
		if r.need = r.machine.Delimit(unused); r.need <= len(unused) {
			return unused[:r.need], r.readAt, nil
		}
		if err := r.fill(); err != nil {
			return nil, arrived, err
		}
	}
}

func (r *streamReader) skip() { r.start += r.need }

func (r *streamReader) giveWay(pump func() error) error {
	r.line.Unread(r.buf[r.start:r.end])
	err := pump()
	if errors.As(err, new(*measure.Failure)) {
		return r.drain(err)
	}
	return err
}

func (r *streamReader) pump() error {
	rx, fast := r.flows.receiver, r.line.Fast
	r.framing = r.state.agreement.Framing
	if r.header = r.framing.HeaderSize(); fast != nil {
		r.from = fast
	}
	if r.header == 0 {
		return r.pumpUnframed(rx)
	}
	if buf := r.flows.readBuffer; len(buf) > len(r.buf) {
		r.buf, r.start, r.end = buf, 0, copy(buf, r.buf[r.start:r.end])
	}
	for {
		if err := r.deliver(); err != nil {
			return r.drain(measure.ProtocolError.Errorf("%w", err))
		}
		for r.flows.discards && rx.Left() >= headerBuffer && r.err == nil {
			n, err := fast.Discard(rx.Left())
			if err != nil {
				return err
			}
			r.line.NoteRead(n)
			r.beginInput(line.Now(r.readAt))
			rx.Skip(n)
			r.endInput(n)
		}
		if err := r.fill(); err != nil {
			return err
		}
	}
}

// pumpUnframed reads a stream that is all payload.
func (r *streamReader) pumpUnframed(rx *flow.Receiver) error {
	buf := r.flows.readBuffer
	if buf == nil {
		buf = make([]byte, 1) // enough to see that the line ends, or carries what it should not
	}
	take := func() (int, error) { return r.from.Read(buf) }
	if r.flows.discards {
		take = func() (int, error) { return r.line.Fast.Discard(math.MaxInt32) }
	}
	for {
		n, err := take()
		if n > 0 && rx == nil {
			return errNoReceiver
		} else if n > 0 {
			r.line.NoteRead(n)
			r.beginInput(line.Now(r.readAt))
			rx.Unframed(n)
			r.endInput(n)
		}
		if err != nil {
			return err
		}
	}
}

// deliver passes on all that the buffer holds, but for an incomplete header or control
// frame. An error means that the stream is garbled.
func (r *streamReader) deliver() (err error) {
	r.beginInput(r.readAt)
	began, rx := r.start, r.flows.receiver
	if rx != nil && rx.Left() > 0 {
		r.body(rx)
	}
	for r.need = r.header; err == nil && r.end-r.start >= r.need; {
		unused := r.buf[r.start:r.end]
		var other int
		switch other, err = r.framing.Parse(unused, &r.in.frame); {
		case err != nil:
		case other > len(unused):
			r.need = other
		case other > 0:
			r.start += other
			err = r.control(unused[:other])
		default:
			if err = r.beginData(); err == nil {
				r.start += r.header
				r.body(rx)
				r.start += rx.Run(unused, r.buf[r.start:r.end])
			}
		}
		if err != nil && rx != nil {
			err = rx.Garbled(unused, err)
		}
	}
	r.endInput(r.start - began)
	return err
}

func (r *streamReader) body(rx *flow.Receiver) {
	piece := r.buf[r.start:min(r.start+rx.Left(), r.end)]
	r.start += len(piece)
	rx.Body(piece)
}

// drain fails the test, and reads on a little to see the peer close. It then
// waits for the ending: closing a TCP socket that has unread input resets it, and
// the peer might never learn the reason.
func (r *streamReader) drain(cause error) error {
	r.Fail(cause)
	if _, err := io.CopyN(io.Discard, r.from, maxDrain); err != nil {
		return err
	}
	<-r.done
	return cause
}
