package line

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// unreadLine returns a TCP line whose peer never reads.
func unreadLine(t *testing.T) (*Line, *net.TCPConn) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	conn, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	l := New(conn, Options{})
	t.Cleanup(func() { l.Close() })
	return l, conn
}

func TestASocketHoldsLittleUnsentBehindAPeerThatDoesNotRead(t *testing.T) {
	l, conn := unreadLine(t)
	const limit, write = 4 << 10, 1 << 10
	_ = conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
	for l.LimitBacklog(limit); l.Write(make([]byte, write), write) == nil; {
		l.LimitBacklog(limit)
	}
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		if unsent, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD); err != nil || unsent > limit+write {
			t.Errorf("%d bytes are unsent: %v", unsent, err)
		}
	})
}

func TestTheLimitOnUnsentBytesFollowsTheRateBothWays(t *testing.T) {
	l, conn := unreadLine(t)
	raw, _ := conn.SyscallConn()
	for _, c := range []struct{ limit, want int }{{4000, 8000}, {5000, 8000}, {100_000, 200_000}, {4000, 8000}, {looseBacklog, 0}} {
		l.LimitBacklog(c.limit)
		_ = raw.Control(func(fd uintptr) {
			if got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT); err != nil || got != c.want {
				t.Errorf("a limit of %d set the mark to %d, want %d: %v", c.limit, got, c.want, err)
			}
		})
	}
}
