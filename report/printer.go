package report

import (
	"io"
	"sort"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// A Printer writes one test as it runs. Its methods must not be called
// concurrently.
//
//	p := report.NewJSONLines(os.Stdout)
//	cfg.OnStart, cfg.OnInterval, cfg.OnExchanges = p.Start, p.Interval, report.OnExchanges(p)
//	client, err := speedtest.NewClient(cfg, dialer)
//	...
//	res, err := client.Run(ctx)
//	err = errors.Join(err, p.Finish(res))
type Printer interface {
	// Start marks the moment at which data begins to flow.
	Start()
	// Interval writes one interval of one direction.
	Interval(speedtest.Direction, stats.Interval)
	// Finish writes the result, and returns the first error that the Printer
	// met. It must be called, whether or not the test started.
	Finish(*speedtest.Result) error
}

// Replay writes a finished test, with its intervals in the order of their ends.
func Replay(p Printer, res *speedtest.Result) error {
	var up, down []stats.Interval
	if res.Upload != nil {
		up = res.Upload.Intervals
	}
	if res.Download != nil {
		down = res.Download.Intervals
	}
	probes := orZero(res.Latency).Intervals
	for len(up)+len(down) > 0 {
		if len(down) == 0 || len(up) > 0 && up[0].End <= down[0].End {
			p.Interval(speedtest.Upload, withRTT(up[0], probes))
			up = up[1:]
		} else {
			p.Interval(speedtest.Download, withRTT(down[0], probes))
			down = down[1:]
		}
	}
	for _, interval := range orZero(res.Exchanges).Intervals {
		OnExchanges(p)(interval)
	}
	return p.Finish(res)
}

// withRTT gives an interval the round trips of the probes that were sent around its middle.
func withRTT(interval stats.Interval, probes []speedtest.LatencyInterval) stats.Interval {
	middle := interval.Start + (interval.End-interval.Start)/2
	if i := sort.Search(len(probes), func(i int) bool { return probes[i].End > middle }); i < len(probes) {
		interval.RTT = probes[i].RTT
	}
	return interval
}

// A stickyWriter keeps its first error, and writes nothing after it.
type stickyWriter struct {
	w   io.Writer
	err error
}

func (s *stickyWriter) Write(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.w.Write(p)
	}
	return n, s.err
}
