// Package web runs speed tests over WebSocket. A test can then share a service's
// HTTPS port, and pass through a reverse proxy or load balancer, which this package
// calls a front.
//
// [Handler] is the server's [net/http.Handler], and [Dialer] returns the client's
// dialer. Each connection is a byte stream, carried in binary WebSocket messages
// whose boundaries have no meaning. Nothing is compressed.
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
	if err := l.Gather(b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// Gather implements [lineconn.Gatherer].
func (l *line) Gather(pieces ...[]byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.writeFrame(ws.OpBinary, pieces...)
}

// writeFrame may leave an error to the last Flush, since a bufio.Writer keeps its first.
func (l *line) writeFrame(op ws.OpCode, pieces ...[]byte) error {
	h, at := ws.Header{Fin: true, OpCode: op, Masked: l.client}, 0
	for _, b := range pieces {
		h.Length += int64(len(b))
	}
	if h.Masked {
		rand.Read(h.Mask[:])
	}
	_ = ws.WriteHeaderBuffer(l.out, h, l.header[:])
	for _, b := range pieces {
		if !h.Masked {
			_, _ = l.out.Write(b)
			continue
		}
		for len(b) > 0 {
			if l.out.Available() == 0 {
				_ = l.out.Flush()
			}
			// The caller's bytes must not change, so they are masked in the buffer.
			masked := append(l.out.AvailableBuffer(), b[:min(l.out.Available(), len(b))]...)
			ws.Cipher(masked, h.Mask, at)
			if _, err := l.out.Write(masked); err != nil {
				return err
			}
			b, at = b[len(masked):], at+len(masked)
		}
	}
	return l.out.Flush()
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
