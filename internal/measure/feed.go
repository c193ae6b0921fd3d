package measure

import (
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A Feed hands the intervals of a test's directions to a callback, at a client or a server.
// Its methods belong to one goroutine. The zero value has none.
type Feed struct {
	upload, download *Intervals // nil if the direction has none
	news             chan struct{}
	callback         func(Direction, stats.Interval)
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

// Close is [Intervals.Close] for a direction. It asks elapsed when the last ends, saying
// whether they show what was sent.
func (f *Feed) Close(d Direction, elapsed func(offered bool) time.Duration) []stats.Interval {
	source := f.upload
	if d == Download {
		source = f.download
	}
	if source == nil {
		return nil
	}
	return source.Close(elapsed(source.offered), f.reporter(d))
}
