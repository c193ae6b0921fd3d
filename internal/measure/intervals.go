package measure

import (
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// Intervals turns the marks of one direction's streams into intervals, for a client
// or a server. Any goroutine may feed it through a [Track], and one delivers. A nil
// Intervals does nothing.
type Intervals struct {
	period time.Duration
	news   chan<- struct{}
	keeps  bool

	mu       sync.Mutex
	timeline *meter.Timeline
	offered  bool
	hops     hopSeries
	// held is complete but for the sender's samples.
	held *stats.Interval

	// These belong to the goroutine that delivers.
	kept []stats.Interval
	// An interval that has gone cannot be changed, so later ones make up for loss
	// that was taken back, and for retransmits that were heard of late.
	lossOwed, retransmitsShown int64
}

// NewIntervals returns an Intervals that signals news, without waiting, when there may
// be something to deliver. If keeps is set, Close returns every interval. If not, intervals
// merge once [MaxMarks] are waiting.
func NewIntervals(streams int, period time.Duration, news chan<- struct{}, keeps bool) *Intervals {
	return &Intervals{
		period: period, news: news, keeps: keeps,
		timeline: meter.NewTimeline(streams, period), hops: hopSeries{period: period, latest: make([]hopSample, streams)},
	}
}

// A Track is one stream's way into an [Intervals]. The zero value leads nowhere.
type Track struct {
	to     *Intervals
	stream int
}

// Track returns the Track of a stream.
func (v *Intervals) Track(stream int) Track { return Track{v, stream} }

// Period returns the length of the intervals, or 0 if the Track leads nowhere.
func (t Track) Period() time.Duration {
	if t.to == nil {
		return 0
	}
	return t.to.period
}

func (t Track) update(f func(*Intervals)) {
	if t.to == nil {
		return
	}
	t.to.mu.Lock()
	f(t.to)
	t.to.mu.Unlock()
	select {
	case t.to.news <- struct{}{}:
	default:
	}
}

// SetOffered says that the marks are the sender's, for want of the receiver's.
func (t Track) SetOffered() { t.update(func(v *Intervals) { v.offered = true }) }

// ExpectHops says that the peer may send samples, which come behind its data. An interval
// then waits for them, but only until the next is complete.
func (t Track) ExpectHops() { t.update(func(v *Intervals) { v.hops.expected = true }) }

// Add takes the stream's next marks.
func (t Track) Add(marks []Mark) {
	if len(marks) > 0 {
		t.update(func(v *Intervals) {
			if v.timeline.Add(t.stream, marks...); !v.keeps {
				v.timeline.Thin(t.stream, MaxMarks)
			}
		})
	}
}

// AddHop takes a sample of the sender's first hop.
func (t Track) AddHop(s HopSample) { t.update(func(v *Intervals) { v.hops.add(t.stream, s) }) }

// Finish takes the stream's final totals.
func (t Track) Finish(totals Mark) {
	t.update(func(v *Intervals) { v.timeline.Finish(t.stream, totals) })
}

// Deliver calls report, under no lock, with the next interval, if that is complete.
func (v *Intervals) Deliver(report func(stats.Interval)) (delivered bool) {
	if v == nil {
		return false
	}
	v.mu.Lock()
	interval, ok := v.next()
	if ok {
		interval = v.complete(interval, false)
	}
	if v.mu.Unlock(); ok {
		report(interval)
	}
	return ok
}

func (v *Intervals) next() (interval stats.Interval, ok bool) {
	if v.held == nil {
		if interval, ok = v.timeline.Next(); !ok || !v.hops.awaited(interval.End) {
			return interval, ok
		}
		v.held = new(interval)
	}
	interval = *v.held
	if following, overdue := v.timeline.Next(); overdue {
		v.held, v.hops.expected = &following, v.hops.expected && v.hops.sampled // a peer that has sent none has none
	} else if v.hops.awaited(interval.End) {
		return interval, false
	} else {
		v.held = nil
	}
	return interval, true
}

// Close delivers the rest, the last of which ends at elapsed, once every stream has
// ended. It returns all the intervals, with what was learnt after they were delivered.
func (v *Intervals) Close(elapsed time.Duration, report func(stats.Interval)) []stats.Interval {
	v.hops.expected = false
	for more := true; more; {
		more = v.Deliver(report)
	}
	rest := v.timeline.Close(elapsed)
	for i, interval := range rest {
		report(v.complete(interval, i == len(rest)-1))
	}
	v.hops.fill(v.kept)
	return v.kept
}

// complete keeps an interval, and returns it as it is to be delivered.
func (v *Intervals) complete(interval stats.Interval, last bool) stats.Interval {
	if interval.Offered = v.offered; v.offered {
		interval.Lost = nil
	}
	if v.keeps {
		v.keep(interval)
	}
	if interval.Lost != nil {
		lost := *interval.Lost - v.lossOwed
		interval.Lost, v.lossOwed = new(max(lost, 0)), max(-lost, 0)
	}
	if v.hops.sampled {
		through := max(v.hops.retransmitsThrough(interval.End, last), v.retransmitsShown)
		interval.Retransmits, v.retransmitsShown = new(through-v.retransmitsShown), through
		interval.Window = v.hops.windowAt(interval.End, last)
	}
	return interval
}

// keep stores an interval. Datagrams that came late take their loss back from
// the intervals before.
func (v *Intervals) keep(interval stats.Interval) {
	interval.StreamBytes = nil
	v.kept = append(v.kept, interval)
	var credit int64
	for i := len(v.kept) - 1; i >= 0 && (i == len(v.kept)-1 || credit > 0); i-- {
		if lost := v.kept[i].Lost; lost != nil {
			v.kept[i].Lost, credit = new(max(*lost-credit, 0)), max(credit-*lost, 0)
		}
	}
}
