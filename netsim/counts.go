package netsim

import (
	"time"

	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// A Fate is what became of a packet.
type Fate int

const (
	// Delivered means that the packet reached the receiver's buffer.
	Delivered Fate = iota
	// Lost means that Loss, an Outage or a Script dropped it.
	Lost
	// QueueDrop means that the bottleneck's queue was full.
	QueueDrop
	// Oversize means that it was over the MTU.
	Oversize
	// ReceiverDrop means that the receiver was closed, its buffer full, or
	// its address changed by [Path.Rebind].
	ReceiverDrop
)

// An Event is the fate of one datagram, or of a duplicate of one. Its Data is
// what the sender wrote, even if the receiver got something else.
type Event struct {
	Datagram
	Fate Fate
	// At is when the datagram was dropped, or was due at the receiver.
	At time.Time
	// Duplicate marks an extra copy. The original's event comes first.
	Duplicate bool
	// Reordered marks an original delivered after a later datagram of its line.
	Reordered bool
	// Corrupted marks a datagram whose bytes were changed on the way.
	Corrupted bool
}

// Counts is what one link has done with datagrams and stream segments.
//
//	Sent = Delivered + Lost + QueueDrops + Oversize + ReceiverDrops + InFlight
//
// Duplicates are counted only in Duplicated and DuplicateDrops.
type Counts struct {
	Sent          int64 `json:"sent"`
	Delivered     int64 `json:"delivered"`
	Lost          int64 `json:"lost"`
	QueueDrops    int64 `json:"queue_drops"`
	Oversize      int64 `json:"oversize"`
	ReceiverDrops int64 `json:"receiver_drops"`
	InFlight      int64 `json:"in_flight"`

	// Reordered, Corrupted and Unread are parts of Delivered. Unread packets
	// were still in the receiver's buffer when it was closed.
	Reordered int64 `json:"reordered"`
	Corrupted int64 `json:"corrupted"`
	Unread    int64 `json:"unread"`

	// Duplicated counts extra copies delivered, and DuplicateDrops those that
	// the receiver could not take.
	Duplicated     int64 `json:"duplicated"`
	DuplicateDrops int64 `json:"duplicate_drops"`
	// Retransmits counts the losses that streams repaired.
	Retransmits int64 `json:"retransmits"`

	SentBytes      int64 `json:"sent_bytes"`
	DeliveredBytes int64 `json:"delivered_bytes"`
	// Delay is the time from entering the link to delivery, queue included. It
	// is nil if nothing was delivered.
	Delay *stats.Distribution `json:"delay_us,omitempty"`
}

// A Tally counts a class of datagrams, such as one type of frame. Call Add
// from a link's Observe with the events of that class. The zero value is ready.
type Tally struct {
	ledger ledger
	next   map[int]int64 // for each line, one more than the highest Seq delivered
}

// Add counts an event. Order is judged only among the events added, so a
// datagram that was overtaken by one of another class is not reordered.
func (t *Tally) Add(e Event) {
	if !e.Duplicate {
		t.ledger.enter(len(e.Data))
		if e.Fate == Delivered {
			if t.next == nil {
				t.next = make(map[int]int64)
			}
			e.Reordered = e.Seq < t.next[e.Line]
			t.next[e.Line] = max(t.next[e.Line], e.Seq+1)
		}
	}
	t.ledger.settle(&e)
}

// Counts returns the totals of the events added. Events tell nothing of
// InFlight, Unread or Retransmits, which are 0.
func (t *Tally) Counts() Counts { return t.ledger.snapshot() }

type ledger struct {
	Counts
	delays meter.Histogram
}

func (l *ledger) enter(size int) {
	l.Sent++
	l.InFlight++
	l.SentBytes += int64(size)
}

// withdraw undoes enter.
func (l *ledger) withdraw(size int) {
	l.Sent--
	l.InFlight--
	l.SentBytes -= int64(size)
}

func (l *ledger) settle(e *Event) {
	if e.Duplicate {
		if e.Fate == Delivered {
			l.Duplicated++
		} else {
			l.DuplicateDrops++
		}
		return
	}
	l.InFlight--
	switch e.Fate {
	case Lost:
		l.Lost++
	case QueueDrop:
		l.QueueDrops++
	case Oversize:
		l.Oversize++
	case ReceiverDrop:
		l.ReceiverDrops++
	case Delivered:
		l.Delivered++
		l.DeliveredBytes += int64(len(e.Data))
		l.delays.Add(e.At.Sub(e.Sent))
		if e.Reordered {
			l.Reordered++
		}
		if e.Corrupted {
			l.Corrupted++
		}
	}
}

func (l *ledger) snapshot() Counts {
	counts := l.Counts
	counts.Delay = l.delays.Summary()
	return counts
}
