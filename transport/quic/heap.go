package quic

import (
	"net/netip"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// The packets between checks of the heap, and between those that find it too
	// large. One packet of the shortest frames can take about 30 KiB.
	checkEvery   = 256
	recheckEvery = 16

	// handshakeBytes covers what a client sends to connect, which is never read.
	handshakeBytes = 8 << 10

	// releaseWait is for the server to close the lines of ended connections.
	releaseWait = 50 * time.Millisecond
)

// A heapGuard catches what a budget cannot see. quic-go's windows count bytes, but
// it allocates by the frame, so a client that sends short frames behind a gap holds
// many times its window. Only a trace would show that, at a fifth more CPU.
type heapGuard struct {
	limit   int64 // 0 for none
	packets int   // left until the next check

	links sync.Map // the open connections, as keys
}

// check is called by the socket's reader, so nothing arrives while it waits.
func (g *heapGuard) check(packets int) {
	if g.packets -= packets; g.limit <= 0 || g.packets > 0 {
		return
	}
	g.packets = checkEvery
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	if metrics.Read(live); int64(live[0].Value.Uint64()) <= g.limit {
		return
	}
	suspects := g.suspects()
	if len(suspects) == 0 {
		return // the heap is not our clients' doing
	}
	g.packets = recheckEvery
	for _, k := range suspects {
		go k.abandon()
	}
	time.Sleep(releaseWait)
	runtime.GC()
}

// suspects returns the connections of the address that has sent the most beyond
// what was read, if any has.
func (g *heapGuard) suspects() []*link {
	links, unread := map[netip.Prefix][]*link{}, map[netip.Prefix]int64{}
	for key := range g.links.Range {
		k := key.(*link)
		s, read := k.conn.ConnectionStats(), k.read.Load()
		overhead := handshakeBytes + (read+int64(s.BytesSent))/16 // headers and acknowledgements
		links[k.lease.origin] = append(links[k.lease.origin], k)
		unread[k.lease.origin] += max(0, int64(s.BytesReceived)-read-overhead)
	}
	var worst []*link
	var most int64
	for origin, n := range unread {
		if n > most {
			worst, most = links[origin], n
		}
	}
	return worst
}
