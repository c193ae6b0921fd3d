package quic

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/lineconn"
)

const (
	// The server behind the listener has lower limits on one address's lines,
	// so that it is the one to refuse, with a reason.
	maxConnections = 4096
	maxPerAddress  = 2048
	maxStreams     = 2048

	// Beyond crowd connections, a client must prove its address before it gets
	// any state, which costs it a round trip. It also gets fewer streams: one
	// packet can open them all, and each takes memory.
	crowd          = 128
	crowdedStreams = 128

	// windowBudget bounds the growth of all receive windows together.
	windowBudget = 1 << 30
)

// A gate bounds what strangers can make a listener hold.
type gate struct {
	mu          sync.Mutex
	connections int // handshakes included
	byAddress   map[netip.Prefix]int
	windows     map[*quicgo.Conn]uint64 // how far each has grown
	granted     uint64                  // their sum
}

func newGate() *gate {
	return &gate{byAddress: map[netip.Prefix]int{}, windows: map[*quicgo.Conn]uint64{}}
}

func (g *gate) crowded() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.connections >= crowd
}

// admit counts a connection until ctx ends, or refuses it.
func (g *gate) admit(ctx context.Context, client *quicgo.ClientInfo) (context.Context, error) {
	origin := originOf(client.RemoteAddr)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.connections == maxConnections || origin.IsValid() && g.byAddress[origin] == maxPerAddress {
		return nil, errors.New("too many connections")
	}
	g.connections++
	g.byAddress[origin]++
	context.AfterFunc(ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.connections--
		if g.byAddress[origin]--; g.byAddress[origin] == 0 {
			delete(g.byAddress, origin)
		}
	})
	return ctx, nil
}

// originOf returns the addresses that one client can be assumed to hold, or the
// zero Prefix if addr is not a UDP address.
func originOf(addr net.Addr) netip.Prefix {
	udp, _ := addr.(*net.UDPAddr)
	return lineconn.Origin(udp.AddrPort().Addr())
}

func (g *gate) config() *quicgo.Config {
	config := newConfig()
	config.KeepAlivePeriod = 0 // that is up to the client
	config.MaxIncomingStreams = maxStreams
	if g.crowded() {
		config.MaxIncomingStreams = crowdedStreams
	}
	config.MaxIncomingUniStreams = 1 // for the farewell
	config.RequireStreamCreditRelease = true
	config.AllowConnectionWindowIncrease = g.grow
	return config
}

// openWindow lets conn's window grow, until the function it returns is called.
func (g *gate) openWindow(conn *quicgo.Conn) (reclaim func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.windows[conn] = 0
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.granted -= g.windows[conn]
		delete(g.windows, conn)
	}
}

func (g *gate) grow(conn *quicgo.Conn, by uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, open := g.windows[conn]; !open || g.granted+by > windowBudget {
		return false
	}
	g.windows[conn] += by
	g.granted += by
	return true
}
