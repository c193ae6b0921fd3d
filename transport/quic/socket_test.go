package quic

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	quicgo "github.com/quic-go/quic-go"
)

// A failingConn fails to send while errno is set, by either of quic-go's ways.
type failingConn struct {
	*net.UDPConn
	errno  atomic.Uintptr
	failed atomic.Int64
}

func (c *failingConn) fail() error {
	if errno := syscall.Errno(c.errno.Load()); errno != 0 {
		c.failed.Add(1)
		return errno
	}
	return nil
}

func (c *failingConn) WriteTo(b []byte, to net.Addr) (int, error) {
	if err := c.fail(); err != nil {
		return 0, err
	}
	return c.UDPConn.WriteTo(b, to)
}

func (c *failingConn) WriteMsgUDP(b, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	if err := c.fail(); err != nil {
		return 0, 0, err
	}
	return c.UDPConn.WriteMsgUDP(b, oob, to)
}

func loopbackSocket(t *testing.T) *net.UDPConn {
	t.Helper()
	c, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestSendErrorsAreLosses(t *testing.T) {
	for name, dress := range map[string]func(*failingConn) net.PacketConn{
		"kernel": func(c *failingConn) net.PacketConn { return c },
		"plain":  func(c *failingConn) net.PacketConn { return struct{ net.PacketConn }{c} },
	} {
		t.Run(name, func(t *testing.T) {
			near, far := &failingConn{UDPConn: loopbackSocket(t)}, &failingConn{UDPConn: loopbackSocket(t)}
			serverConfig, config := configs(t)
			ln, err := ListenPacket(dress(far), serverConfig)
			must(t, err)
			defer ln.Close()
			d := PacketDialer(dress(near), ln.Addr(), Streams, config)

			near.errno.Store(uintptr(syscall.ENETUNREACH))
			if _, err := d.Dial(t.Context()); !errors.Is(err, syscall.ENETUNREACH) {
				t.Fatalf("dial with no route: %v", err)
			}
			near.errno.Store(0)

			client, server := connect(t, d, ln)
			for _, errno := range []syscall.Errno{syscall.ENETUNREACH, syscall.EPERM, syscall.ENOBUFS} {
				for c, ends := range map[*failingConn][2]net.Conn{near: {client.(net.Conn), server}, far: {server, client.(net.Conn)}} {
					c.failed.Store(0)
					c.errno.Store(uintptr(errno))
					write(t, ends[0], "across")
					for c.failed.Load() == 0 {
						time.Sleep(time.Millisecond)
					}
					c.errno.Store(0)
					must(t, ends[1].SetReadDeadline(time.Now().Add(5*time.Second)))
					expect(t, ends[1], "across")
				}
			}
		})
	}
}

func TestSocketKeepsWhatFastPathsNeed(t *testing.T) {
	c := loopbackSocket(t)
	type raw struct {
		net.PacketConn
		syscall.Conn
	}
	for i, given := range []net.PacketConn{c, &failingConn{UDPConn: c}, raw{c, c}, struct{ net.PacketConn }{c}} {
		abilities := func(c net.PacketConn) (has [2]bool) {
			_, has[0] = c.(syscall.Conn)
			_, has[1] = c.(quicgo.OOBCapablePacketConn)
			return has
		}
		if got, want := abilities(newEndpoint(given, Streams).Conn), abilities(given); got != want {
			t.Errorf("socket %d has %v, want %v", i, got, want)
		}
	}
}
