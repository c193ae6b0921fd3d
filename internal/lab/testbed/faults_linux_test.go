package testbed

import (
	"errors"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/stats"
)

func eachBackend(t *testing.T, link Link, test func(t *testing.T, bed *Testbed, server, client *net.UDPConn)) {
	for _, backend := range []Backend{Relay, Netem} {
		t.Run(string(backend), func(t *testing.T) {
			bed := open(t, Config{Backend: backend, Up: link})
			server, client := sockets(t, bed)
			test(t, bed, server, client)
		})
	}
}

func send(t *testing.T, from *net.UDPConn, size int) {
	t.Helper()
	if _, err := from.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
}

// expect checks the size of the next datagram, and returns its sender.
func expect(t *testing.T, at *net.UDPConn, size int) *net.UDPAddr {
	t.Helper()
	_ = at.SetDeadline(time.Now().Add(patience))
	n, from, err := at.ReadFromUDP(make([]byte, MTU))
	if n != size || err != nil {
		t.Fatalf("read %d bytes, want %d: %v", n, size, err)
	}
	return from
}

func TestARouteGoesAndComesBack(t *testing.T) {
	eachBackend(t, Link{}, func(t *testing.T, bed *Testbed, server, client *net.UDPConn) {
		restore, err := bed.Client.RemoveRoute()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := client.Write(nil); !errors.Is(err, unix.ENETUNREACH) {
			t.Errorf("a write with no route: %v", err)
		}
		if err := restore(); err != nil {
			t.Fatal(err)
		}
		send(t, client, 1)
		expect(t, server, 1)
	})
}

func TestPacketsOverTheMTUVanish(t *testing.T) {
	const mtu, fits = 1300, 1300 - 28
	link := Link{Delay: time.Millisecond, Rate: 10 * stats.MbitPerSecond, Queue: time.Second, MTU: mtu}
	eachBackend(t, link, func(t *testing.T, bed *Testbed, server, client *net.UDPConn) {
		send(t, client, fits+1)
		send(t, client, fits)
		expect(t, server, fits)
		if counts := settled(t, bed, 2); counts != (Counts{Up: Count{Delivered: 1, QueueDrops: 1}}) {
			t.Errorf("counts %+v", counts)
		}
	})
}

func TestANATAnswersOnlyOnItsNewPort(t *testing.T) {
	eachBackend(t, Link{}, func(t *testing.T, bed *Testbed, server, _ *net.UDPConn) {
		nat, err := bed.NAT(7)
		if err != nil {
			t.Fatal(err)
		}
		defer nat.Close()
		var client *net.UDPConn
		if err := bed.Client.do(func() (err error) { client, err = net.DialUDP("udp", nil, nat.Addr().(*net.UDPAddr)); return err }); err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		send(t, client, 1)
		old := expect(t, server, 1)
		if err := nat.Rebind(); err != nil {
			t.Fatal(err)
		}
		send(t, client, 2)
		moved := expect(t, server, 2)
		if moved.Port == old.Port || !moved.IP.Equal(old.IP) {
			t.Fatalf("moved from %v to %v", old, moved)
		}
		_, _ = server.WriteTo(make([]byte, 3), old)
		_, _ = server.WriteTo(make([]byte, 4), moved)
		expect(t, client, 4)
		for start := time.Now(); nat.Dropped() != 1; time.Sleep(time.Millisecond) {
			if time.Since(start) > patience {
				t.Fatalf("%d dropped", nat.Dropped())
			}
		}
	})
}
