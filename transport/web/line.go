// Package web carries lines over WebSocket, so that a test can share a service's
// HTTPS port, and pass through whatever front stands before that.
//
// A [Handler] serves them, and [Dialer] opens them. A line is a byte stream in
// binary messages, whose boundaries mean nothing. Nothing is compressed.
package web

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"
	"golang.org/x/time/rate"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/stats"
)

// A server's limits do not see pings and pongs, so they have one of their own,
// far above what keeps a connection alive.
const controlsPerSecond, controlBurst = 10, 100

var (
	errText     = errors.New("WebSocket: the peer sent text, where a test has binary messages")
	errControls = errors.New("WebSocket: the peer sent too many pings or pongs")
)

// A line is a byte stream on an open WebSocket. It works a frame at a time, so that
// Read returns bytes as they arrive, and a slow path is not counted in whole messages.
type line struct {
	net.Conn // for addresses and deadlines
	client   bool

	// These are the reader's.
	in       *bufio.Reader
	state    ws.State
	frame    ws.Header // its Length is what is left to read
	unmasked int       // the position in its mask
	scratch  [ws.MaxHeaderSize]byte
	controls *rate.Limiter

	// ping is the payload of the latest one that has yet to be answered.
	ping atomic.Pointer[[]byte]

	writing sync.Mutex
	out     *bufio.Writer
	header  [ws.MaxHeaderSize]byte
}

func newLine(conn net.Conn, in *bufio.Reader, out *bufio.Writer, side ws.State) *line {
	return &line{Conn: conn, client: side.ClientSide(), in: in, state: side, out: out, controls: rate.NewLimiter(controlsPerSecond, controlBurst)}
}

func (l *line) Read(b []byte) (int, error) {
	for l.frame.Length == 0 {
		if err := l.nextFrame(); err != nil {
			return 0, err
		}
	}
	n, err := l.in.Read(b[:min(int64(len(b)), l.frame.Length)])
	if l.frame.Masked {
		ws.Cipher(b[:n], l.frame.Mask, l.unmasked)
	}
	l.frame.Length, l.unmasked = l.frame.Length-int64(n), (l.unmasked+n)%len(l.frame.Mask)
	return n, err
}

// nextFrame reads the header of a data frame, or the whole of a control frame.
func (l *line) nextFrame() error {
	h, err := ws.ReadHeaderBuffer(l.in, l.scratch[:])
	if err != nil {
		return err
	}
	switch err := ws.CheckHeader(h, l.state); {
	case err != nil:
		return fmt.Errorf("WebSocket: %w", err)
	case h.OpCode == ws.OpText:
		return errText
	case h.OpCode.IsControl():
		return l.control(h)
	case h.Fin:
		l.state = l.state.Clear(ws.StateFragmented)
	default:
		l.state = l.state.Set(ws.StateFragmented)
	}
	l.frame, l.unmasked = h, 0
	return nil
}

func (l *line) control(h ws.Header) error {
	payload := make([]byte, h.Length) // at most 125 bytes, as CheckHeader has seen
	if _, err := io.ReadFull(l.in, payload); err != nil {
		return err
	}
	ws.Cipher(payload, h.Mask, 0)
	switch {
	case h.OpCode == ws.OpClose:
		return closeError(ws.ParseCloseFrameData(payload))
	case !l.controls.Allow():
		return errControls
	case h.OpCode == ws.OpPing && l.ping.Swap(&payload) == nil:
		go l.pong() // a reader that waited to write could deadlock with its peer
	}
	return nil
}

// pong answers only the latest ping, as RFC 6455, section 5.5.3, allows.
func (l *line) pong() {
	l.writing.Lock()
	defer l.writing.Unlock()
	_ = l.writeFrame(ws.OpPong, *l.ping.Swap(nil)) // the next Write gets the error
}

func closeError(code ws.StatusCode, reason string) error {
	if code.Empty() || code == ws.StatusNormalClosure {
		return io.EOF
	}
	return fmt.Errorf("WebSocket: closed by the peer or a front, with status %d %q", code, reason)
}

func (l *line) Write(b []byte) (int, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.writeFrame(ws.OpBinary, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// writeFrame leaves errors to the last Flush, since a bufio.Writer keeps its first.
func (l *line) writeFrame(op ws.OpCode, b []byte) error {
	h := ws.Header{Fin: true, OpCode: op, Length: int64(len(b)), Masked: l.client}
	if h.Masked {
		rand.Read(h.Mask[:])
	}
	_ = ws.WriteHeaderBuffer(l.out, h, l.header[:])
	if !h.Masked {
		_, _ = l.out.Write(b)
		return l.out.Flush()
	}
	for at := 0; ; {
		// The caller's bytes must not change, so they are masked in the buffer.
		piece := append(l.out.AvailableBuffer(), b[at:min(at+l.out.Available(), len(b))]...)
		ws.Cipher(piece, h.Mask, at)
		_, _ = l.out.Write(piece)
		at += len(piece)
		if err := l.out.Flush(); err != nil || at == len(b) {
			return err
		}
	}
}

// Close sends neither a close frame nor TLS's alert: those writes can block, and a
// test marks its own end.
func (l *line) Close() error {
	if secure, ok := l.Conn.(*tls.Conn); ok {
		return secure.NetConn().Close()
	}
	return l.Conn.Close()
}

func (l *line) NetConn() net.Conn      { return l.Conn }
func (l *line) PathStats() *stats.Path { return lineconn.PathStats(l.Conn) }
