package iperf3_test

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
)

// A tappedListener passes on each connection that it accepts.
type tappedListener struct {
	net.Listener
	accepted chan *net.TCPConn
}

func (l tappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted <- conn.(*net.TCPConn)
	}
	return conn, err
}

func TestAClientsOptionsReachTheServersSocket(t *testing.T) {
	ln := tappedListener{must(net.Listen("tcp", "127.0.0.1:0")), make(chan *net.TCPConn, 2)}
	r := at(ln.Addr().String())
	r.Server = new(speedtest.Server)
	s := r.serve(t, ln, nil).script(t).message(`{"reverse":true,"bandwidth":8000,"len":10,"TOS":40,"window":50000,"fqrate":800000}`).hear(10)
	s.stream(r)
	s.hear(1, 2)
	<-ln.accepted
	err := must((<-ln.accepted).SyscallConn()).Control(func(fd uintptr) {
		for name, option := range map[string]struct{ level, option, want int }{
			"TOS":     {unix.IPPROTO_IP, unix.IP_TOS, 40},
			"window":  {unix.SOL_SOCKET, unix.SO_SNDBUF, 2 * 50000},
			"fqrate":  {unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, 800000 / 8},
			"nodelay": {unix.IPPROTO_TCP, unix.TCP_NODELAY, 0},
		} {
			if got, err := unix.GetsockoptInt(int(fd), option.level, option.option); got != option.want {
				t.Errorf("%s: %d, %v; want %d", name, got, err, option.want)
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
