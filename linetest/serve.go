package linetest

import (
	"context"
	"errors"
	"math"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// Listen serves TCP and UDP on one loopback port until the test ends, and returns
// its "host:port".
func Listen(tb testing.TB) string {
	tb.Helper()
	ln, conn, err := transport.Socket{}.Listen(tb.Context(), "127.0.0.1:0")
	if err != nil {
		tb.Fatalf("linetest: %v", err)
	}
	Serve(tb, ln)
	ServePacket(tb, transport.Exclusive(conn))
	return ln.Addr().String()
}

// Serve serves ln's lines until the test ends, and then closes it.
func Serve(tb testing.TB, ln net.Listener) {
	tb.Helper()
	lineconn.DeferBBR(ln) // the server does this too, but the test may connect before it has begun
	serve(tb, func(s *speedtest.Server) error { return s.Serve(ln) })
}

// ServePacket serves conn's peers until the test ends, and then closes it.
func ServePacket(tb testing.TB, conn net.PacketConn) {
	tb.Helper()
	serve(tb, func(s *speedtest.Server) error {
		s.Admit = levelBuffer(conn)
		return s.ServePacket(conn)
	})
}

// levelBuffer returns a hook that gives a bare UDP socket the system's receive buffer
// for a test without fast paths, and a server's large one for any other. A wrapped
// socket has only the first, and in [Overhead] the difference decides what a flood
// loses. The hook is nil if the buffer is not ours to set, or its size is unknown.
func levelBuffer(conn net.PacketConn) func(context.Context, *speedtest.Request) error {
	var socket syscall.Conn
	switch conn := conn.(type) {
	case *net.UDPConn:
		socket = conn
	case *udp.Exclusive:
		socket = conn
	}
	if socket == nil || runtime.GOOS != "linux" || sock.BuffersSet(socket) {
		return nil
	}
	usual := sock.GrowBuffers(socket, 0) // which only reads it: on Linux the two start equal
	return func(_ context.Context, r *speedtest.Request) error {
		if r.Settings.NoFastPaths {
			return sock.SetBuffers(socket, 0, usual)
		}
		sock.GrowBuffers(socket, line.UDPSocketBuffer)
		return nil
	}
}

func serve(tb testing.TB, run func(*speedtest.Server) error) {
	tb.Helper()
	server, ended := newServer(), make(chan error, 1)
	go func() { ended <- run(server) }()
	tb.Cleanup(func() {
		tb.Helper()
		_ = server.Close()
		select {
		case err := <-ended:
			// The caller may well close a tunnel before this runs.
			if tb.Failed() && !errors.Is(err, speedtest.ErrServerClosed) {
				tb.Logf("linetest: the server had stopped: %v", err)
			}
		case <-time.After(defaultPatience):
			tb.Errorf("linetest: the server's listener or socket was still blocked %v after its Close was called", defaultPatience)
		}
	})
}

// Pairs returns a dialer for a tunnel that yields both ends of a line at once.
// Each dial calls open, serves the second line and returns the first. Calls to
// open never overlap. The server stops when the test ends.
func Pairs[C, S transport.Line](tb testing.TB, open func() (client C, server S, err error)) transport.Dialer {
	server := newServer()
	tb.Cleanup(func() { _ = server.Close() })
	turn := make(chan struct{}, 1) // unlike a mutex, it lets a dial give up
	return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		near, far, err := open()
		if err != nil {
			return nil, err
		}
		go server.ServeLine(context.Background(), far) //nolint:errcheck // the client is told
		return near, nil
	})
}

// newServer returns a server for one test's own traffic. A budget would only get in the
// way of its figures.
func newServer() *speedtest.Server {
	return &speedtest.Server{Limits: speedtest.Limits{MaxMemory: math.MaxInt64, MaxSocketBuffers: math.MaxInt64, MaxReports: math.MaxInt32}}
}
