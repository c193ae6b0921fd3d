package engine

import (
	"io"
	"time"

	"github.com/speedtest/speedtest/frame"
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
// frame: DATA bodies pass through in whatever pieces they arrive in.
type streamReader struct {
	link       *Link
	from       io.Reader
	buf        []byte
	start, end int // of what is read and not yet used
	err        error
	readAt     time.Time
	peeked     int
	need       int  // the size of the incomplete header or control frame at start
	discards   bool // unchecked bodies stay in the kernel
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
	r.readAt = advanced(r.readAt)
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

// next decodes the frame at r.start. It reports false if more must be read.
func (r *streamReader) next(h *frame.Header) (whole []byte, ok bool, err error) {
	unused := r.buf[r.start:r.end]
	if r.need = frame.HeaderSize; len(unused) < r.need {
		return nil, false, nil
	}
	if err := h.Decode(unused); err != nil || h.Type == frame.Data {
		return nil, err == nil, err
	}
	if r.need += h.Length; len(unused) < r.need {
		return nil, false, nil
	}
	return unused[:r.need], true, nil
}

func (r *streamReader) peek() (h frame.Header, whole []byte, err error) {
	for {
		whole, ok, err := r.next(&h)
		if err != nil {
			return h, nil, protocolError("the peer does not speak SPT1: %w", err)
		}
		if ok {
			r.peeked = len(whole)
			return h, whole, nil
		}
		if err := r.fill(); err != nil {
			return h, nil, err
		}
	}
}

func (r *streamReader) skip() { r.start += r.peeked }

func (r *streamReader) arrived() time.Time { return r.readAt }

func (r *streamReader) attach(e *Endpoint) {
	if r.link.fast != nil {
		r.from = r.link.fast
	}
	if e.receiver == nil {
		return
	}
	r.discards = r.link.fast != nil && !e.params.Has(frame.Verify) && e.params.PayloadSize >= minDiscard
	if !r.discards {
		r.resize(e.purse.buffer(largeBuffer) + frame.HeaderSize)
	}
}

func (r *streamReader) pump(e *Endpoint) error {
	if r.link.fast != nil {
		defer r.link.fast.Release()
	}
	for {
		if err := r.deliver(e); err != nil {
			return r.drain(e, err)
		}
		for r.discards && e.receiver.left >= headerBuffer && r.err == nil {
			n, err := r.link.fast.Discard(e.receiver.left)
			if err != nil {
				return err
			}
			e.beginInput(advanced(r.readAt))
			e.receiver.unchecked(n)
			e.endInput(n)
		}
		if err := r.fill(); err != nil {
			return err
		}
	}
}

// deliver gives e all that the buffer holds, but for an incomplete header or
// control frame.
func (r *streamReader) deliver(e *Endpoint) error {
	e.beginInput(r.readAt)
	began := r.start
	defer func() { e.endInput(r.start - began) }()
	rx := e.receiver
	var h frame.Header
	body := func() {
		piece := r.buf[r.start:min(r.start+rx.left, r.end)]
		r.start += len(piece)
		rx.body(piece)
	}
	if rx != nil && rx.left > 0 {
		body()
	}
	for {
		header := r.buf[r.start:r.end]
		whole, ok, err := r.next(&h)
		switch {
		case err != nil:
			return e.garbled(err, header)
		case !ok:
			return nil
		case h.Type == frame.Data:
			r.start += frame.HeaderSize
			if err = e.data(&h); err == nil {
				body()
				r.start += rx.run(header, r.buf[r.start:r.end], &h)
			}
		default:
			r.start += len(whole)
			err = e.control(h, whole)
		}
		if err != nil {
			return e.garbled(err, header)
		}
	}
}

// drain fails the test, and reads on a little to see the peer close. It then
// waits for the ending: closing a TCP socket that has unread input resets it, and
// the peer might never learn the reason.
func (r *streamReader) drain(e *Endpoint, cause error) error {
	e.Fail(cause)
	if _, err := io.CopyN(io.Discard, r.from, maxDrain); err != nil {
		return err
	}
	<-e.done
	return cause
}
