package measure

import (
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
)

// A Clock is what the lines of one test tell time by, at one end. Its readings are
// at least a microsecond, so that 0 can mean none.
type Clock struct{ epoch time.Time }

// NewClock returns a Clock that starts at now.
func NewClock(now time.Time) Clock { return Clock{now.Add(-time.Microsecond)} }

// Now returns the present reading.
func (c Clock) Now() time.Duration { return finetime.Since(c.epoch) }

// At returns the reading at t.
func (c Clock) At(t time.Time) time.Duration { return max(t.Sub(c.epoch), time.Microsecond) }

// Time is the inverse of At.
func (c Clock) Time(reading time.Duration) time.Time { return c.epoch.Add(reading) }

// A Transit relates the peer's clock to ours. It is the least by which a control
// frame's arrival here has exceeded its timestamp: the path's one-way delay at rest,
// plus the offset of the clocks.
type Transit struct {
	Delay time.Duration
	// Size is that of the frame, or 0 if there has been none.
	Size int
}

// Observe takes a frame that left at sent on the peer's clock, or 0 if it does not
// say, and arrived at a time on ours.
func (t *Transit) Observe(sent time.Duration, size int, arrived time.Time, ours Clock) {
	if delay := arrived.Sub(ours.epoch) - sent; sent != 0 && (t.Size == 0 || delay < t.Delay) {
		*t = Transit{delay, size}
	}
}

// An Origin is the reading of a [Clock] at the first of some frames, on any line.
type Origin struct{ at atomic.Int64 }

// Offer sets the Origin, unless it is set.
func (o *Origin) Offer(reading time.Duration) {
	if o.at.Load() == 0 {
		o.at.CompareAndSwap(0, int64(reading))
	}
}

// Get returns 0 before the first Offer.
func (o *Origin) Get() time.Duration { return time.Duration(o.at.Load()) }
