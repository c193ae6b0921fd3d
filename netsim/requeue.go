package netsim

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// change replaces the link, and puts what was in its queue through the new one.
// Each packet keeps its luck.
func (w *wire) change(now time.Time, link Link) {
	var stretch float64 // of each packet's time at the bottleneck
	if link.Rate > 0 {
		stretch = float64(w.Rate / link.Rate)
	}
	queued, endings := w.emptyQueue(now), w.endings
	w.Link, w.endings = link, nil

	// The smallest segment may take longer than Queue. Times are rounded up.
	longest := max(w.Queue, time.Duration(w.nanoseconds(minSegment))) + time.Microsecond
	recalling := w.dead() // once set it stays so, which keeps streams in order
	previous := now
	for _, p := range queued {
		var takes time.Duration
		if p.end == nil && !p.Duplicate {
			takes, previous = time.Duration(float64(p.leaves.Sub(previous))*stretch), p.leaves
		}
		wait := w.idleAt.Sub(now)
		switch {
		case p.end != nil && p.flow.recall != nil:
			p.flow.recall(p)
		case p.end != nil:
			endings = append(endings, p)
		case p.Duplicate:
			if p.original.Fate == Delivered { // the zero Fate: it was not dropped
				p.leaves = p.original.leaves
				w.schedule(p)
			}
		case p.segment && (recalling || wait+takes > longest):
			recalling = true
			w.ledger.withdraw(len(p.Data))
			p.flow.recall(p)
		case w.Outage != OutageNone:
			p.At = now
			w.settle(p, Lost)
		case !p.segment && wait > w.Queue:
			p.At = now
			w.settle(p, QueueDrop)
		default:
			w.idleAt = w.idleAt.Add(takes)
			p.leaves = w.idleAt
			w.schedule(p)
		}
	}
	for _, p := range endings {
		w.sendEnding(now, p.flow, p.end)
	}
}

// emptyQueue removes the packets that are not yet past the bottleneck, and
// returns them in the order in which they entered.
func (w *wire) emptyQueue(now time.Time) (queued []*packet) {
	w.inFlight = slices.DeleteFunc(w.inFlight, func(p *packet) bool {
		if !p.leaves.After(now) {
			return false
		}
		queued = append(queued, p)
		w.inFlightBytes -= p.cost()
		p.flow.lastLeaves, p.flow.lastDue = now, now
		return true
	})
	heap.Init(&w.inFlight)
	for _, p := range w.inFlight {
		p.flow.lastDue = later(p.flow.lastDue, p.At)
	}
	w.idleAt = now
	slices.SortFunc(queued, func(a, b *packet) int { return cmp.Compare(a.order, b.order) })
	return queued
}
