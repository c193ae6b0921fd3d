package survey

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/transport"
)

const (
	// By default a run lasts compareRunRTTs round trips, so that slow start is the lesser
	// part of it, within these bounds.
	compareRunRTTs     = 30
	shortestCompareRun = time.Second
	longestCompareRun  = 5 * time.Second

	// The idle probes before a run are over a round trip apart, so that none waits behind
	// another. The least gap outlasts a delayed ACK, for which a proxy that uses Nagle's
	// algorithm would hold every reply.
	compareProbes   = 5
	compareLeastGap = 50 * time.Millisecond
	compareMostGap  = 500 * time.Millisecond

	// A trial transfer begins with compareTrialBytes for each stream, and grows by at
	// most compareTrialGrowth at a time. compareTrials reach any rate.
	compareTrialBytes  = 16 << 10
	compareTrialGrowth = 8
	compareTrials      = 12
)

// prepare settles the one set of settings that both paths run with.
func (c *comparer) prepare(ctx context.Context, config CompareConfig, baseline, candidate transport.Dialer) error {
	if err := config.Validate(); err != nil {
		return err
	}
	if baseline == nil || candidate == nil {
		return &speedtest.ConfigError{Field: "Dialer", Problem: "it is nil"}
	}
	c.paths = [2]*comparerPath{
		newComparerPath("baseline", baseline, &c.result.Baseline),
		newComparerPath("candidate", candidate, &c.result.Candidate),
	}
	c.run = config.oneRun()
	if err := measure.Sleep(ctx, c.run.StartDelay); err != nil {
		return err
	}
	c.run.StartDelay = 0

	rtt, plain, err := c.reach(ctx)
	if err != nil {
		return err
	}
	if config.Test.Duration == 0 && config.Test.Bytes == 0 && c.run.Timeout == 0 {
		c.run.Duration = min(max(compareRunRTTs*rtt, shortestCompareRun), longestCompareRun).Round(100 * time.Millisecond)
	}
	alike, err := versus.Alike(ctx, cmp.Or(c.run.ConnectTimeout, 10*time.Second), c.paths[0].dialer, c.paths[1].dialer)
	if err != nil {
		return err
	}
	c.paths[0].dialer, c.paths[1].dialer = alike.Before, alike.After
	fits := alike.Payload
	if fits > 0 {
		c.run.Mode = cmp.Or(c.run.Mode, speedtest.UDP)
	}
	if c.run.Workload != speedtest.Bulk {
		return nil
	}
	if fits > 0 && fits < udp.SafePayload-frame.HeaderSize {
		c.run.PayloadSize = cmp.Or(c.run.PayloadSize, fits)
	}
	if c.run.Plain = plain; plain {
		return nil
	}
	c.probes = c.idleProbes(min(max(rtt+rtt/4, compareLeastGap), compareMostGap))
	if unpaced := c.run.Rate == speedtest.Unlimited || c.run.Rate == 0; unpaced && c.run.Mode != speedtest.UDP && c.run.Bytes == 0 {
		return c.limitBytes(ctx)
	}
	return nil
}

func (c *comparer) idleProbes(gap time.Duration) *speedtest.PingConfig {
	return &speedtest.PingConfig{
		Interval: gap, Duration: compareProbes * gap,
		DSCP: c.run.DSCP, Key: c.run.Key, ConnectTimeout: c.run.ConnectTimeout, NoFastPaths: true,
	}
}

// reach probes both paths, and returns the longer round trip. If either server is a plain
// one, which answers no probes and takes no byte limit, both are spoken to as such.
func (c *comparer) reach(ctx context.Context) (rtt time.Duration, plain bool, err error) {
	if c.run.Plain {
		return 0, true, nil
	}
	for _, path := range c.paths {
		switch latency, err := speedtest.Ping(ctx, *c.idleProbes(compareLeastGap), path.dialer); {
		case latency.RTT != nil && err == nil:
			rtt = max(rtt, latency.RTT.Min)
		case errors.Is(err, speedtest.ErrPlainPeer):
			asPlain := c.run
			if asPlain.Plain, plain = true, true; asPlain.Validate() != nil {
				return 0, true, path.blame(err)
			}
		case err != nil && !errors.Is(err, speedtest.ErrNoData): // a few probes may all be lost
			return 0, false, path.blame(err)
		}
	}
	return rtt, plain, nil
}

// limitBytes ends each run at what the faster path carries in its time. Otherwise a
// proxy would take megabytes into its buffers, and a slow link would need many seconds
// to drain them after every run.
func (c *comparer) limitBytes(ctx context.Context) error {
	var rates [2]speedtest.Rate
	for i, path := range c.paths {
		var err error
		if rates[i], err = c.roughRate(ctx, path); err != nil {
			return path.blame(err)
		}
	}
	c.run.Bytes = max(c.bytesInARun(max(rates[0], rates[1])), 1)
	c.run.PayloadSize = c.payloadFor(c.bytesInARun(min(rates[0], rates[1])))
	return nil
}

// roughRate makes ever larger transfers until one takes half of a run's time. It returns
// the rate of the faster direction.
func (c *comparer) roughRate(ctx context.Context, path *comparerPath) (rate speedtest.Rate, err error) {
	trial := c.run
	trial.Warmup, trial.OnStart, trial.OnInterval = 0, nil, nil
	trial.Latency, trial.IdleTime, trial.ProbeInterval = false, 0, 0
	trial.Bytes = compareTrialBytes * int64(max(trial.Streams, 1))
	for range compareTrials {
		trial.PayloadSize = c.payloadFor(trial.Bytes)
		res, err := path.runTest(ctx, trial)
		if err != nil {
			return 0, err
		}
		rate = 0
		for _, flow := range res.Flows {
			rate = max(rate, flow.Rate)
		}
		next := cmp.Or(c.bytesInARun(rate), compareTrialGrowth*trial.Bytes) // too quick to time
		if next <= 2*trial.Bytes {
			break
		}
		trial.Bytes = min(next, compareTrialGrowth*trial.Bytes)
	}
	return rate, nil
}

func (c *comparer) bytesInARun(rate speedtest.Rate) int64 {
	return int64(float64(rate) / 8 * c.run.Duration.Seconds())
}

// payloadFor cuts a run into enough frames to time it well, unless the caller chose a size.
func (c *comparer) payloadFor(bytes int64) int {
	const framesAStream, least, most = 32, 1 << 10, 128 << 10
	return cmp.Or(c.run.PayloadSize, int(min(max(bytes/framesAStream/int64(max(c.run.Streams, 1)), least), most)))
}

// withLargeBuffers gives a bare UDP socket the buffers that a test would, were its type not
// hidden. A SOCKS5 line has them too.
func withLargeBuffers(conn transport.Line) transport.Line {
	if socket, ok := conn.(*net.UDPConn); ok && !sock.BuffersSet(socket) {
		sock.GrowBuffers(socket, line.UDPSocketBuffer)
	}
	return conn
}
