package finetime

import (
	"sync"
	"time"
)

// maxTick is the longest period of Windows' timer interrupt. Any program may change
// the period in force, at any time.
const maxTick = time.Second / 64

// A refiner fills in the ticks of a coarse clock from a fine counter. Its times never
// go back, and lie between the coarse clock's and maxTick after that.
type refiner struct {
	coarse func() time.Time
	fine   func() time.Duration

	mu     sync.Mutex
	origin time.Time // the time at which the counter read 0
	last   time.Time
}

func (r *refiner) now() time.Time {
	coarse := r.coarse()
	if coarse == coarse.Round(0) { //nolint:staticcheck // Equal ignores a monotonic reading
		return coarse // only virtual time has none
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.origin.IsZero() {
		coarse = r.nextTick()
		r.origin = coarse.Add(-r.fine())
	}
	// The two may drift, or count a suspension differently. Each bound is read on its
	// own side of the counter, so that a thread that is held up corrects nothing.
	counted := r.origin.Add(r.fine())
	now := counted
	if limit := r.coarse().Add(maxTick); now.After(limit) {
		now = limit
	} else if now.Before(coarse) {
		now = coarse
	}
	if now.Before(r.last) {
		now = r.last
	}
	r.origin, r.last = r.origin.Add(now.Sub(counted)), now
	return coarse.Add(now.Sub(coarse)) // which follows a step of the wall clock
}

// nextTick spins until the coarse clock moves, which is the one moment at which it is
// right. Starting anywhere else would put a step into some early measurement.
func (r *refiner) nextTick() time.Time {
	for start := r.coarse(); ; {
		if now := r.coarse(); now.After(start) {
			return now
		}
	}
}

// countsToDuration does not overflow, as counts × 10⁹ would within an hour.
func countsToDuration(counts, perSecond int64) time.Duration {
	return time.Duration(counts/perSecond)*time.Second + time.Duration(counts%perSecond*int64(time.Second)/perSecond)
}
