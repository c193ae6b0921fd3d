package linetest

import (
	"cmp"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// maxRounds spread a change in the machine's speed over both sides.
	maxRounds = 16
	// roundPayloads is the least for each stream of a round. It is well above the
	// allocations that the test itself makes for a stream.
	roundPayloads = 1000
)

// Overhead is [Benchmark] of tunnelled, beside the same traffic over direct. It
// also reports direct-MB/s or direct-exchanges/s, and x-direct, the tunnel's rate as a
// share of that. From six rounds up, x-direct-low and x-direct-high are its 95% confidence
// interval. If that includes 1, the benchmark could not tell the two apart.
//
// added-ns is how much longer the median round trip is through the tunnel. It is that of
// the exchanges, or for bulk data that of small probes on an idle line. A plain server
// answers none, and then it is left out.
//
// The two take turns, in up to 16 rounds on new lines, and a coin toss decides which goes
// first in each. Both move each payload by an ordinary Write,
// with [speedtest.Config.NoFastPaths], so direct-MB/s is below
// what Benchmark gives a bare socket. If either has datagram lines, both run in UDP
// mode, and the default payload is one that fits both.
func Overhead(b *testing.B, direct, tunnelled transport.Dialer, config speedtest.Config) {
	b.Helper()
	watch := newStopwatch(b)
	config, paths := makeAlike(b, unlimited(config), direct, tunnelled)
	direct, tunnelled = paths.Before, paths.After

	var without, with delivery
	var rates, roundTrips []versus.Pair
	rounds, toss := min(max(b.N/roundPayloads/max(config.Streams, 1), 1), maxRounds), versus.Coin(uint64(b.N))
	for round := range rounds {
		n := (b.N + round) / rounds
		var before, after *speedtest.Result
		if toss() {
			after, before = watch.transfer(tunnelled, config, n), transfer(b, direct, config, n, func() {})
		} else {
			before, after = transfer(b, direct, config, n, func() {}), watch.transfer(tunnelled, config, n)
		}
		without.add(before, n)
		with.add(after, n)
		if rate := (versus.Pair{Before: rateOf(before, n), After: rateOf(after, n)}); rate.Before > 0 && rate.After > 0 {
			rates = append(rates, rate)
		}
		if before.Exchanges != nil {
			roundTrips = appendMedians(roundTrips, before.Exchanges.RTT, after.Exchanges.RTT)
		}
	}
	if config.Workload == speedtest.Bulk && !config.Plain {
		roundTrips = appendMedians(nil, idleRoundTrips(b, direct, config), idleRoundTrips(b, tunnelled, config))
	}

	watch.report(with)
	if without.timed() && with.timed() {
		b.ReportMetric(without.rate(), "direct-"+without.unit())
		reportShare(b, with.rate()/without.rate(), rates)
	}
	if roundTrips != nil {
		b.ReportMetric(versus.Difference(roundTrips, 1).Estimate, "added-ns")
	}
}

// rateOf returns that of one transfer of n payloads, or 0 if it has none.
func rateOf(res *speedtest.Result, n int) float64 {
	var d delivery
	if d.add(res, n); !d.timed() {
		return 0
	}
	return d.rate()
}

func appendMedians(pairs []versus.Pair, before, after *stats.Distribution) []versus.Pair {
	if before == nil || after == nil {
		return pairs
	}
	return append(pairs, versus.Pair{Before: float64(before.P50), After: float64(after.P50)})
}

// reportShare reports x-direct, and its interval if the rounds give one. The share is that
// of the totals, which one slow round can move outside the interval. That is then widened.
func reportShare(b *testing.B, share float64, rates []versus.Pair) {
	b.ReportMetric(share, "x-direct")
	if rates == nil {
		return
	}
	if change := versus.Relative(rates, 1); change.Bounded() {
		b.ReportMetric(min(1+change.Low, share), "x-direct-low")
		b.ReportMetric(max(1+change.High, share), "x-direct-high")
	}
}

// idleRoundTrips probes a path briefly, and returns nil if that fails.
func idleRoundTrips(b *testing.B, d transport.Dialer, config speedtest.Config) *stats.Distribution {
	b.Helper()
	probes, err := speedtest.Ping(b.Context(), speedtest.PingConfig{
		Interval: 500 * time.Microsecond, Duration: 50 * time.Millisecond,
		DSCP: config.DSCP, Key: config.Key, ConnectTimeout: cmp.Or(config.ConnectTimeout, defaultPatience), NoFastPaths: true,
	}, d)
	if err != nil {
		b.Logf("linetest: added-ns is left out: %v", err)
		return nil
	}
	return probes.RTT
}

// makeAlike completes config to suit both dialers, and returns them as the test must see them.
func makeAlike(b *testing.B, config speedtest.Config, direct, tunnelled transport.Dialer) (speedtest.Config, versus.Paths) {
	b.Helper()
	for _, d := range []transport.Dialer{direct, tunnelled} {
		if _, err := speedtest.NewClient(config, d); err != nil {
			b.Fatalf("linetest: %v", err)
		}
	}
	paths, err := versus.Alike(b.Context(), cmp.Or(config.ConnectTimeout, defaultPatience), direct, tunnelled)
	if err != nil {
		b.Fatalf("linetest: %v", err)
	}
	if paths.Payload > 0 {
		config.Mode = cmp.Or(config.Mode, speedtest.UDP)
	}
	config.PayloadSize, config.NoFastPaths = payloadOf(&config, cmp.Or(paths.Payload, streamPayload)), true
	return config, paths
}
