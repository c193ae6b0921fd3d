package transport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func option(t *testing.T, socket any, level, name int) (value int) {
	t.Helper()
	raw, err := socket.(syscall.Conn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { value, err = unix.GetsockoptInt(int(fd), level, name) }))
	must(t, err)
	return value
}

func TestOptionsReachTheKernel(t *testing.T) {
	lo, err := net.InterfaceByName("lo")
	must(t, err)
	for name, c := range map[string]struct {
		socket              Socket
		level, option, want int
	}{
		"no delay":      {Socket{}, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		"Delay":         {Socket{Delay: true}, unix.IPPROTO_TCP, unix.TCP_NODELAY, 0},
		"plain TCP":     {Socket{}, unix.SOL_SOCKET, unix.SO_PROTOCOL, unix.IPPROTO_TCP},
		"Multipath":     {Socket{Multipath: true}, unix.SOL_SOCKET, unix.SO_PROTOCOL, unix.IPPROTO_MPTCP},
		"Interface":     {Socket{Interface: "lo"}, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, lo.Index},
		"Mark":          {Socket{Mark: 7}, unix.SOL_SOCKET, unix.SO_MARK, 7},
		"DontFragment":  {Socket{DontFragment: true}, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
		"SendBuffer":    {Socket{SendBuffer: 50_000}, unix.SOL_SOCKET, unix.SO_SNDBUF, 100_000},
		"ReceiveBuffer": {Socket{ReceiveBuffer: 60_000}, unix.SOL_SOCKET, unix.SO_RCVBUF, 120_000},
	} {
		t.Run(name, func(t *testing.T) {
			ln, udp, err := c.socket.Listen(t.Context(), "127.0.0.1:0")
			if name == "Mark" && errors.Is(err, unix.EPERM) || name == "Multipath" && errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			}
			must(t, err)
			defer ln.Close()
			defer udp.Close()
			addr := ln.Addr().String()
			sockets := []any{dial(t, c.socket.TCP(addr)), accept(t, ln)}
			if c.level != unix.IPPROTO_TCP && c.option != unix.SO_PROTOCOL {
				sockets = append(sockets, dial(t, c.socket.UDP(addr)), udp)
			}
			for i, socket := range sockets {
				if got := option(t, socket, c.level, c.option); got != c.want {
					t.Errorf("socket %d has %d, want %d", i, got, c.want)
				}
			}
		})
	}
}

func TestSource(t *testing.T) {
	ln, _ := listen(t, Socket{})
	s := Socket{Family: IPv4, Source: netip.MustParseAddr("127.0.0.2")}
	for _, d := range []Dialer{s.TCP(ln.Addr().String()), s.UDP(ln.Addr().String())} {
		if from := dial(t, d).(net.Conn).LocalAddr(); netip.MustParseAddrPort(from.String()).Addr() != s.Source {
			t.Errorf("%v from %v", d, from)
		}
	}
}

func TestFastOpen(t *testing.T) {
	s := Socket{FastOpen: true}
	check := func(t *testing.T, socket any, err error, name int) {
		t.Helper()
		if errors.Is(err, errors.ErrUnsupported) {
			wantError(t, err, "net.ipv4.tcp_fastopen") // it is off for this role
			return
		}
		must(t, err)
		if option(t, socket, unix.IPPROTO_TCP, name) == 0 {
			t.Error("the option is not set")
		}
		socket.(interface{ Close() error }).Close()
	}
	ln, err := s.ListenTCP(t.Context(), "127.0.0.1:0")
	check(t, ln, err, unix.TCP_FASTOPEN)
	ln, _ = listen(t, Socket{})
	line, err := s.TCP(ln.Addr().String()).Dial(t.Context())
	check(t, line, err, unix.TCP_FASTOPEN_CONNECT)
}

func TestMSS(t *testing.T) {
	ln, _ := listen(t, Socket{})
	addr := ln.Addr().String()
	for _, end := range []any{dial(t, Socket{MSS: 500}.TCP(addr)), accept(t, ln)} {
		if got := option(t, end, unix.IPPROTO_TCP, unix.TCP_MAXSEG); got > 500 || got < 460 { // options take some
			t.Errorf("a segment has %d bytes", got)
		}
	}
	_, err := Socket{MSS: 87}.TCP(addr).Dial(t.Context())
	wantError(t, err, "segment size 87")
	_, err = Socket{MSS: 500}.UDP(addr).Dial(t.Context())
	wantError(t, err, "MSS")
}

func TestSourcePort(t *testing.T) {
	ln, _ := listen(t, Socket{})
	addr := ln.Addr().String()
	first := uint16(testpeer.Port(t))
	s := Socket{SourcePort: first}
	for _, dialer := range []func(string) Dialer{s.TCP, s.UDP} {
		from := func(d Dialer, offset uint16) Line {
			t.Helper()
			line := dial(t, d)
			if got := netip.MustParseAddrPort(line.(net.Conn).LocalAddr().String()).Port(); got != first+offset {
				t.Fatalf("%v is from port %d, want %d", d, got, first+offset)
			}
			return line
		}
		// end leaves a TCP line in TIME_WAIT.
		end := func(line Line) {
			line.Close()
			if _, ok := line.(*net.TCPConn); ok {
				far := accept(t, ln)
				_, _ = far.Read(make([]byte, 1))
				far.Close()
			}
		}
		d := dialer(addr)
		a, b := from(d, 0), from(d, 1)
		_, err := dialer(addr).Dial(t.Context())
		wantError(t, err, fmt.Sprintf("source port %d is not available", first))
		end(a)
		c := from(d, 0)
		end(b)
		end(c)
		d = dialer(addr)
		last := from(d, 0)
		// The socket lives on under another descriptor.
		file, err := last.(interface{ File() (*os.File, error) }).File()
		must(t, err)
		defer file.Close()
		last.Close()
		from(d, 1)
	}
}
