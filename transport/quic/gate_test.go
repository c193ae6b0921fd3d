package quic

import (
	"net"
	"testing"
)

func address(ip string) net.Addr { return &net.UDPAddr{IP: net.ParseIP(ip)} }

// fill admits connections from client until one is refused.
func fill(g *gate, client net.Addr, mode Mode) (admitted []*lease) {
	for {
		if _, err := g.admit(client, mode); err != nil || mode == Datagrams && !g.admitted.take(inboxCost) {
			return admitted
		}
		admitted = append(admitted, g.admitted)
	}
}

func TestOneAddressGetsManyConnectionsButNotAll(t *testing.T) {
	for _, mode := range []Mode{Streams, Connections, Datagrams} {
		g := newGate(DefaultMaxMemory)
		one := len(fill(g, address("2001:db8::1"), mode))
		neighbour := len(fill(g, address("2001:db8::2"), mode))
		other := len(fill(g, address("127.0.0.1"), mode))
		t.Logf("mode %d: %d and %d", mode, one, other)
		if one <= 256 || neighbour > 0 || other < 32 || g.total.bytes > DefaultMaxMemory-listenerCost {
			t.Errorf("mode %d: admitted %d, %d and %d, for %d bytes", mode, one, neighbour, other, g.total.bytes)
		}
	}
	if n := len(fill(newGate(1<<30), address("127.0.0.1"), Streams)); n <= 1000 {
		t.Errorf("1 GiB admits %d", n)
	}
}

func TestEarlierConnectionsGetMoreStreams(t *testing.T) {
	g := newGate(DefaultMaxMemory)
	for range firstOfAddress {
		_, _ = g.admit(address("127.0.0.1"), Streams) // the next are checked
	}
	same, _ := g.admit(address("127.0.0.1"), Streams)
	others := fill(g, address("127.0.0.2"), Streams)
	got := [4]int64{same.MaxIncomingStreams, others[0].streams, others[first].streams, others[crowd].streams}
	if want := [4]int64{usualStreams, maxStreams, usualStreams, crowdedStreams}; got != want {
		t.Errorf("streams %v, want %v", got, want)
	}
}

func TestOnlyConnectionsThatHaveTheMostStreamsCountAgainstThem(t *testing.T) {
	g := newGate(DefaultMaxMemory)
	admit := func(ip string) int64 {
		config, err := g.admit(address(ip), Streams)
		must(t, err)
		return config.MaxIncomingStreams
	}
	admit("127.0.0.1")
	earliest := g.admitted
	for range 2 * first {
		admit("127.0.0.1")
	}
	earliest.end()
	got := [3]int64{admit("127.0.0.2"), admit("127.0.0.1"), admit("127.0.0.1")}
	if want := [3]int64{maxStreams, maxStreams, usualStreams}; got != want {
		t.Errorf("streams %v, want %v", got, want)
	}
}

func TestGrowthLeavesRoomAndEndsWithItsConnection(t *testing.T) {
	g := newGate(DefaultMaxMemory)
	config, err := g.admit(address("127.0.0.1"), Streams)
	must(t, err)
	greedy := g.admitted
	for config.AllowConnectionWindowIncrease(nil, 64<<10) && g.total.bytes < DefaultMaxMemory {
		continue
	}
	rest := fill(g, address("127.0.0.1"), Streams)
	if len(rest) < 8 {
		t.Errorf("growth left room for %d connections", len(rest))
	}
	for _, l := range append(rest, greedy) {
		l.end()
	}
	if greedy.grow(1) || g.total != (usage{}) || len(g.origin) > 0 {
		t.Errorf("ended connections hold %+v, at %d addresses", g.total, len(g.origin))
	}
}

func TestConnectionsOfOneLineLeaveRoomForManyStreams(t *testing.T) {
	for _, mode := range []Mode{Datagrams, Connections} {
		serverConfig, config := configs(t)
		ln, err := Listen("127.0.0.1:0", serverConfig)
		must(t, err)
		defer ln.Close()
		others := Dialer(ln.Addr().String(), mode, config)
		for range crowd {
			connect(t, others, ln)
		}
		_, server := connect(t, Dialer(ln.Addr().String(), Streams, config), ln)
		if got := leaseOf(connOf(server)).streams; got != maxStreams {
			t.Errorf("mode %d left %d streams", mode, got)
		}
	}
}
