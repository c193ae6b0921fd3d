package linetest

import (
	"context"
	"net"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/transport"
)

func TestEveryLineConnectsWithTheTestsCongestionControl(t *testing.T) {
	spy := versus.WrapLines(transport.TCP(Listen(t)), func(line transport.Line) transport.Line {
		if got := sock.TCPPath(line.(*net.TCPConn)).Congestion; got != "reno" {
			t.Errorf("a line connected with %s", got)
		}
		return line
	})
	Check(t, spy, Options{Config: speedtest.Config{Congestion: "reno"}})
}

func TestOverheadGivesBareUDPSocketsNoLargerBuffers(t *testing.T) {
	size := func(c *net.UDPConn) int { return sock.GrowBuffers(c, 0) }
	got := measure(t, 20, func(b *testing.B) {
		server, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			b.Fatal(err)
		}
		usual := size(server)
		ServePacket(b, server)
		var client *net.UDPConn
		d := transport.DialerFunc(func(context.Context) (_ transport.Line, err error) {
			client, err = net.DialUDP("udp", nil, server.LocalAddr().(*net.UDPAddr))
			return client, err
		})
		Overhead(b, d, d, speedtest.Config{OnStart: func() {
			if size(client) != usual || size(server) != usual {
				t.Errorf("the buffers are %d and %d bytes, and a wrapped socket's %d", size(client), size(server), usual)
			}
		}})
		Benchmark(b, d, speedtest.Config{OnStart: func() {
			if size(server) != size(client) {
				t.Errorf("afterwards the server's buffer is %d bytes, and the client's %d", size(server), size(client))
			}
		}})
	})
	if got.N != 20 {
		t.Error("it failed")
	}
}
