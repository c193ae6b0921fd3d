package measure

import (
	"cmp"
	"slices"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A Feed hands the intervals of a test's directions to a callback, at a client or a server.
// Its methods belong to one goroutine. The zero value has none.
type Feed struct {
	upload, download *Intervals // nil if the direction has none
	news             chan struct{}
	callback         func(Direction, stats.Interval)
	last             []lastInterval
}

// A lastInterval is one that was still to be delivered when its direction was closed.
type lastInterval struct {
	stats.Interval
	direction Direction
}

// NewFeed returns a Feed, as [NewIntervals] describes.
func NewFeed(directions Direction, streams int, period time.Duration, keeps bool, callback func(Direction, stats.Interval)) *Feed {
	f := &Feed{news: make(chan struct{}, 1), callback: callback}
	if directions&Upload != 0 {
		f.upload = NewIntervals(streams, period, f.news, keeps)
	}
	if directions&Download != 0 {
		f.download = NewIntervals(streams, period, f.news, keeps)
	}
	return f
}

// Tracks returns those of a stream.
func (f *Feed) Tracks(stream int) (upload, download Track) {
	return f.upload.Track(stream), f.download.Track(stream)
}

func (f *Feed) reporter(d Direction) func(stats.Interval) {
	return func(interval stats.Interval) { f.callback(d, interval) }
}

// DeliverUntil delivers each interval as it is complete.
func (f *Feed) DeliverUntil(ended <-chan struct{}) {
	for {
		select {
		case <-f.news:
			f.deliver()
		case <-ended:
			f.deliver()
			return
		}
	}
}

// deliver takes the directions in turn, so that a slow callback starves neither.
func (f *Feed) deliver() {
	for up, down := true, true; up || down; {
		up, down = f.upload.Deliver(f.reporter(Upload)), f.download.Deliver(f.reporter(Download))
	}
}

// Close is [Intervals.Close] for a direction, but leaves the rest to [Feed.DeliverLast]. It asks
// elapsed when the last ends, saying whether they show what was sent.
func (f *Feed) Close(d Direction, elapsed func(offered bool) time.Duration) []stats.Interval {
	source := f.upload
	if d == Download {
		source = f.download
	}
	if source == nil {
		return nil
	}
	return source.Close(elapsed(source.offered), func(interval stats.Interval) { f.last = append(f.last, lastInterval{interval, d}) })
}

// DeliverLast delivers the rest of the closed directions, in the order of their ends.
func (f *Feed) DeliverLast() {
	slices.SortStableFunc(f.last, func(a, b lastInterval) int { return cmp.Compare(a.End, b.End) })
	for _, last := range f.last {
		f.callback(last.direction, last.Interval)
	}
}
