package waterwall

import (
	"context"
	"net"
	"slices"

	"github.com/speedtest/speedtest/transport"
)

// A chain is a path from a head to an end, in one of three shapes:
//
//	client, client layers, connector
//	client, client layers, server layers, server
//	listener, server layers, server
type chain []*entry

func (c chain) head() *entry { return c[0] }
func (c chain) end() *entry  { return c[len(c)-1] }

// findChains links the nodes and returns the chain of each head. Each step
// relies on the one before, so it stops at the first that finds mistakes.
func findChains(entries []*entry) ([]chain, error) {
	var m mistakes
	if link(entries, &m); m.err() != nil {
		return nil, m.err()
	}
	var chains []chain
	used := map[*entry]bool{}
	for _, e := range entries {
		path := follow(e, &m)
		if path == nil {
			return nil, m.err()
		}
		if e.node.role().isHead() {
			chains = append(chains, path)
			for _, member := range path {
				used[member] = true
			}
		}
	}
	for _, e := range entries {
		if !used[e] {
			m.addf(e.name, "name", `no chain reaches this node: each starts at a SpeedTestClient or a listener, and follows "next"`)
		}
	}
	for _, c := range chains {
		c.check(&m)
	}
	return chains, m.err()
}

// link resolves each "next", and checks that the two nodes may be neighbours.
func link(entries []*entry, m *mistakes) {
	byName := map[string]*entry{}
	for _, e := range entries {
		if byName[fold(e.name)] != nil {
			m.addf(e.name, "name", "another node has this name")
		}
		byName[fold(e.name)] = e
	}
	for _, e := range entries {
		e.next = byName[fold(e.nextName)]
		switch from := e.node.role(); {
		case from.isEnd() && e.nextName == "":
			e.next = nil
		case from.isEnd():
			m.addf(e.name, "next", "%s ends a chain, so nothing may follow it", e.typeName)
		case e.nextName == "":
			m.addf(e.name, "next", "is required: %s cannot end a chain", e.typeName)
		case e.next == nil:
			m.addf(e.name, "next", "no node is named %.80q", e.nextName)
		case e.next.node.role().isHead():
			m.addf(e.name, "next", "%.80q is a %s, which must be the first node of its chain", e.next.name, e.next.typeName)
		case from >= roleListener && e.next.node.role() < roleListener:
			m.addf(e.name, "next", "%.80q is a %s, but only a server's layers and a SpeedTestServer may follow %s",
				e.next.name, e.next.typeName, e.typeName)
		}
	}
}

// follow returns the path from a node to its end, or nil if it has a cycle.
func follow(e *entry, m *mistakes) chain {
	var path chain
	for seen := map[*entry]bool{}; e != nil; e = e.next {
		if seen[e] {
			m.addf(path.end().name, "next", "leads back to %.80q, which makes a cycle", e.name)
			return nil
		}
		seen[e] = true
		path = append(path, e)
	}
	return path
}

// check finds the mistakes that lie in how a chain's nodes combine.
func (c chain) check(m *mistakes) {
	_, datagrams := c.head().node.(PacketListener)
	for _, e := range c {
		switch layer, ok := e.node.(ServerLayer); {
		case ok && datagrams && layer.Packet == nil:
			m.addf(e.name, "type", "%s cannot run over the datagrams of %.80q", e.typeName, c.head().name)
		case ok && !datagrams && layer.Stream == nil:
			m.addf(e.name, "type", "%s cannot run over the streams of %.80q", e.typeName, c.head().name)
		}
	}
	if head, ok := c.head().node.(*client); ok {
		unused := transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, net.ErrClosed })
		if path, ok := c.connector(Connector{Dialer: unused}, m); ok {
			head.check(c.head().name, path, m)
		}
	}
}

// connector stacks a client's layers on its connector, or on path if it has none.
func (c chain) connector(path Connector, m *mistakes) (Connector, bool) {
	for _, e := range slices.Backward(c) {
		switch node := e.node.(type) {
		case Connector:
			path = node
		case ClientLayer:
			var err error
			if path, err = node(path); err != nil {
				m.addf(e.name, "next", "%w", err)
				return path, false
			}
		}
	}
	return path, true
}

// wrapStreams stacks a server's layers on a listener.
func (c chain) wrapStreams(ln net.Listener) net.Listener {
	for _, e := range c {
		if layer, ok := e.node.(ServerLayer); ok {
			ln = layer.Stream(ln)
		}
	}
	return ln
}

// wrapPackets stacks a server's layers on a packet socket.
func (c chain) wrapPackets(conn net.PacketConn) net.PacketConn {
	for _, e := range c {
		if layer, ok := e.node.(ServerLayer); ok {
			conn = layer.Packet(conn)
		}
	}
	return conn
}
