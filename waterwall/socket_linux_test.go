package waterwall

import (
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/sock"
)

func TestALargeBufferNeverNarrowsTheWindow(t *testing.T) {
	const large = `"address": "127.0.0.1", "large-recv-buffer": true, "port": `
	ln := must(newTCPListener(settingsOf(t, large+"0")).(Listener)(t.Context()))
	defer ln.Close()
	_, port, _ := net.SplitHostPort(ln.Addr().String())
	near := must(newTCPConnector(settingsOf(t, large+port)).(Connector).Dialer.Dial(t.Context()))
	defer near.Close()
	far := must(ln.Accept())
	defer far.Close()

	_, allowed := sock.MaxBuffers()
	for end, c := range map[string]syscall.Conn{"connector": sock.Find(near), "listener": sock.Find(far)} {
		var clamp int
		must(0, must(c.SyscallConn()).Control(func(fd uintptr) {
			clamp = must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP))
		}))
		if allowed >= largeBuffer && clamp < largeBuffer {
			t.Errorf("%s: the window is clamped to %d", end, clamp)
		}
		if allowed < largeBuffer && sock.BuffersSet(c) {
			t.Errorf("%s: the kernel's tuning was ended for a buffer of %d", end, allowed)
		}
	}
}
