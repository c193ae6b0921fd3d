package test

import (
	"errors"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

func TestATransferPastFourGibibytesIsExact(t *testing.T) {
	const bytes = 1<<32 + 1
	flow := succeed(t, speedtest.Config{Bytes: bytes}, transport.TCP(serveLoopback(t, new(speedtest.Server)))).Upload
	if flow.Sender.Bytes != bytes || flow.Receiver.Bytes != bytes || flow.Receiver.Packets != 1<<15+1 {
		t.Errorf("sent %+v, received %+v", flow.Sender, flow.Receiver)
	}
}

func TestLentBytesVerifyOverManyLapsOfThePool(t *testing.T) {
	const payload, frames = 64 << 10, 1<<14 + 100
	config := speedtest.Config{Direction: speedtest.Download, PayloadSize: payload, Bytes: payload * frames, Verify: true}
	if r := succeed(t, config, transport.TCP(serveLoopback(t, new(speedtest.Server)))).Download.Receiver; r.Valid != frames {
		t.Errorf("receiver: %+v", r)
	}
}

func TestAUDPServerThatIsGoneIsARefusal(t *testing.T) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		t.Run(string(direction), func(t *testing.T) {
			t.Parallel()
			conn := must(transport.Socket{}.ListenUDP(t.Context(), "127.0.0.1:0"))
			server := new(speedtest.Server)
			serving(t, server, func() error { return server.ServePacket(conn) })
			config := speedtest.Config{Direction: direction, Duration: time.Second, Interval: 100 * ms, Rate: 1 * mbit}
			config.OnStart = func() {
				// Connected to itself and shut, the socket keeps its port, refuses others, and is silent.
				self := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: conn.LocalAddr().(*net.UDPAddr).Port}
				_ = must(conn.SyscallConn()).Control(func(fd uintptr) {
					must(0, errors.Join(unix.Connect(int(fd), self), unix.Shutdown(int(fd), unix.SHUT_WR)))
				})
			}
			for _, when := range []string{"during the test", "before it"} {
				if _, err := attempt(t.Context(), t, config, transport.UDP(conn.LocalAddr().String())); !errors.Is(err, speedtest.ErrRefused) {
					t.Errorf("%s: %v", when, err)
				}
			}
		})
	}
}

func TestATimedTestLeavesLittleUnsentInItsSocket(t *testing.T) {
	server, ln := new(speedtest.Server), must(transport.Socket{ReceiveBuffer: 4096}.ListenTCP(t.Context(), "127.0.0.1:0"))
	slow := transport.Listener(func() (net.Conn, error) {
		conn, err := ln.Accept()
		return trickling{conn}, err
	})
	defer ln.Close()
	serving(t, server, func() error { return server.Serve(slow) })
	// The path takes about 50 KB in that time, and the socket would take megabytes.
	if sent := succeed(t, speedtest.Config{Duration: 250 * ms}, transport.TCP(ln.Addr().String())).Upload.Sender; sent.Bytes > 150_000 {
		t.Errorf("%d bytes were sent", sent.Bytes)
	}
}

type trickling struct{ net.Conn }

func (c trickling) Read(b []byte) (int, error) {
	time.Sleep(10 * ms)
	return c.Conn.Read(b[:min(len(b), 2000)])
}
