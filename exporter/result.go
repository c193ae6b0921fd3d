package exporter

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/speedtest/speedtest"
)

// ResultCollector returns a collector of the result that latest returns at each scrape,
// which may be a client's, a server's or a saved one. The result must no longer change.
// A nil one has no metrics, and a failed one no figures.
//
// The metric speedtest_start_time_seconds tells how old the figures are. To register
// several, give each a label with [prometheus.WrapRegistererWith].
func ResultCollector(latest func() *speedtest.Result) prometheus.Collector {
	return unchecked(func(m metrics) {
		res := latest()
		if res == nil {
			return
		}
		m.success(res.Success)
		if !res.Start.IsZero() {
			m.started(res.Start)
		}
		if res.Success {
			m.result(res)
		}
	})
}
