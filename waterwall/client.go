package waterwall

import (
	"errors"
	"math"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
)

// A client is a SpeedTestClient.
type client struct {
	config    speedtest.Config
	rateKey   string // the rate setting that was given
	shrink    bool   // the UDP payload is the default, which gives way to the path
	terminate bool
}

func newClient(s *Settings) Node {
	c := &client{terminate: get(s, "terminate-on-complete", true)}
	c.config = speedtest.Config{
		Mode: choose(s, "mode", "tcp", map[string]speedtest.Mode{"tcp": speedtest.TCP, "udp": speedtest.UDP}),
		Direction: choose(s, "direction", "upload", map[string]speedtest.Direction{
			"upload": speedtest.Upload, "send": speedtest.Upload,
			"download": speedtest.Download, "receive": speedtest.Download,
			"bidirectional": speedtest.Bidirectional, "both": speedtest.Bidirectional,
		}),
		Duration:      milliseconds(s, "duration-ms", 10_000, 1),
		Warmup:        milliseconds(s, "warmup-ms", 0, 0),
		Interval:      reportInterval(s),
		StartDelay:    milliseconds(s, "start-delay-ms", 50, 0),
		Timeout:       milliseconds(s, "timeout-ms", 0, 1),
		Streams:       s.Int("connection-count", 1, 1, speedtest.MaxStreams),
		Verify:        get(s, "verify-payload", false),
		ServerSummary: get(s, "json-summary", false),
	}
	if c.config.Mode == speedtest.UDP {
		c.config.PayloadSize = s.Int("payload-size", defaultUDPPayload, 1, frame.MaxUDPPayload)
		c.shrink = s.raw("payload-size") == nil
		c.readRate(s, 10*speedtest.MbitPerSecond)
	} else {
		c.config.PayloadSize = s.Int("payload-size", 128<<10, 1, 16<<20)
		c.readRate(s, speedtest.Unlimited)
	}
	c.checkTimeout(s)
	return c
}

func milliseconds(s *Settings, key string, fallback, low int) time.Duration {
	return time.Duration(s.Int(key, fallback, low, math.MaxInt32)) * time.Millisecond
}

func reportInterval(s *Settings) time.Duration { return milliseconds(s, "report-interval-ms", 1000, 1) }

func (c *client) readRate(s *Settings, fallback speedtest.Rate) {
	const megabitsKey = "target-megabits-per-sec"
	c.rateKey = s.oneOf("target-bits-per-sec", "udp-target-bits-per-sec", megabitsKey)
	c.config.Rate = fallback
	var bits float64
	if !s.Get(c.rateKey, &bits) {
		return
	}
	if c.rateKey == megabitsKey {
		bits *= 1e6
	}
	switch {
	case bits == 0:
		c.config.Rate = speedtest.Unlimited
	case bits < 1 || bits >= 1<<64:
		s.Rejectf(c.rateKey, "%g bit/s is neither 0, for no limit, nor from 1 to below 2^64", bits)
	default:
		c.config.Rate = speedtest.Rate(math.Round(bits))
	}
}

func (c *client) checkTimeout(s *Settings) {
	const defaultGrace = 30_000
	sending, timeout := (c.config.Warmup + c.config.Duration).Milliseconds(), c.config.Timeout.Milliseconds()
	switch {
	case timeout == 0 && sending+defaultGrace > math.MaxInt32:
		s.Rejectf("timeout-ms", "the default, warmup-ms + duration-ms + %d, is over %d: set it, or shorten the test", defaultGrace, math.MaxInt32)
	case timeout != 0 && timeout <= sending:
		s.Rejectf("timeout-ms", "%d must be greater than warmup-ms + duration-ms, which is %d", timeout, sending)
	}
}

// configFor returns the client's config within the limit that a path declares.
func (c *client) configFor(path Connector) speedtest.Config {
	config := c.config
	if c.shrink {
		config.PayloadSize = defaultPayload(path)
	}
	return config
}

// check finds what would keep the client from running over its path.
func (c *client) check(name string, path Connector, m *mistakes) {
	config := c.configFor(path)
	switch room := path.MaxDatagramSize - frame.HeaderSize; {
	case path.MaxDatagramSize == 0:
	case config.Mode == speedtest.TCP:
		m.addf(name, "mode", `"tcp", the default, needs a stream, but this chain carries datagrams: set "udp"`)
	case config.PayloadSize > room:
		m.addf(name, "payload-size", "%d is over the %d that fit in one datagram of this chain", config.PayloadSize, max(room, 0))
	}
	if _, err := speedtest.NewClient(config, path.Dialer); err != nil {
		m.addf(name, c.keyOf(err), "%w", err)
	}
}

// keyOf returns the setting that a [speedtest.ConfigError] is about, if any.
func (c *client) keyOf(err error) string {
	bad, ok := errors.AsType[*speedtest.ConfigError](err)
	if !ok {
		return ""
	}
	return map[string]string{
		"Mode": "mode", "Duration": "duration-ms", "Warmup": "warmup-ms", "Interval": "report-interval-ms",
		"Timeout": "timeout-ms", "Streams": "connection-count", "PayloadSize": "payload-size", "Rate": c.rateKey,
	}[bad.Field]
}
