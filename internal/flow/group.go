package flow

import (
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/measure"
)

// A Group is what the flows of one test share at one end.
type Group struct {
	Clock measure.Clock
	// Arrival and Departure are those of the first measured frame, from which the
	// intervals count.
	Arrival, Departure measure.Origin

	stalls        stalls
	memory        budget
	moved         atomic.Int64 // the payload sent and received, warm-up too
	othersAtFirst atomic.Pointer[int64]

	// offered counts the bytes of all writes, the first of which was at sendingSince.
	offered      atomic.Int64
	sendingSince measure.Origin
	lanes        lanes
}

// NewGroup returns a Group whose clock starts now.
func NewGroup() *Group { return &Group{Clock: measure.NewClock(finetime.Now())} }

// Moved returns the payload sent and received so far, warm-up too.
func (g *Group) Moved() int64 { return g.moved.Load() }

// markers are those of one flow: one for its own end's intervals, and one for the peer's.
type markers []*measure.Marker

func (all markers) due(now time.Duration) bool {
	for _, m := range all {
		if m.Due(now) {
			return true
		}
	}
	return false
}

func (all markers) record(now time.Duration, totals measure.Mark) {
	for _, m := range all {
		if m.Due(now) {
			m.Record(now, totals)
		}
	}
}

// advance returns when to call it again.
func (all markers) advance(now, lastTraffic time.Duration, totals measure.Mark) time.Duration {
	next := measure.Never
	for _, m := range all {
		next = min(next, m.Advance(now, lastTraffic, totals))
	}
	return max(next, now+time.Millisecond)
}

func (all markers) close() {
	for _, m := range all {
		m.Close()
	}
}
