package speedtest

import (
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// intervals hands those of a test's directions to a callback, at a client or a server.
// Its methods belong to one goroutine.
type intervals struct {
	upload, download *measure.Intervals // nil if the direction has none
	news             chan struct{}
	callback         func(Direction, stats.Interval)
}

func newIntervals(d Direction, streams int, period time.Duration, keeps bool, callback func(Direction, stats.Interval)) *intervals {
	v := &intervals{news: make(chan struct{}, 1), callback: callback}
	if d.set()&measure.Upload != 0 {
		v.upload = measure.NewIntervals(streams, period, v.news, keeps)
	}
	if d.set()&measure.Download != 0 {
		v.download = measure.NewIntervals(streams, period, v.news, keeps)
	}
	return v
}

func (v *intervals) tracks(stream int) (upload, download measure.Track) {
	return v.upload.Track(stream), v.download.Track(stream)
}

func (v *intervals) reporter(d Direction) func(stats.Interval) {
	return func(interval stats.Interval) {
		if v.callback != nil {
			v.callback(d, interval)
		}
	}
}

func (v *intervals) deliverUntil(ended <-chan struct{}) {
	for {
		select {
		case <-v.news:
			v.deliver()
		case <-ended:
			v.deliver()
			return
		}
	}
}

// deliver takes the directions in turn, so that a slow callback starves neither.
func (v *intervals) deliver() {
	for up, down := true, true; up || down; {
		up, down = v.upload.Deliver(v.reporter(Upload)), v.download.Deliver(v.reporter(Download))
	}
}

// close delivers the rest, and gives the flows of a measured result those that were kept.
func (v *intervals) close(res *Result) {
	for direction, flow := range res.Flows {
		source, elapsed := v.upload, flow.Elapsed
		if direction == Download {
			source = v.download
		}
		switch {
		case source == nil:
			continue
		case flow.Timing == "" && source.Offered():
			elapsed = flow.Sender.Elapsed
		case flow.Timing == "" && flow.Receiver.Bytes > 0:
			elapsed = minPartial
		}
		flow.Intervals = source.Close(elapsed, v.reporter(direction))
	}
}
