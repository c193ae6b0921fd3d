package netsim

import (
	"net"
	"time"
)

// packetOverhead is about what a packet costs besides its bytes. Charging for it
// keeps empty datagrams bounded too.
const packetOverhead = 256

// A packet is a datagram, a stream segment or the end of a flow.
type packet struct {
	Event
	flow     *flow
	body     []byte        // what the receiver gets; shares Data unless Corrupted
	original *packet       // set on a duplicate
	from     net.Addr      // of a datagram
	leaves   time.Time     // when it is past the bottleneck
	lag      time.Duration // what it takes from there, beyond the link's Delay
	segment  bool
	stale    bool   // is for an address that Rebind has taken away
	shared   bool   // a duplicate or a callback may hold on to it
	end      error  // set on an ending: what the receiver's reads return
	order    uint64 // breaks ties between equal times
}

func (p *packet) cost() int { return len(p.body) + packetOverhead }

// newPacket returns a packet that holds a copy of data. Like recycle, it needs no
// lock, so that a writer's copying does not starve its reader.
func (w *wire) newPacket(data []byte) *packet {
	p, _ := w.used.Get().(*packet)
	// A much larger buffer would outweigh the packet's cost.
	if p == nil || cap(p.Data) > len(data)+len(data)/4+packetOverhead/4 {
		p = new(packet)
	}
	*p = packet{body: append(p.Data[:0], data...)}
	p.Data = p.body
	return p
}

// recycle takes back a packet that has been read.
func (w *wire) recycle(p *packet) {
	if !p.shared {
		p.flow = nil
		w.used.Put(p)
	}
}
