package quic

import (
	"context"
	"errors"
	"net"
	"net/netip"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// What quic-go holds, in bytes of heap.
const (
	// listenerCost is set aside for what waits to be handled: 1,024 packets of new
	// connections, the openings, and 20 connections' full queues of 256 packets and
	// 128 datagrams. The socket's reader gives way so that no more fill at once.
	listenerCost = 16 << 20

	// connectionCost is a connection's state, its send queue of nine
	// 20 KiB buffers, and the buffers of its first stream.
	connectionCost = 240 << 10

	// streamCost is paid for each stream that a client may open, since one packet
	// can open them all. streamBuffers, a frame each way, is paid once it has.
	streamCost    = 1664
	streamBuffers = 2 * frameCost

	// frameCost is a frame's buffer, which has room for a whole packet, and the
	// records that point to it.
	frameCost = 1792
)

// dataCost returns what n bytes take in full frames of the narrowest packets.
func dataCost(n int64) int64 { return n * 3 / 2 }

const (
	// A connection's receive window before it has grown. firstWindow is quic-go's
	// default. crowdedWindow puts slow start a round trip behind.
	firstWindow   = 768 << 10
	crowdedWindow = 64 << 10

	// The streams that a connection may have. The most are costly, so only a few of
	// an address's connections have them at once.
	maxStreams     = 2048
	usualStreams   = 128
	crowdedStreams = 32
	firstOfAddress = 4

	// The first connections may get firstWindow, and as many may have maxStreams.
	// Beyond crowd, the others get crowdedStreams, and a client must prove its address
	// before it gets any state, which costs it a round trip. Both numbers grow with
	// the budget.
	first = 12
	crowd = 64
)

// A gate admits connections, and charges each for what it may make quic-go hold.
type gate struct {
	*budget
	scale int64 // of the budget, to the default

	// admitted passes from admit to attach, which quic-go calls in turn on one
	// goroutine.
	admitted *lease
}

func newGate(maxMemory int64) *gate {
	return &gate{budget: newBudget(maxMemory - listenerCost), scale: max(1, maxMemory/DefaultMaxMemory)}
}

func (g *gate) count() int64 {
	all, _ := g.used(netip.Prefix{})
	return all.connections
}

func (g *gate) crowded() bool { return g.count() >= crowd*g.scale }

// admit returns the configuration of a new connection, or refuses it.
func (g *gate) admit(client net.Addr, mode Mode) (*quicgo.Config, error) {
	l := &lease{budget: g.budget, origin: originOf(client)}
	all, its := g.used(l.origin)
	if !l.take(connectionCost + dataCost(crowdedWindow+firstFlight) + crowdedStreams*streamCost) {
		return nil, errors.New("no memory for another connection")
	}
	g.admitted = l

	config := newConfig()
	config.MaxIncomingStreams = crowdedStreams
	large := usage{bytes: (maxStreams - crowdedStreams) * streamCost, large: 1}
	switch {
	// The last eighth of the budget is worth more as connections.
	case mode == Streams && all.large < first*g.scale && its.large < firstOfAddress*g.scale && l.takeLeaving(large, max(spare, g.limit/8)):
		config.MaxIncomingStreams = maxStreams
	case mode == Streams && all.connections < crowd*g.scale && l.grow((usualStreams-crowdedStreams)*streamCost):
		config.MaxIncomingStreams = usualStreams
	}
	l.streams = config.MaxIncomingStreams
	config.MaxIncomingUniStreams = 1 // for the farewell
	config.RequireStreamCreditRelease = true
	config.KeepAlivePeriod = 0 // that is up to the client
	config.InitialConnectionReceiveWindow = crowdedWindow
	if mode != Datagrams && all.connections < first*g.scale && l.grow(dataCost(firstWindow-crowdedWindow)) {
		config.InitialConnectionReceiveWindow = firstWindow
	}
	config.AllowConnectionWindowIncrease = func(_ *quicgo.Conn, by uint64) bool { return l.grow(dataCost(int64(by))) }
	return config, nil
}

type leaseKey struct{}

// attach gives the connection just admitted its lease, until ctx ends.
func (g *gate) attach(ctx context.Context, _ *quicgo.ClientInfo) (context.Context, error) {
	context.AfterFunc(ctx, g.admitted.end)
	return context.WithValue(ctx, leaseKey{}, g.admitted), nil
}

func leaseOf(conn *quicgo.Conn) *lease {
	l, _ := conn.Context().Value(leaseKey{}).(*lease)
	return l
}

// originOf returns the addresses that one client can be assumed to hold, or the
// zero Prefix if addr is not a UDP address.
func originOf(addr net.Addr) netip.Prefix {
	udp, _ := addr.(*net.UDPAddr)
	return lineconn.Origin(udp.AddrPort().Addr())
}
