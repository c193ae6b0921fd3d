package line

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestASocketHoldsLittleUnsentBehindAPeerThatDoesNotRead(t *testing.T) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	conn, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	l := New(conn, Options{})
	defer l.Close()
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
