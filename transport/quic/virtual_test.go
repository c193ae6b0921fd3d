package quic

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	quicgo "github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/testutils/simnet"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/transport"
)

const rtt = 100 * time.Millisecond

// A world is a client and a listener a round trip apart, in virtual time.
type world struct {
	ln        net.Listener
	socket    net.PacketConn // the client's
	config    *tls.Config    // the client's
	dropEvery atomic.Int64   // drop each nth packet from the client
	sent      atomic.Int64
}

type lossyConn struct {
	net.PacketConn
	*world
}

func (c lossyConn) WriteTo(b []byte, to net.Addr) (int, error) {
	if n := c.dropEvery.Load(); n > 0 && c.sent.Add(1)%n == 0 {
		return len(b), nil
	}
	return c.PacketConn.WriteTo(b, to)
}

func (lossyConn) SetReadBuffer(int) error  { return nil }
func (lossyConn) SetWriteBuffer(int) error { return nil }

func sockets(t *testing.T) (client, server net.PacketConn) {
	t.Helper()
	network := &simnet.Simnet{Router: &simnet.PerfectRouter{}}
	settings := simnet.NodeBiDiLinkSettings{Latency: rtt / 2}
	client = network.NewEndpoint(&net.UDPAddr{IP: net.IPv4(127, 0, 0, 2), Port: 1}, settings)
	server = network.NewEndpoint(&net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}, settings)
	t.Cleanup(func() {
		time.Sleep(time.Minute) // whatever is left after this is a leak
		client.Close()
		server.Close()
		network.Close()
	})
	return client, server
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		client, server := sockets(t)
		serverConfig, config := configs(t)
		ln, err := ListenPacket(server, serverConfig)
		must(t, err)
		defer ln.Close()
		w := &world{ln: ln, config: config}
		w.socket = lossyConn{client, w}
		test(t, w)
	})
}

func (w *world) dialer(mode Mode) transport.Dialer {
	return PacketDialer(w.socket, w.ln.Addr(), mode, w.config)
}

func ended(conn *quicgo.Conn) bool { return conn.Context().Err() != nil }

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	for _, closer := range []string{"client", "server"} {
		t.Run(closer, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				client, server := connect(t, w.dialer(Streams), w.ln)
				from, to := client, transport.Line(server)
				if closer == "server" {
					from, to = to, from
				}
				w.dropEvery.Store(5)
				text := strings.Repeat("last words", 3000)
				write(t, from, text)
				start := time.Now()
				must(t, from.Close())
				if took := time.Since(start); took > closeWait {
					t.Errorf("Close took %v", took)
				}
				time.Sleep(3 * time.Second) // a slow reader
				if got, err := io.ReadAll(to); string(got) != text || err != nil {
					t.Errorf("read %d of %d bytes: %v", len(got), len(text), err)
				}
				if _, err := to.Write([]byte{0}); err == nil || !strings.Contains(err.Error(), "peer closed") {
					t.Errorf("write to a closed line: %v", err)
				}
				w.dropEvery.Store(0)
				to.Close()
				time.Sleep(2 * rtt)
				if !ended(connOf(client)) || !ended(connOf(server)) {
					t.Error("the connection outlived its lines")
				}
			})
		})
	}
}

func TestFarewellDoesNotOvertakeALine(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Streams)
		first, server := connect(t, d, w.ln)
		second, err := d.Dial(t.Context())
		must(t, err)
		first.Close()
		server.Close()
		time.Sleep(time.Second)
		// As if the packet with the second line's data were late.
		go sayFarewell(connOf(second), 2)
		time.Sleep(time.Second)
		write(t, second, "late")
		server, err = w.ln.Accept()
		must(t, err)
		expect(t, server, "late")
		second.Close()
		server.Close()
	})
}

func TestLastDatagramsAreSentAndWaitForASlowReader(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		client, server := connect(t, w.dialer(Datagrams), w.ln)
		const count = 1000 // quic-go alone keeps 128
		for i := range count {
			write(t, client, "x")
			if i%10 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
		client.Close()
		time.Sleep(time.Second)
		if got, err := io.ReadAll(server); len(got) != count || err != nil {
			t.Errorf("read %d of %d: %v", len(got), count, err)
		}
	})
}

// expectCloseToFree blocks a Read and a Write on line, and then closes it.
func expectCloseToFree(t *testing.T, line transport.Line) {
	t.Helper()
	failures := make(chan error, 2)
	for _, call := range []func([]byte) (int, error){line.Read, line.Write} {
		go func() {
			b := make([]byte, 1000)
			var err error
			for err == nil {
				_, err = call(b)
			}
			failures <- err
		}()
	}
	time.Sleep(time.Second)
	if len(failures) > 0 {
		t.Fatal("failed before Close:", <-failures)
	}
	start := time.Now()
	must(t, line.Close())
	for range 2 {
		if err := <-failures; !errors.Is(err, net.ErrClosed) || time.Since(start) > maxFlush {
			t.Errorf("freed after %v, with %v", time.Since(start), err)
		}
	}
	must(t, line.Close())
}

func TestCloseFreesReadAndWriteOnADeadPath(t *testing.T) {
	for _, mode := range []Mode{Streams, Datagrams} {
		inWorld(t, func(t *testing.T, w *world) {
			client, _ := connect(t, w.dialer(mode), w.ln)
			w.dropEvery.Store(1)
			expectCloseToFree(t, client)
			time.Sleep(linger + time.Second)
			if !ended(connOf(client)) {
				t.Error("the connection is still open")
			}
		})
	}
}

func TestSharedConnectionLastsAsLongAsItsLines(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Streams)
		impatient, cancel := context.WithTimeout(t.Context(), rtt/4)
		defer cancel()
		go func() {
			if _, err := d.Dial(impatient); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("impatient dial: %v", err)
			}
		}()
		synctest.Wait()
		a, serverA := connect(t, d, w.ln) // joins that handshake
		b, serverB := connect(t, d, w.ln)
		a.Close()
		serverA.Close()
		time.Sleep(5 * time.Minute)
		write(t, b, "alive")
		expect(t, serverB, "alive")
		b.Close()
		serverB.Close()
		time.Sleep(2 * rtt)
		if !ended(connOf(b)) {
			t.Error("the connection outlived its lines")
		}

		c, serverC := connect(t, d, w.ln)
		must(t, connOf(serverC).CloseWithError(1, "broken"))
		time.Sleep(rtt)
		if next, _ := connect(t, d, w.ln); connOf(next) == connOf(c) {
			t.Error("a broken connection was used again")
		}
	})
}

func TestSharedLossesAreCountedOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Streams)
		var lines []transport.Line
		var dropped int64
		for range 3 {
			client, server := connect(t, d, w.ln)
			time.Sleep(time.Second)
			w.sent.Store(0)
			w.dropEvery.Store(10)
			text := strings.Repeat("x", 100_000)
			write(t, client, text)
			expect(t, server, text)
			w.dropEvery.Store(0)
			dropped += w.sent.Load() / 10
			client.(transport.PathReporter).PathStats()
			lines = append(lines, client)
		}
		var sum int64
		for _, line := range lines {
			path := line.(transport.PathReporter).PathStats()
			sum += path.Retransmits
			if path.MinRTT.Round(10*time.Millisecond) != rtt {
				t.Errorf("lowest RTT %v", path.MinRTT)
			}
		}
		if want := int64(connOf(lines[0]).ConnectionStats().PacketsLost); sum != want || sum == 0 || sum > dropped {
			t.Errorf("the lines lost %d, the connection %d, and the path %d", sum, want, dropped)
		}
	})
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	for _, mode := range []Mode{Streams, Datagrams} {
		inWorld(t, func(t *testing.T, w *world) {
			line, err := w.dialer(mode).Dial(t.Context())
			must(t, err)
			defer line.Close()
			start := time.Now()
			_, err = line.Read(make([]byte, 1))
			if took := time.Since(start).Round(time.Second); err == nil || took != idleLimit {
				t.Errorf("after %v: %v", took, err)
			}
		})
	}
}

func TestStreamsOfOneConnectionAreLimited(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Streams)
		first, server := connect(t, d, w.ln)
		connect(t, d, w.ln) // keeps the connection open
		for range maxStreams - 2 {
			line, err := d.Dial(t.Context())
			must(t, err)
			defer line.Close()
		}
		first.Close()
		if _, err := d.Dial(t.Context()); measure.CodeOf(err) != measure.Busy || !errors.Is(err, ErrNoStream) {
			t.Fatalf("over the limit: %v", err)
		}
		server.Close()
		line, err := d.Dial(t.Context())
		must(t, err)
		line.Close()
	})
}

func TestCrowdedListenerValidatesAddresses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Connections)
		roundTrips := func() int {
			start := time.Now()
			line, err := d.Dial(t.Context())
			must(t, err)
			t.Cleanup(func() { line.Close() })
			return int(time.Since(start).Round(rtt) / rtt)
		}
		alone := roundTrips()
		for range crowd {
			_, err := w.ln.(*listener).gate.admit(nil, Streams)
			must(t, err)
		}
		if crowded := roundTrips(); alone != 1 || crowded != 2 {
			t.Errorf("%d round trips alone and %d in a crowd, want 1 and 2", alone, crowded)
		}
		fill(w.ln.(*listener).gate, nil, Streams)
		client, err := speedtest.NewClient(speedtest.Config{}, d)
		must(t, err)
		if _, err := client.Run(t.Context()); !errors.Is(err, speedtest.ErrBusy) || !strings.Contains(err.Error(), "full") {
			t.Errorf("a test at a full listener: %v", err)
		}
	})
}

// ownConnection returns the two ends of a connection made without this package.
func ownConnection(t *testing.T, w *world, config *quicgo.Config) (client, server *quicgo.Conn) {
	t.Helper()
	clientSocket, serverSocket := sockets(t)
	serverTLS, clientTLS := configs(t)
	dialing, listening := &quicgo.Transport{Conn: lossyConn{clientSocket, w}}, &quicgo.Transport{Conn: serverSocket}
	t.Cleanup(func() { dialing.Close(); listening.Close() })
	ln, err := listening.Listen(withProtocols(serverTLS, "own"), config)
	must(t, err)
	client, err = dialing.Dial(t.Context(), ln.Addr(), withProtocols(clientTLS, "own"), config)
	must(t, err)
	server, err = ln.Accept(t.Context())
	must(t, err)
	return client, server
}

func TestBorrowedConnectionStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := new(world)
		client, server := ownConnection(t, w, &quicgo.Config{EnableDatagrams: true})
		ln := ConnListener(server)
		a, b := connect(t, ConnDialer(client), ln)
		write(t, a, "bye")
		a.Close()
		expect(t, b, "bye")
		b.Close()
		time.AfterFunc(time.Second, func() { ln.Close() })
		if _, err := ln.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept across Close: %v", err)
		}

		c, err := ConnDatagrams(client)
		must(t, err)
		d, err := ConnDatagrams(server)
		must(t, err)
		write(t, c, "one")
		write(t, c, "two")
		expect(t, d, "one")
		expect(t, d, "two")
		d.Close()
		w.dropEvery.Store(1)
		expectCloseToFree(t, c)
		w.dropEvery.Store(0)

		connect(t, ConnDialer(server), ConnListener(client)) // either end may dial
	})
}

func TestBorrowedConnectionWithoutDatagrams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := ownConnection(t, new(world), nil)
		if line, err := ConnDatagrams(client); line != nil || !strings.Contains(err.Error(), "EnableDatagrams") {
			t.Errorf("got %v, %v", line, err)
		}
	})
}
