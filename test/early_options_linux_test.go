package test

import (
	"context"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

func TestAServerRunsBBROnlyInTestsThatGetIt(t *testing.T) {
	ln := must(transport.Socket{}.ListenTCP(t.Context(), "127.0.0.1:0"))
	usual := sock.Congestion(ln.(syscall.Conn))
	if !sock.IsBBR(usual) {
		ln.Close()
		t.Skip("BBR is not this host's default")
	}
	server, atAccept := new(speedtest.Server), make(chan string, 1)
	serving(t, server, func() error {
		return server.Serve(lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) {
			atAccept <- sock.Congestion(sock.Find(c))
			return c, nil
		}))
	})
	dialer := transport.TCP(ln.Addr().String())
	succeed(t, speedtest.Config{Bytes: 1}, dialer) // it may connect before Serve has begun
	<-atAccept
	for asked, want := range map[string]string{"": usual, "reno": "reno"} {
		res := succeed(t, speedtest.Config{Direction: speedtest.Download, Bytes: 1 << 20, Congestion: asked}, dialer)
		if first, then := <-atAccept, res.Download.Path.Congestion; sock.IsBBR(first) || then != want {
			t.Errorf("asked for %q, a line ran %s and then %s", asked, first, then)
		}
	}
}

func TestOurOwnSocketsConnectWithTheTestsBuffers(t *testing.T) {
	const size = 100_000
	dialer := transport.Socket{ReceiveBuffer: 4096}.TCP(serveLoopback(t, new(speedtest.Server)))
	spy := lineconn.DialerOf(dialer).Over("", func(_ context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
		conn := must(dial()).(net.Conn)
		if got := socketOption(t, conn, unix.SOL_SOCKET, unix.SO_RCVBUF); got != 2*size {
			t.Errorf("the line connected with a buffer of %d", got/2)
		}
		return conn, nil
	})
	succeed(t, speedtest.Config{Direction: speedtest.Download, Bytes: 1, SocketBuffer: size}, spy)
}
