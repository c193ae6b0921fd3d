package quic

import (
	"net"
	"testing"
)

func address(ip string) net.Addr { return &net.UDPAddr{IP: net.ParseIP(ip)} }

// fill admits connections from client until one is refused.
func fill(g *gate, client net.Addr, datagrams bool) (admitted []*lease) {
	for {
		if _, err := g.admit(client, datagrams); err != nil || datagrams && !g.admitted.take(inboxCost) {
			return admitted
		}
		admitted = append(admitted, g.admitted)
	}
}

func TestOneAddressGetsManyConnectionsButNotAll(t *testing.T) {
	for _, datagrams := range []bool{false, true} {
		g := newGate(DefaultMaxMemory)
		one := len(fill(g, address("2001:db8::1"), datagrams))
		neighbour := len(fill(g, address("2001:db8::2"), datagrams))
		other := len(fill(g, address("127.0.0.1"), datagrams))
		t.Logf("datagrams %t: %d and %d", datagrams, one, other)
		if one <= 256 || neighbour > 0 || other < 32 || g.total.bytes > DefaultMaxMemory-listenerCost {
			t.Errorf("datagrams %t: admitted %d, %d and %d, for %d bytes", datagrams, one, neighbour, other, g.total.bytes)
		}
	}
	if n := len(fill(newGate(1<<30), address("127.0.0.1"), false)); n <= 1000 {
		t.Errorf("1 GiB admits %d", n)
	}
}

func TestEarlierConnectionsGetMoreStreams(t *testing.T) {
	g := newGate(DefaultMaxMemory)
	for range firstOfAddress {
		_, _ = g.admit(address("127.0.0.1"), false) // the next are checked
	}
	same, _ := g.admit(address("127.0.0.1"), false)
	others := fill(g, address("127.0.0.2"), false)
	got := [4]int64{same.MaxIncomingStreams, others[0].streams, others[first].streams, others[crowd].streams}
	if want := [4]int64{usualStreams, maxStreams, usualStreams, crowdedStreams}; got != want {
		t.Errorf("streams %v, want %v", got, want)
	}
}

func TestGrowthLeavesRoomAndEndsWithItsConnection(t *testing.T) {
	g := newGate(DefaultMaxMemory)
	config, err := g.admit(address("127.0.0.1"), false)
	must(t, err)
	greedy := g.admitted
	for config.AllowConnectionWindowIncrease(nil, 64<<10) && g.total.bytes < DefaultMaxMemory {
		continue
	}
	rest := fill(g, address("127.0.0.1"), false)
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
