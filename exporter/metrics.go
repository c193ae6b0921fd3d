package exporter

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// metrics sends samples to a registry.
type metrics chan<- prometheus.Metric

func (m metrics) send(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	desc := prometheus.NewDesc(name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil { // a label of a caller's Result is not UTF-8
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	m <- metric
}

func (m metrics) gauge(name, help string, value float64, labels prometheus.Labels) {
	m.send(prometheus.GaugeValue, name, help, value, labels)
}

// unchecked is a collector whose metrics vary from one scrape to the next, so that it
// cannot describe them in advance.
type unchecked func(metrics)

func (unchecked) Describe(chan<- *prometheus.Desc)      {}
func (u unchecked) Collect(ch chan<- prometheus.Metric) { u(ch) }

func (m metrics) success(ok bool) {
	value := 0.0
	if ok {
		value = 1
	}
	m.gauge("probe_success", "Whether the test succeeded.", value, nil)
}

func (m metrics) started(at time.Time) {
	m.gauge("speedtest_start_time_seconds", "When the test began, in seconds since 1970.", float64(at.UnixMilli())/1e3, nil)
}

// probe sends no figure of a failed test, whose partial rate would pass for the path's.
func (m metrics) probe(got figures, err error, took time.Duration) {
	m.gauge("probe_duration_seconds", "Time taken to answer, with any wait for other tests.", took.Seconds(), nil)
	m.success(err == nil)
	if err != nil {
		m.gauge("speedtest_failure", "The reason for which the test failed.", 1, prometheus.Labels{"reason": outcome(err)})
		return
	}
	got(m)
}

func (m metrics) result(res *speedtest.Result) {
	for direction, flow := range res.Flows {
		m.flow(prometheus.Labels{"direction": string(direction)}, flow, res.Settings)
	}
	if res.Latency != nil {
		m.latency("idle", res.Latency.Idle, res.Settings.CountsLoss())
		m.latency("loaded", res.Latency.Loaded, res.Settings.CountsLoss())
	}
	if e := res.Exchanges; e != nil {
		failed, _ := e.Loss()
		m.gauge("speedtest_exchanges_per_second", "Rate at which requests were answered.", e.PerSecond, nil)
		m.gauge("speedtest_exchanges_failed_ratio", "Share of requests that got no reply.", failed, nil)
		m.roundTrips("exchanges", e.RTT)
	}
	found := map[speedtest.Finding]bool{}
	for _, f := range res.Findings {
		if f.Message = ""; !found[f] {
			found[f] = true
			m.gauge("speedtest_finding", "A likely cause of a poor figure.", 1, prometheus.Labels{"code": f.Code, "direction": string(f.Direction)})
		}
	}
}

func (m metrics) flow(labels prometheus.Labels, flow *speedtest.Flow, settings speedtest.Settings) {
	got := flow.Receiver
	if flow.Timing != "" {
		m.gauge("speedtest_bytes_per_second", "Rate at which payload arrived.", float64(flow.Rate)/8, labels)
		m.gauge("speedtest_transfer_seconds", "Time over which the rate was measured.", flow.Elapsed.Seconds(), labels)
	}
	if got.Source != "" {
		m.gauge("speedtest_received_bytes", "Payload that arrived.", float64(got.Bytes), labels)
	}
	if stall := flow.LongestStall; stall != nil {
		m.gauge("speedtest_longest_stall_seconds", "Longest time in which no payload arrived.", stall.Length.Seconds(), labels)
	}
	if flow.Path != nil {
		m.gauge("speedtest_retransmits", "Segments or packets sent again on the first hop.", float64(flow.Path.Retransmits), labels)
	}
	if settings.Mode != speedtest.UDP {
		return
	}
	if loss, known := got.Loss(); known && settings.CountsLoss() {
		m.gauge("speedtest_loss_ratio", "Share of datagrams that were lost.", loss, labels)
		if got.CountsRepeats() {
			m.gauge("speedtest_duplicate_packets", "Datagrams that arrived again.", float64(got.Duplicates), labels)
			m.gauge("speedtest_out_of_order_packets", "Datagrams that arrived after a later one.", float64(got.OutOfOrder), labels)
		}
	}
	if got.Jitter != nil {
		m.gauge("speedtest_jitter_seconds", "RFC 3550 jitter at the end of the test.", got.Jitter.Seconds(), labels)
	}
}

func (m metrics) latency(phase string, l *stats.Latency, countsLoss bool) {
	if l == nil {
		return
	}
	if loss, known := l.Loss(); known && countsLoss {
		m.gauge("speedtest_rtt_loss_ratio", "Share of latency probes that were lost.", loss, prometheus.Labels{"phase": phase})
	}
	if l.IPDV != nil {
		m.gauge("speedtest_rtt_jitter_seconds", "Mean change in round-trip time from one probe to the next.", l.IPDV.Mean.Seconds(), prometheus.Labels{"phase": phase})
	}
	m.roundTrips(phase, l.RTT)
}

func (m metrics) ping(l stats.Latency) {
	m.latency("ping", &l, !l.OverStream)
	m.gauge("speedtest_ping_sent_packets", "Probes that the ping sent.", float64(l.Sent), nil)
	if l.OverStream {
		return
	}
	for direction, lost := range map[speedtest.Direction]*int64{speedtest.Upload: l.LostUpstream, speedtest.Download: l.LostDownstream, "unknown": &l.LostUndetermined} {
		if lost != nil {
			m.gauge("speedtest_ping_lost_packets", "Probes or their replies that were lost, by the way they were going.", float64(*lost), prometheus.Labels{"direction": string(direction)})
		}
	}
}

func (m metrics) roundTrips(phase string, rtt *stats.Distribution) {
	if rtt == nil {
		return
	}
	for stat, value := range map[string]time.Duration{"min": rtt.Min, "p50": rtt.P50, "p90": rtt.P90, "p99": rtt.P99, "max": rtt.Max} {
		m.gauge("speedtest_rtt_seconds", "Round-trip time of latency probes, or of exchanges.", value.Seconds(), prometheus.Labels{"phase": phase, "stat": stat})
	}
}
