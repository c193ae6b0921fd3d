package exchange

import (
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// A tally counts the measured exchanges of all a client's streams. Times count from the
// start of the warm-up.
type tally struct {
	plan *plan

	mu          sync.Mutex
	total, open part
	intervals   []stats.ExchangeInterval // those before the open one
	taken       int
	// The measured exchanges run from firstBegan to lastAnswered. A stream gave up on one at gaveUp.
	firstBegan, lastAnswered, gaveUp time.Duration
	// These include the warm-up.
	replies             int64
	lastReply, quickest time.Duration
	stall               stats.Stall
	firstFailure        error
	closed              bool
}

type part struct {
	count, failed int64
	rtt           meter.Histogram
}

func newTally(p *plan) *tally {
	return &tally{plan: p, firstBegan: measure.Never, lastReply: p.spec.Warmup, quickest: measure.Never}
}

// answered takes a reply, and counts it unless it is of the warm-up.
func (t *tally) answered(began, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replies, t.quickest = t.replies+1, min(t.quickest, now-began)
	if t.noteStall(now); began < t.plan.spec.Warmup {
		return
	}
	t.advance(now)
	t.total.count++
	t.open.count++
	t.total.rtt.Add(now - began)
	t.open.rtt.Add(now - began)
	t.firstBegan, t.lastAnswered = min(t.firstBegan, began), max(t.lastAnswered, now)
}

func (t *tally) noteStall(until time.Duration) {
	if until-t.lastReply > t.stall.Length {
		t.stall = stats.Stall{Start: t.lastReply - t.plan.spec.Warmup, Length: until - t.lastReply}
	}
	t.lastReply = max(t.lastReply, until)
}

// waited notes that an unpaced stream has waited until now for a reply that did not come.
func (t *tally) waited(now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gaveUp = max(t.gaveUp, now)
}

// failed counts n exchanges, and keeps the first cause that is known.
func (t *tally) failed(n int64, now time.Duration, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	t.total.failed += n
	if t.open.failed += n; t.firstFailure == nil {
		t.firstFailure = cause
	}
}

// failRest counts as failed all that remain of a paced test.
func (t *tally) failRest(now time.Duration, cause error) {
	t.mu.Lock()
	rest := t.plan.measured - t.total.count - t.total.failed
	t.mu.Unlock()
	t.failed(rest, now, cause)
}

// wasLate takes back the latest failure.
func (t *tally) wasLate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	failed := &t.open.failed
	for i := len(t.intervals) - 1; *failed == 0; i-- {
		failed = &t.intervals[i].Failed
	}
	*failed--
	t.total.failed--
}

// advance ends the intervals that are over. The last one also has the replies that
// follow the test's time.
func (t *tally) advance(now time.Duration) (next time.Duration) {
	spec := t.plan.spec
	for !t.closed {
		end := time.Duration(len(t.intervals)+1) * spec.Interval
		if spec.Duration > 0 && end >= spec.Duration {
			break
		}
		if now <= spec.Warmup+end {
			return spec.Warmup + end + 1
		}
		t.endInterval(end)
	}
	return measure.Never
}

func (t *tally) endInterval(end time.Duration) {
	start := time.Duration(len(t.intervals)) * t.plan.spec.Interval
	t.intervals = append(t.intervals, stats.ExchangeInterval{
		Start: start, End: end, Count: t.open.count, Failed: t.open.failed, PerSecond: perSecond(t.open.count, end-start), RTT: t.open.rtt.Summary(),
	})
	t.open = part{}
}

// take returns the intervals that have ended since the last call, and when the next will.
func (t *tally) take(now time.Duration) (ended []stats.ExchangeInterval, next time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next = t.advance(now)
	ended, t.taken = slices.Clone(t.intervals[t.taken:]), len(t.intervals)
	return ended, next
}

// progress returns how many replies have come, and the least round trip.
func (t *tally) progress() (count int64, least time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.replies, t.quickest
}

// close returns the totals of a test that ended now, and the first cause of a failure.
func (t *tally) close(now time.Duration, cutShort bool) (*stats.Exchanges, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	spec, rtt := t.plan.spec, t.total.rtt.Summary()
	e := &stats.Exchanges{Count: t.total.count, Failed: t.total.failed, RTT: rtt}
	from, to := spec.Warmup, min(now, t.plan.end())
	if rtt != nil {
		// A silence at the end counts, but not the wait for stragglers, or for exchanges in hand.
		if !cutShort && !t.plan.paced() {
			to = min(t.gaveUp, to)
		} else if to-t.lastAnswered <= 2*rtt.P50+time.Duration(t.plan.step) {
			to = 0
		}
		to = max(to, t.lastAnswered)
		if t.noteStall(to); t.plan.paced() {
			// The schedule's time, unless replies came later than the path's own delay explains.
			to = max(to-rtt.Min, t.plan.due(t.plan.warm+e.Count+e.Failed))
		} else if e.Failed == 0 {
			from = t.firstBegan
		}
		e.LongestStall = new(t.stall)
	}
	if e.Count+e.Failed > 0 {
		e.Elapsed = max(to-from, 0)
	}
	if e.LongestStall != nil { // the first counts from before the first request
		e.LongestStall.Length = min(e.LongestStall.Length, e.Elapsed)
	}
	e.PerSecond = perSecond(e.Count, e.Elapsed)
	start := time.Duration(len(t.intervals)) * spec.Interval
	if t.open.count+t.open.failed > 0 || to > spec.Warmup+start {
		if to <= spec.Warmup+start {
			to = max(now, spec.Warmup+start+1)
		}
		t.endInterval(to - spec.Warmup)
	}
	t.closed, e.Intervals = true, slices.Clone(t.intervals)
	return e, t.firstFailure
}

func perSecond(count int64, d time.Duration) float64 {
	if d <= 0 {
		return 0
	}
	return float64(count) / d.Seconds()
}
