package quic

import (
	"crypto/tls"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

const narrowDatagram = 1163

// overPath runs test with a listener, and a socket that reaches it.
func overPath(t *testing.T, up, down netsim.Link, test func(*testing.T, net.Listener, net.PacketConn, *tls.Config)) {
	synctest.Test(t, func(t *testing.T) {
		up.Delay, down.Delay = rtt/2, rtt/2
		path, err := netsim.New(netsim.Config{Up: up, Down: down})
		must(t, err)
		client, server := path.DatagramPipe()
		t.Cleanup(func() {
			time.Sleep(time.Minute)
			client.Close()
			server.Close()
		})
		serverConfig, config := configs(t)
		config.ServerName = "127.0.0.1"
		ln, err := ListenPacket(server, serverConfig)
		must(t, err)
		defer ln.Close()
		test(t, ln, client, config)
	})
}

// exchange sends size bytes each way.
func exchange(t *testing.T, a, b transport.Line, size int) {
	t.Helper()
	text := strings.Repeat("x", size)
	for _, ends := range [][2]transport.Line{{a, b}, {b, a}} {
		write(t, ends[0], text)
		expect(t, ends[1], text)
	}
}

func limitOf(line transport.Line) int { return line.(transport.DatagramLine).MaxDatagramSize() }

func TestNarrowPaths(t *testing.T) {
	hole := netsim.Link{MTU: narrowPacket, MTUPolicy: netsim.MTUSilent}
	for name, c := range map[string]struct {
		up, down netsim.Link
		first    time.Duration // that the first datagram dial takes
	}{
		"both ways":   {hole, hole, time.Second + rtt},
		"upstream":    {hole, netsim.Link{}, time.Second + rtt},
		"downstream":  {netsim.Link{}, hole, time.Second + rtt},
		"with errors": {netsim.Link{MTU: narrowPacket}, netsim.Link{MTU: narrowPacket}, rtt},
	} {
		t.Run(name, func(t *testing.T) {
			overPath(t, c.up, c.down, func(t *testing.T, ln net.Listener, socket net.PacketConn, config *tls.Config) {
				client, server := connect(t, PacketDialer(socket, ln.Addr(), Streams, config), ln)
				exchange(t, client, server, 20_000)
			})
			overPath(t, c.up, c.down, func(t *testing.T, ln net.Listener, socket net.PacketConn, config *tls.Config) {
				d := PacketDialer(socket, ln.Addr(), Datagrams, config)
				for _, want := range []time.Duration{c.first, rtt} {
					start := time.Now()
					client, server := connect(t, d, ln)
					if took := (time.Since(start) - rtt/2).Round(rtt); took != want || limitOf(client) != narrowDatagram || limitOf(server) != narrowDatagram {
						t.Errorf("took %v, want %v; limits %d and %d", took, want, limitOf(client), limitOf(server))
					}
					exchange(t, client, server, narrowDatagram)
				}
			})
		})
	}
}

func TestLossDoesNotNarrowALine(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.dropEvery.Store(1)
		time.AfterFunc(250*time.Millisecond, func() { w.dropEvery.Store(0) })
		if client, _ := connect(t, w.dialer(Datagrams), w.ln); limitOf(client) != maxDatagram {
			t.Errorf("limit %d", limitOf(client))
		}
	})
}

func TestClientWithDefaultsKeepsItsDatagramSize(t *testing.T) {
	overPath(t, netsim.Link{}, netsim.Link{}, func(t *testing.T, ln net.Listener, socket net.PacketConn, config *tls.Config) {
		own := &quicgo.Transport{Conn: socket}
		defer own.Close()
		conn, err := own.Dial(t.Context(), ln.Addr(), withProtocols(config, DatagramProtocol), &quicgo.Config{EnableDatagrams: true})
		must(t, err)
		line, err := ConnDatagrams(conn)
		must(t, err)
		client, server := connect(t, transport.Single(line), ln)
		exchange(t, client, server, maxDatagram)
	})
}

// A natConn is a server's socket, on which the client's port can change.
type natConn struct {
	net.PacketConn
	shift atomic.Int64
}

func (c *natConn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := c.PacketConn.ReadFrom(b)
	if err != nil {
		return 0, nil, err
	}
	return n, &net.UDPAddr{IP: from.(*net.UDPAddr).IP, Port: 1 + int(c.shift.Load())}, nil
}

func (c *natConn) WriteTo(b []byte, to net.Addr) (int, error) {
	if to.(*net.UDPAddr).Port != 1+int(c.shift.Load()) {
		return len(b), nil
	}
	return c.PacketConn.WriteTo(b, &net.UDPAddr{IP: to.(*net.UDPAddr).IP, Port: 1})
}

func TestRebindingIsFollowedAtFullSize(t *testing.T) {
	for _, mode := range []Mode{Streams, Datagrams} {
		synctest.Test(t, func(t *testing.T) {
			near, far := sockets(t)
			nat := &natConn{PacketConn: far}
			serverConfig, config := configs(t)
			ln, err := ListenPacket(nat, serverConfig)
			must(t, err)
			defer ln.Close()
			client, server := connect(t, PacketDialer(near, ln.Addr(), mode, config), ln)
			time.Sleep(time.Second)
			nat.shift.Store(1)
			write(t, client, "moved")
			expect(t, server, "moved")
			time.Sleep(time.Second)
			exchange(t, client, server, maxDatagram)
		})
	}
}

func TestOpeningsAreBounded(t *testing.T) {
	var o openings
	packet := append([]byte{0xc0, 0, 0, 0, 1, 255}, make([]byte, narrowPacket)...)
	for port := range 3 * maxOpenings {
		o.note(packet, &net.UDPAddr{Port: port})
		o.note(packet[:port%narrowPacket], &net.UDPAddr{})
	}
	if len(o.byAddr) > maxOpenings {
		t.Errorf("%d are held", len(o.byAddr))
	}
}
