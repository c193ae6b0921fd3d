package line

import (
	"context"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/sock"
)

const (
	// Below tightBacklog, what the kernel takes beyond its limit would matter.
	tightBacklog = 256 << 10
	// From looseBacklog on, the socket's buffer is the lower limit.
	looseBacklog = 8 << 20
	// lastWords is room for a refusal or a last report, which a closed socket may go on sending.
	lastWords = 4 << 10
)

// A backlog is the limit on what a line's TCP socket holds unsent.
type backlog struct {
	limit       int // 0 for the system's
	unsupported bool
}

// LimitBacklog keeps what a TCP socket under the line holds unsent to about so many
// bytes. It is for the goroutine that writes. It reports whether it may have waited, or
// else found that all had been sent.
func (l *Line) LimitBacklog(bytes int) (waited, empty bool) {
	b := &l.backlog
	if bytes >= looseBacklog {
		bytes = 0
	}
	if !b.unsupported && (bytes > b.limit*3/2 || bytes < b.limit*2/3) {
		b.limit, b.unsupported = bytes, !sock.LimitUnsent(l.socket, 2*bytes)
	}
	if b.unsupported || b.limit == 0 || b.limit >= tightBacklog {
		return false, false
	}
	empty = sock.AwaitRoom(l.socket)
	return !empty, empty
}

// Queued returns the bytes that a TCP socket under the line holds for its peer.
func (l *Line) Queued() int { return sock.Queued(l.socket) }

// Drain waits until the peer has taken all but the line's last words, and reports whether
// it has. It gives up after so long, or when ctx ends.
func (l *Line) Drain(ctx context.Context, patience time.Duration) bool {
	end := time.Now().Add(patience)
	for pause := time.Millisecond; l.Queued() > lastWords; pause = min(2*pause, 50*time.Millisecond) {
		if ctx.Err() != nil || !time.Now().Before(end) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Reset closes a TCP socket under the line, and drops what it holds. After an ordinary
// close, the kernel keeps that for as long as the peer cares to stall. It goes beneath any
// layer, since TLS would first wait for room to say goodbye.
func (l *Line) Reset() {
	if tcp, ok := l.socket.(*net.TCPConn); ok {
		l.ForgoLinger()
		_ = tcp.Close() // it may be closed already
	}
}

// ForgoLinger has a TCP socket under the line reset its connection when it closes.
func (l *Line) ForgoLinger() {
	if tcp, ok := l.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it fails only if it is closed already
	}
}

// ResetOnClose has the line [Line.Reset] as it closes, if it holds more than its last words.
func (l *Line) ResetOnClose() {
	hangUp := l.hangUp
	l.hangUp = func() {
		if l.Queued() > lastWords {
			l.Reset()
		}
		hangUp()
	}
}
