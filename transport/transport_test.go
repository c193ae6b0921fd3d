package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error %v, want one with %q", err, text)
	}
}

func dial(t *testing.T, d Dialer) Line {
	t.Helper()
	line, err := d.Dial(t.Context())
	must(t, err)
	t.Cleanup(func() { line.Close() })
	return line
}

func accept(t *testing.T, ln net.Listener) net.Conn {
	t.Helper()
	c, err := ln.Accept()
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func listen(t *testing.T, s Socket) (net.Listener, *net.UDPConn) {
	t.Helper()
	ln, c, err := s.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close(); c.Close() })
	return ln, c
}

// carries checks that what is written to one line is read from the other.
func carries(t *testing.T, from io.Writer, to io.Reader) {
	t.Helper()
	written := make(chan error)
	go func() {
		_, err := io.WriteString(from, "hello")
		written <- err
	}()
	got := make([]byte, 5)
	_, err := io.ReadFull(to, got)
	must(t, errors.Join(err, <-written))
	if string(got) != "hello" {
		t.Fatalf("read %q", got)
	}
}

func TestKernelLinesAreBare(t *testing.T) {
	ln, udp := listen(t, Socket{Delay: true})
	addr := ln.Addr().String()
	if udp.LocalAddr().String() != addr {
		t.Fatalf("TCP on %s and UDP on %s", addr, udp.LocalAddr())
	}
	carries(t, dial(t, TCP(addr)).(*net.TCPConn), accept(t, ln).(*net.TCPConn))
	carries(t, dial(t, UDP(addr)).(*net.UDPConn), udp)

	path := filepath.Join(t.TempDir(), "s")
	unix, err := net.Listen("unix", path)
	must(t, err)
	defer unix.Close()
	carries(t, dial(t, Unix(path)).(*net.UnixConn), accept(t, unix))
}

func TestListenOnATakenPortHoldsNothing(t *testing.T) {
	addr := testpeer.Loopback(testpeer.Port(t))
	taken, err := Socket{}.ListenUDP(t.Context(), addr)
	must(t, err)
	defer taken.Close()
	_, _, err = Socket{}.Listen(t.Context(), addr)
	wantError(t, err, "listen udp")
	again, err := Socket{}.ListenTCP(t.Context(), addr)
	must(t, err)
	again.Close()
}

func TestOptionsThatCannotApplyAreNamed(t *testing.T) {
	ln, _ := listen(t, Socket{})
	addr := ln.Addr().String()
	for name, s := range map[string]Socket{"Delay": {Delay: true}, "FastOpen": {FastOpen: true}, "Multipath": {Multipath: true}} {
		_, dialErr := s.UDP(addr).Dial(t.Context())
		_, listenErr := s.ListenUDP(t.Context(), "127.0.0.1:0")
		for _, err := range []error{dialErr, listenErr} {
			if wantError(t, err, name); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("%v is not ErrUnsupported", err)
			}
		}
	}
	for text, s := range map[string]Socket{
		"Family":             {Family: 5},
		"tcp6":               {Family: IPv6},
		"source address ::1": {Source: netip.IPv6Loopback()},
		`interface "absent"`: {Interface: "absent"},
		"send buffer":        {SendBuffer: -1},
		"Multipath":          {Multipath: true}, // the listener's is off
	} {
		line, err := s.TCP(addr).Dial(t.Context())
		if wantError(t, err, text); line != nil {
			t.Errorf("%s: a line as well", text)
		}
	}
	_, err := Socket{Source: netip.IPv6Loopback()}.ListenTCP(t.Context(), "127.0.0.1:0")
	wantError(t, err, "Source")
}

func TestDialersNameTheirPath(t *testing.T) {
	for want, d := range map[string]Dialer{
		"tcp 127.0.0.1:9000":          TCP("127.0.0.1:9000"),
		"udp [::1]:9000":              Socket{Family: IPv6}.UDP("[::1]:9000"),
		"unix /run/s":                 Unix("/run/s"),
		"tls over tcp localhost:9000": TLS(TCP("localhost:9000"), nil),
		"datagrams":                   Datagrams(DialerFunc(nil), 1200),
	} {
		if got := fmt.Sprint(d); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDialContextFailsWithNoLine(t *testing.T) {
	fail := func(context.Context, string, string) (*net.TCPConn, error) { return nil, io.EOF }
	if line, err := DialContext(fail, "tcp", "").Dial(t.Context()); line != nil || !errors.Is(err, io.EOF) {
		t.Errorf("got %#v, %v", line, err)
	}
}

func TestSingleYieldsItsLineOnce(t *testing.T) {
	line, _ := net.Pipe()
	d := Single(line)
	if dial(t, d) != line {
		t.Error("the line was wrapped")
	}
	if _, err := d.Dial(t.Context()); !errors.Is(err, ErrSecondLine) {
		t.Errorf("second dial: %v", err)
	}
}

func TestPacketLineHearsOnlyItsPeer(t *testing.T) {
	_, own := listen(t, Socket{})
	_, peer := listen(t, Socket{})
	_, stranger := listen(t, Socket{})
	line := PacketLine(own, peer.LocalAddr(), 1200)
	_, err := stranger.WriteTo([]byte("noise"), own.LocalAddr())
	must(t, err)
	carries(t, PacketLine(peer, own.LocalAddr(), 1200), line)
	carries(t, line, peer)

	c := line.(net.Conn)
	if c.RemoteAddr() != peer.LocalAddr() || c.LocalAddr() != own.LocalAddr() || line.MaxDatagramSize() != 1200 {
		t.Errorf("%v to %v, up to %d bytes", c.LocalAddr(), c.RemoteAddr(), line.MaxDatagramSize())
	}
	must(t, c.SetDeadline(time.Unix(1, 0)))
	if _, err := line.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	must(t, line.Close())
	if own.Close() == nil {
		t.Error("the PacketConn was left open")
	}
}
