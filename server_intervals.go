package speedtest

import (
	"cmp"
	"time"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// reportIntervals samples a line's own counters until it has ended.
func (s *Server) reportIntervals(request *Request, endpoint *engine.Endpoint, ended <-chan struct{}) {
	period := cmp.Or(s.Interval, time.Second)
	upload, download := meter.NewTimeline(1, period), meter.NewTimeline(1, period)
	var loss liveLoss
	began := time.Now()
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-ended:
			last = true
		}
		elapsed, local := time.Since(began), endpoint.Account().Local
		sample := func(timeline *meter.Timeline, totals meter.Mark) []stats.Interval {
			if totals.Index = int64(elapsed / period); last {
				timeline.Finish(0, totals)
				return timeline.Close(elapsed)
			}
			timeline.Add(0, totals)
			interval, _ := timeline.Next()
			return []stats.Interval{interval}
		}
		if received := local.Receiving; received != nil {
			for _, interval := range sample(upload, markOf(&received.Received)) {
				s.OnInterval(request, Upload, loss.settle(interval))
			}
		}
		if sent := local.Sending; sent != nil {
			for _, interval := range sample(download, meter.Mark{Bytes: sent.Bytes, Packets: sent.Packets}) {
				interval.Offered, interval.Lost = true, nil
				s.OnInterval(request, Download, interval)
			}
		}
	}
}
