package line

import "github.com/speedtest/speedtest/internal/sock"

const (
	// Below tightBacklog, what the kernel takes beyond its limit would matter.
	tightBacklog = 256 << 10
	// From looseBacklog on, the socket's buffer is the lower limit.
	looseBacklog = 8 << 20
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
