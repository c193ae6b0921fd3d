// Package exchange is both ends of a test of requests and replies.
//
// The engine runs a line's handshake, keepalives and reports. Requests and replies go between
// those frames, or else each on a new line that has no handshake, since a request names its
// test. docs/protocol.md specifies them.
package exchange

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// A message goes in pieces if it is over the buffer that there is memory for.
	minBuffer = 4 << 10
	maxBuffer = 256 << 10
)

// A Host is the engine's end of a line.
type Host interface {
	// Receive takes a frame that is no request or reply.
	Receive(frame []byte) error
	// Hear notes that the peer is there.
	Hear()
	// Turn returns what must be held to write.
	Turn() sync.Locker
	// EndSending says that a client's exchanges are over, and the others end the line. None blocks.
	EndSending()
	WriteFailed(error)
	Fail(error)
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
	host    Host // nil on a line that has no handshake
	seen    *evidence
	out, in codec
	outBuf  []byte

	inBuf  []byte
	unread []byte // of inBuf

	reader   *line.Reader // of a datagram line, from its first read on
	messages []line.Message
}

// newWire returns a wire whose buffers have at most so many bytes, unless they hold datagrams.
func newWire(l *line.Line, host Host, spec *measure.Spec, role measure.Role, seen *evidence, buffer int) *wire {
	w := &wire{Line: l, host: host, seen: seen, out: newCodec(spec, role.Outbound()), in: newCodec(spec, role.Inbound())}
	in, out := min(frame.HeaderSize+w.in.size, buffer), frame.HeaderSize+w.out.size
	if !spec.Lossy {
		out = min(out, buffer)
	}
	if host != nil {
		in = max(in, frame.MaxControlSize)
	}
	if w.outBuf = make([]byte, out); l.MaxDatagram == 0 {
		w.inBuf = make([]byte, in)
	}
	return w
}

func (w *wire) write(m *message) error {
	if w.host != nil {
		turn := w.host.Turn()
		turn.Lock()
		defer turn.Unlock()
	}
	piece := w.out.put(w.outBuf, m)
	for offset := len(piece) - frame.HeaderSize; ; offset += len(piece) {
		if err := w.Write(piece, len(piece)); err != nil || offset == w.out.size {
			return err
		}
		w.noteProgress()
		piece = w.outBuf[:min(len(w.outBuf), w.out.size-offset)]
		w.out.payload.Fill(piece, w.out.number(m), offset)
	}
}

// noteProgress is for a piece of a large message, behind which the peer's keepalives may wait.
func (w *wire) noteProgress() {
	if w.seen.pieces.Add(1); w.host != nil {
		w.host.Hear()
	}
}

// read waits for the whole of the next message. It passes over datagrams that are none.
func (w *wire) read(m *message) (err error) {
	if w.MaxDatagram > 0 {
		err = w.readDatagram(m)
	} else {
		err = w.readStream(m)
	}
	if err == nil && w.host != nil {
		w.host.Hear()
	}
	return err
}

func (w *wire) readDatagram(m *message) (err error) {
	if w.reader == nil {
		w.reader = w.NewReader(0)
	}
	for {
		for len(w.messages) == 0 {
			if w.messages, err = w.reader.Read(); err != nil {
				return err
			}
		}
		datagram := line.Cut(&w.messages[0])
		if len(w.messages[0].Data) == 0 {
			w.messages = w.messages[1:]
		}
		switch damage, err := w.in.parseDatagram(datagram, m); {
		case err == nil:
			w.seen.note(damage)
			return nil
		case errors.Is(err, errOther) && w.host != nil:
			_ = w.host.Receive(datagram)
		}
	}
}

func (w *wire) readStream(m *message) error {
	if err := w.readHeader(m); err != nil {
		return err
	}
	for offset := 0; ; w.noteProgress() {
		piece := w.unread[:min(len(w.unread), w.in.size-offset)]
		w.seen.note(w.in.check(piece, m, offset))
		if w.unread, offset = w.unread[len(piece):], offset+len(piece); offset == w.in.size {
			return nil
		}
		if err := w.fill(1); err != nil {
			return err
		}
	}
}

// readHeader gives the host any other frames on the way.
func (w *wire) readHeader(m *message) error {
	for {
		if err := w.fill(frame.HeaderSize); err != nil {
			return err
		}
		other, err := w.in.parse(w.unread, m)
		switch {
		case err != nil:
		case other == 0:
			w.unread = w.unread[frame.HeaderSize:]
			return nil
		case w.host == nil:
			err = errNotKnown
		default:
			if err := w.fill(other); err != nil {
				return err
			}
			err = w.host.Receive(w.unread[:other])
			w.unread = w.unread[other:]
		}
		if err != nil {
			return measure.ProtocolError.Errorf("%w", err)
		}
	}
}

// awaitEnd waits for a stream line that should bring no more to close.
func (w *wire) awaitEnd() {
	w.unread = nil
	_ = w.fill(1)
}

// fill reads until so many bytes are unread.
func (w *wire) fill(need int) error {
	for len(w.unread) < need {
		kept := copy(w.inBuf, w.unread)
		n, err := w.Read(w.inBuf[kept:])
		w.NoteRead(n)
		if w.unread = w.inBuf[:kept+n]; n == 0 && err != nil { // or else the next read gives it again
			return err
		}
	}
	return nil
}
