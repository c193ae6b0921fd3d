package linetest

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// streamPayload is the size of [io.Copy]'s writes.
	streamPayload = 32 << 10
	// fewPayloads may all be lost on a line that works. A benchmark begins with one.
	fewPayloads = 100
)

// Benchmark moves exactly b.N payloads in each direction tested, dealt over the
// streams. Call it once, in place of a loop; it resets and stops b's timer.
//
// It reports the receiver's figures. An op is a payload that arrived, in each
// direction: ns/op, B/op and allocs/op are all for one of those, so a tunnel gains
// nothing by dropping. MB/s is over both directions, and UDP mode adds %lost.
// Allocations are the whole process's from the first payload on. The test itself
// makes none per payload, and a few hundred in all for each stream.
//
// With a Workload of exchanges, it makes b.N of them, and an op is one that was
// answered. It reports exchanges/s, and their round trips as p50-ns, p90-ns and p99-ns.
// On a stream line, one that fails also fails the benchmark.
//
// The whole process's processor time is cpu-ns/B for bulk data, and cpu-ns/op for exchanges.
//
// The config's Duration, Bytes and Warmup are ignored. Rate defaults to unlimited
// in either mode, and PayloadSize to 32 KiB, or what fits a datagram of 1,200
// bytes. A failed test or a stall of 5 s fails the benchmark.
func Benchmark(b *testing.B, d transport.Dialer, config speedtest.Config) *speedtest.Result {
	b.Helper()
	watch := newStopwatch(b)
	res := watch.transfer(d, unlimited(config), b.N)
	var arrived delivery
	arrived.add(res, b.N)
	watch.report(arrived)
	return res
}

// unlimited returns config as a benchmark runs it, but for its length.
func unlimited(config speedtest.Config) speedtest.Config {
	config.Duration, config.Warmup = 0, 0
	config.Bytes = 1 // until the payload size is known
	if config.Workload == speedtest.Bulk {
		config.Rate = cmp.Or(config.Rate, speedtest.Unlimited)
	}
	return config
}

// transfer moves n payloads, and calls start just before the first.
func transfer(b *testing.B, d transport.Dialer, config speedtest.Config, n int, start func()) *speedtest.Result {
	b.Helper()
	onStart := config.OnStart
	config.OnStart = func() {
		if onStart != nil {
			onStart()
		}
		start()
	}
	res, err := run(b.Context(), d, config, defaultPatience, func(c *speedtest.Config, first transport.Line) {
		c.PayloadSize = payloadOf(c, cmp.Or(versus.DatagramPayload(first), streamPayload))
		c.Bytes = int64(n) * int64(c.PayloadSize)
	})
	unlucky := errors.Is(err, speedtest.ErrNoData) && n < fewPayloads && res.Settings.Mode == speedtest.UDP
	if err == nil && res.Exchanges != nil && res.Settings.Mode != speedtest.UDP {
		err = res.Check(speedtest.Bounds{MaxLoss: new(0.0)})
	}
	if err != nil && !unlucky {
		b.Fatalf("linetest: %v%s", err, progress(res))
	}
	return res
}

// A stopwatch runs a benchmark's timer during transfers. It counts allocations too,
// since package testing can divide them only by the payloads that were sent.
type stopwatch struct {
	b                  *testing.B
	allocations, bytes uint64
	cpu                time.Duration // 0 if it is unknown
}

func newStopwatch(b *testing.B) *stopwatch {
	b.StopTimer()
	b.ResetTimer()
	b.ReportAllocs()
	return &stopwatch{b: b}
}

func (w *stopwatch) transfer(d transport.Dialer, config speedtest.Config, n int) *speedtest.Result {
	w.b.Helper()
	var before, after runtime.MemStats
	var meter cpu.Meter
	res := transfer(w.b, d, config, n, func() {
		runtime.ReadMemStats(&before)
		w.b.StartTimer()
		meter = cpu.Start()
	})
	if used, known := meter.Used(); known {
		w.cpu += used
	}
	w.b.StopTimer()
	runtime.ReadMemStats(&after)
	w.allocations += after.Mallocs - before.Mallocs
	w.bytes += after.TotalAlloc - before.TotalAlloc
	return res
}

// report gives the figures of the transfers, which together delivered d.
func (w *stopwatch) report(d delivery) {
	if d.timed() {
		w.b.ReportMetric(float64(d.elapsed)/d.ops, "ns/op")
		w.b.ReportMetric(float64(w.allocations)/d.ops, "allocs/op")
		w.b.ReportMetric(float64(w.bytes)/d.ops, "B/op")
		w.b.ReportMetric(d.rate(), d.unit())
		if w.cpu > 0 && d.roundTrips == nil {
			w.b.ReportMetric(float64(w.cpu)/float64(d.bytes), "cpu-ns/B")
		} else if w.cpu > 0 {
			w.b.ReportMetric(float64(w.cpu)/d.ops, "cpu-ns/op")
		}
	}
	if d.roundTrips != nil {
		rtt := typical(d.roundTrips)
		w.b.ReportMetric(float64(rtt.P50), "p50-ns")
		w.b.ReportMetric(float64(rtt.P90), "p90-ns")
		w.b.ReportMetric(float64(rtt.P99), "p99-ns")
	}
	if d.lossy {
		w.b.ReportMetric(100*(1-d.ops/d.sent), "%lost")
	}
}

// A delivery is what some transfers delivered.
type delivery struct {
	// sent and ops are the payloads that left and that arrived, in the mean direction.
	sent, ops float64
	bytes     int64
	elapsed   time.Duration
	lossy     bool
	// roundTrips has those of each transfer, if it was of exchanges.
	roundTrips []*stats.Distribution
}

// add counts a transfer of n payloads.
func (d *delivery) add(res *speedtest.Result, n int) {
	d.sent, d.lossy = d.sent+float64(n), res.Settings.Mode == speedtest.UDP
	if e := res.Exchanges; e != nil {
		if d.ops, d.elapsed = d.ops+float64(e.Count), d.elapsed+e.Elapsed; e.RTT != nil {
			d.roundTrips = append(d.roundTrips, e.RTT)
		}
		return
	}
	var packets, flows int64
	var longest time.Duration
	for _, flow := range res.Flows {
		d.bytes += flow.Receiver.Bytes
		packets += flow.Receiver.Packets
		longest = max(longest, flow.Elapsed)
		flows++
	}
	d.ops += float64(packets) / float64(flows)
	d.elapsed += longest
}

func (d *delivery) timed() bool { return d.ops > 0 && d.elapsed > 0 }

func (d *delivery) rate() float64 {
	if d.roundTrips != nil {
		return d.ops / d.elapsed.Seconds()
	}
	return float64(d.bytes) / 1e6 / d.elapsed.Seconds()
}

// unit is that of the rate.
func (d *delivery) unit() string {
	if d.roundTrips != nil {
		return "exchanges/s"
	}
	return "MB/s"
}

// typical returns the median of each percentile.
func typical(all []*stats.Distribution) stats.Distribution {
	median := func(of func(*stats.Distribution) time.Duration) time.Duration {
		sorted := slices.SortedFunc(slices.Values(all), func(a, b *stats.Distribution) int { return cmp.Compare(of(a), of(b)) })
		return of(sorted[len(sorted)/2])
	}
	return stats.Distribution{
		P50: median(func(d *stats.Distribution) time.Duration { return d.P50 }),
		P90: median(func(d *stats.Distribution) time.Duration { return d.P90 }),
		P99: median(func(d *stats.Distribution) time.Duration { return d.P99 }),
	}
}
