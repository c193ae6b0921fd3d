package netsim

import (
	"bytes"
	"container/heap"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// maxInFlight bounds the memory of datagrams on a link with no Rate.
const maxInFlight = 256 << 20

// A wire is the model of one link. It reads no clock and takes no lock.
type wire struct {
	Link
	ledger ledger

	idleAt time.Time // when the bottleneck will have sent all that is queued
	spare  float64   // nanoseconds by which idleAt has been rounded up

	inFlight      schedule
	inFlightBytes int
	scheduled     uint64
	endings       []*packet // that wait for a dead link
	used          sync.Pool // of packets
}

// A flow is one direction of one line. Each has its own random numbers, so
// that its luck does not depend on how goroutines interleave lines.
type flow struct {
	line    int
	from    net.Addr // of a datagram flow
	random  *rand.Rand
	receive func(*packet) bool // false if the receiver cannot take it
	recall  func(*packet)      // returns a stream's packet from the queue to its sender
	cut     bool               // Rebind has left it no way through

	sent                int64
	next                int64     // one more than the highest Seq delivered
	lastLeaves, lastDue time.Time // of anything scheduled so far
}

func newFlow(seed uint64, line int, down bool, receive func(*packet) bool) *flow {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[0:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(line))
	if down {
		key[16] = 1
	}
	return &flow{line: line, random: rand.New(rand.NewChaCha8(key)), receive: receive}
}

func (f *flow) chance(p float64) bool { return p > 0 && f.random.Float64() < p }

// enter starts a packet on its way.
func (w *wire) enter(now time.Time, f *flow, p *packet) {
	p.flow, p.Line, p.Seq, p.Sent, p.At = f, f.line, f.sent, now, now
	p.from, p.stale = f.from, p.stale || f.cut
	f.sent++
	w.ledger.enter(len(p.Data))
}

// sendDatagram decides a datagram's fate, and reports whether it fits the MTU.
func (w *wire) sendDatagram(now time.Time, f *flow, p *packet) bool {
	p.shared = w.Script != nil
	w.enter(now, f, p)
	if len(p.Data) > w.MTU {
		w.settle(p, Oversize)
		return false
	}
	var fault Fault
	if w.Script != nil {
		fault = w.Script(p.Datagram)
	}
	// Drawn before any drop, so that a full queue does not shift later luck.
	lost, doubled, lag := f.chance(w.Loss), f.chance(w.Duplicate), w.lag(f)
	if fault.Replace != nil {
		p.body, p.Corrupted = bytes.Clone(fault.Replace), true
	}
	w.corrupt(p)

	switch {
	case lost || fault.Drop || w.Outage != OutageNone:
		w.settle(p, Lost)
	case w.idleAt.Sub(now) > w.Queue || w.inFlightBytes > maxInFlight:
		w.settle(p, QueueDrop)
	default:
		p.leaves, p.lag = w.serialize(now, len(p.Data)), lag+max(fault.Delay, 0)
		w.schedule(p)
		if doubled {
			w.duplicate(p, 0)
		}
		for _, after := range fault.Copies {
			w.duplicate(p, max(after, 0))
		}
	}
	return true
}

// sendSegment sends part of a stream, which must have waited for roomAt on a
// link that is not dead. Each loss costs it one repair time.
func (w *wire) sendSegment(now time.Time, f *flow, p *packet, repair time.Duration) {
	w.enter(now, f, p)
	p.segment, p.lag = true, w.lag(f)
	if w.Loss > 0 {
		// The number of losses before a success is geometric.
		losses := math.Floor(math.Log(1-f.random.Float64()) / math.Log(w.Loss))
		w.ledger.Retransmits += int64(losses)
		p.lag += time.Duration(min(losses*float64(repair), float64(maxDuration)))
	}
	w.corrupt(p)
	p.leaves = w.serialize(now, len(p.Data))
	w.schedule(p)
}

// sendEnding follows all else of the flow. It waits while the link is dead.
func (w *wire) sendEnding(now time.Time, f *flow, end error) {
	p := &packet{flow: f, end: end, stale: f.cut, leaves: later(now, f.lastLeaves)}
	if w.dead() {
		w.endings = append(w.endings, p)
		return
	}
	p.At = later(now.Add(w.Delay), f.lastDue)
	w.push(p)
}

func (w *wire) lag(f *flow) (d time.Duration) {
	if w.Jitter > 0 {
		d += time.Duration(f.random.Int64N(int64(2*w.Jitter)+1)) - w.Jitter
	}
	if f.chance(w.Reorder) {
		d += w.ReorderDelay
	}
	return d
}

func (w *wire) corrupt(p *packet) {
	if p.flow.chance(w.Corrupt) && len(p.body) > 0 {
		bit := p.flow.random.IntN(8 * len(p.body))
		p.body, p.Corrupted = bytes.Clone(p.body), true
		p.body[bit/8] ^= 1 << (bit % 8)
	}
}

func (w *wire) duplicate(p *packet, after time.Duration) {
	p.shared = true
	extra := *p
	extra.Duplicate, extra.original, extra.lag = true, p, p.lag+after
	w.schedule(&extra)
}

// nanoseconds returns the time that size bytes take at the bottleneck.
func (w *wire) nanoseconds(size int) float64 {
	if w.Rate == 0 {
		return 0
	}
	return float64(size) * 8e9 / float64(w.Rate)
}

// serialize queues size bytes and returns when the last leaves the bottleneck.
func (w *wire) serialize(now time.Time, size int) time.Time {
	if now.After(w.idleAt) {
		w.idleAt, w.spare = now, 0
	}
	exact := w.nanoseconds(size) - w.spare
	whole := math.Ceil(exact)
	w.idleAt, w.spare = w.idleAt.Add(time.Duration(whole)), whole-exact
	return w.idleAt
}

// roomAt returns when a segment will fit the queue whole. Streams thus never
// overfill it, and leave a datagram room to join.
func (w *wire) roomAt(size int) time.Time {
	return w.idleAt.Add(-max(w.Queue-time.Duration(math.Ceil(w.nanoseconds(size))), 0))
}

// schedule sets the arrival of a packet that has its place in the queue.
func (w *wire) schedule(p *packet) {
	p.At = p.leaves.Add(max(w.Delay+p.lag, 0))
	if p.segment {
		p.At = later(p.At, p.flow.lastDue)
	}
	w.push(p)
}

func (w *wire) push(p *packet) {
	p.order = w.scheduled
	w.scheduled++
	w.inFlightBytes += p.cost()
	p.flow.lastLeaves, p.flow.lastDue = later(p.flow.lastLeaves, p.leaves), later(p.flow.lastDue, p.At)
	heap.Push(&w.inFlight, p)
}

// due returns the time of the next delivery.
func (w *wire) due() (time.Time, bool) {
	if len(w.inFlight) == 0 {
		return time.Time{}, false
	}
	return w.inFlight[0].At, true
}

// deliver hands over every packet that is due.
func (w *wire) deliver(now time.Time) {
	for len(w.inFlight) > 0 && !w.inFlight[0].At.After(now) {
		p := heap.Pop(&w.inFlight).(*packet)
		w.inFlightBytes -= p.cost()
		f := p.flow
		switch {
		case p.end != nil:
			if !p.stale {
				f.receive(p)
			}
		case p.stale, p.Duplicate && p.original.Fate != Delivered, !f.receive(p):
			w.settle(p, ReceiverDrop)
		default:
			p.Reordered = !p.Duplicate && p.Seq < f.next
			f.next = max(f.next, p.Seq+1)
			w.settle(p, Delivered)
		}
	}
}

func (w *wire) settle(p *packet, fate Fate) {
	p.Fate = fate
	w.ledger.settle(&p.Event)
	if w.Observe != nil && !p.segment {
		p.shared = true
		w.Observe(p.Event)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// A schedule is a heap of packets, earliest first.
type schedule []*packet

func (s schedule) Len() int      { return len(s) }
func (s schedule) Swap(i, j int) { s[i], s[j] = s[j], s[i] }
func (s *schedule) Push(p any)   { *s = append(*s, p.(*packet)) }

func (s schedule) Less(i, j int) bool {
	if c := s[i].At.Compare(s[j].At); c != 0 {
		return c < 0
	}
	return s[i].order < s[j].order
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	p := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	return p
}
