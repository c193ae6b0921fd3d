package linetest

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

const (
	// handshakeBytes is more than a line moves each way before its data.
	handshakeBytes = 4 << 10
	// uploadAhead is the part of an upload that goes before the hold ends.
	uploadAhead = streamBytes * 3 / 4
	// A hold lasts shortestHold, or holdFactor times as long as that part took. So
	// the download has time to back up, however busy the machine is.
	shortestHold = 400 * time.Millisecond
	holdFactor   = 4
)

// A heldLine is a stream line that leaves its download unread for a time, and keeps
// the end of its upload for just before it reads again. By then the tunnel is blocked
// in a Write, so a buffer that it shares is overwritten, on any number of cores.
type heldLine struct {
	net.Conn
	open          context.Context
	close         context.CancelFunc
	longest       time.Duration
	read, written int64

	mu     sync.Mutex
	began  time.Time // with the data, in either direction
	length time.Duration
}

// holdBack makes a stream line a [heldLine] that waits no more than longest. A datagram
// line would only drop what is not read, and is returned as it is.
func holdBack(line transport.Line, longest time.Duration) transport.Line {
	if lineconn.IsDatagram(line) {
		return line
	}
	l := &heldLine{Conn: lineconn.Of(line), longest: longest, length: min(shortestHold, longest)}
	l.open, l.close = context.WithCancel(context.Background())
	return lineconn.Layer(l, line)
}

func (l *heldLine) Read(b []byte) (int, error) {
	if l.read > handshakeBytes {
		l.await(1)
	}
	n, err := l.Conn.Read(b)
	l.read += int64(n)
	return n, err
}

func (l *heldLine) Write(b []byte) (int, error) {
	if l.written > uploadAhead {
		l.await(7.0 / 8)
	} else if l.written > handshakeBytes {
		l.lengthen()
	}
	n, err := l.Conn.Write(b)
	l.written += int64(n)
	return n, err
}

// Bursts lets the end of the upload get ahead of a server in this process, so that the
// tunnel blocks in that direction too.
func (*heldLine) Bursts() bool { return true }

func (l *heldLine) Close() error {
	l.close()
	return l.Conn.Close()
}

// await returns once the given share of the hold has passed, or the line is closed.
func (l *heldLine) await(share float64) {
	for l.open.Err() == nil {
		l.mu.Lock()
		wait := time.Duration(share*float64(l.length)) - l.elapsed()
		l.mu.Unlock()
		if wait <= 0 {
			return
		}
		select {
		case <-time.After(wait):
		case <-l.open.Done():
		}
	}
}

// lengthen fits the hold to an upload that is still under way.
func (l *heldLine) lengthen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.length = min(max(l.length, holdFactor*l.elapsed()), l.longest)
}

// elapsed returns the time since its first call. It needs l.mu.
func (l *heldLine) elapsed() time.Duration {
	if l.began.IsZero() {
		l.began = time.Now()
	}
	return time.Since(l.began)
}
