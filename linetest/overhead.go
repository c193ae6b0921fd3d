package linetest

import (
	"cmp"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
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
// share of that.
//
// added-ns is how much longer the median round trip is through the tunnel. It is that of
// the exchanges, or for bulk data that of small probes on an idle line. A plain server
// answers none, and then it is left out.
//
// The two take turns, in up to 16 rounds on new lines. Both move each payload by
// an ordinary Write, with [speedtest.Config.NoFastPaths], so direct-MB/s is below
// what Benchmark gives a bare socket. If either has datagram lines, both run in UDP
// mode, and the default payload is one that fits both.
func Overhead(b *testing.B, direct, tunnelled transport.Dialer, config speedtest.Config) {
	b.Helper()
	watch := newStopwatch(b)
	config = commonConfig(b, unlimited(config), direct, tunnelled)
	direct, tunnelled = wrapLines(direct, opaque), wrapLines(tunnelled, opaque)

	var without, with delivery
	rounds := min(max(b.N/roundPayloads/max(config.Streams, 1), 1), maxRounds)
	for round := range rounds {
		n := (b.N + round) / rounds
		// Each side goes first in every other round.
		for turn := range 2 {
			if turn == round%2 {
				without.add(transfer(b, direct, config, n, func() {}), n)
			} else {
				with.add(watch.transfer(tunnelled, config, n), n)
			}
		}
	}
	watch.report(with)
	if without.timed() && with.timed() {
		b.ReportMetric(without.rate(), "direct-"+without.unit())
		b.ReportMetric(with.rate()/without.rate(), "x-direct")
	}
	before, after := without.roundTrips, with.roundTrips
	if config.Workload == speedtest.Bulk && !config.Plain {
		before, after = idleRoundTrips(b, direct, config), idleRoundTrips(b, tunnelled, config)
	}
	if before != nil && after != nil {
		b.ReportMetric(float64(typical(after).P50-typical(before).P50), "added-ns")
	}
}

// idleRoundTrips probes a path briefly, and returns nil if that fails.
func idleRoundTrips(b *testing.B, d transport.Dialer, config speedtest.Config) []*stats.Distribution {
	b.Helper()
	probes, err := speedtest.Ping(b.Context(), speedtest.PingConfig{
		Interval: 500 * time.Microsecond, Duration: 50 * time.Millisecond,
		DSCP: config.DSCP, Key: config.Key, ConnectTimeout: cmp.Or(config.ConnectTimeout, defaultPatience), NoFastPaths: true,
	}, d)
	if err != nil {
		b.Logf("linetest: added-ns is left out: %v", err)
		return nil
	}
	return []*stats.Distribution{probes.RTT}
}

// commonConfig completes config to suit all the dialers. It opens a line of each,
// to learn its kind.
func commonConfig(b *testing.B, config speedtest.Config, dialers ...transport.Dialer) speedtest.Config {
	b.Helper()
	payload := streamPayload
	for _, d := range dialers {
		primed, err := prime(b.Context(), d, config, defaultPatience)
		if err != nil {
			b.Fatalf("linetest: %v", err)
		}
		if fits := datagramPayload(primed.first.Line); fits > 0 {
			config.Mode, payload = cmp.Or(config.Mode, speedtest.UDP), min(payload, fits)
		}
		primed.discard()
	}
	config.PayloadSize, config.NoFastPaths = payloadOf(&config, payload), true
	return config
}

// opaque hides a kernel datagram socket's type, as a tunnel does. Even without fast
// paths, a bare one would be given larger buffers and other system calls.
func opaque(line transport.Line) transport.Line {
	if _, declared := line.(transport.DatagramLine); !declared && lineconn.IsDatagram(line) {
		return transport.AsDatagrams(line, udp.MaxPayload)
	}
	return line
}
