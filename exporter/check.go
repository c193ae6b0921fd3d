package exporter

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/measure"
)

// staleAfter is the number of periods for which a check's figures are shown. The next test
// ends within two and a quarter, unless a dialer or a callback of the caller's is stuck.
const staleAfter = 3

// CheckOptions configure a [Check].
type CheckOptions struct {
	// Target is the server, as HOST or HOST:PORT.
	Target string
	// Module is the test. If it is nil, the check is a light one: a ping of 100
	// probes in two seconds.
	Module *Module
	// Every is the mean time from one test to the next, and a test that takes
	// longer fails. It defaults to a minute.
	Every time.Duration
	// Logger is told why each failed test failed. It may be nil.
	Logger *slog.Logger
}

// A Check tests one path in the background. It is a [prometheus.Collector] of its latest
// test, with the metrics of a [Prober], and of the number of tests by outcome. A scrape
// never waits for a test.
//
// A test that fails takes away the figures of the one before. There are none before the
// first test has ended, or once [Check.Run] has returned.
//
// To register several, give each a label with [prometheus.WrapRegistererWith]. They do
// not take turns.
type Check struct {
	target   string
	module   Module
	every    time.Duration
	logger   *slog.Logger
	outcomes *prometheus.CounterVec
	latest   atomic.Pointer[checked]
}

// checked is what came of one test.
type checked struct {
	began time.Time
	took  time.Duration
	got   figures
	err   error
}

// NewCheck checks the options, and sends nothing. Its errors match [*speedtest.ConfigError].
func NewCheck(o CheckOptions) (*Check, error) {
	c := &Check{
		module:   *cmp.Or(o.Module, &Module{Ping: &speedtest.PingConfig{Interval: 20 * time.Millisecond, Duration: 2 * time.Second}}),
		every:    cmp.Or(o.Every, time.Minute),
		logger:   cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		outcomes: newOutcomeCounter("speedtest_checks_total", "Tests of a background check, by outcome: success or the reason for failure."),
	}
	var err error
	if c.target, err = parseTarget(o.Target, c.module.usualPort()); err != nil {
		return nil, &speedtest.ConfigError{Field: "Target", Problem: err.Error()}
	}
	if err := c.module.Validate(); err != nil {
		return nil, err
	}
	if least := c.module.length() + setUpTime; c.every < least {
		return nil, &speedtest.ConfigError{Field: "Every", Problem: fmt.Sprintf("%v is less than the %v that the test needs", c.every, least)}
	}
	return c, nil
}

// Run tests the path until ctx ends, and then returns as soon as it has stopped any test
// that is under way. That test does not count as a failure. Call Run from one goroutine.
//
// So that hosts which start together do not test together, the first test begins at a
// random moment within one period, and each period varies by up to a quarter.
func (c *Check) Run(ctx context.Context) {
	defer c.latest.Store(nil)
	for wait := randomUpTo(c.every); measure.Sleep(ctx, wait) == nil; {
		test := c.test(ctx)
		if ctx.Err() != nil {
			return
		}
		c.latest.Store(test)
		c.outcomes.WithLabelValues(outcome(test.err)).Inc()
		if test.err != nil {
			c.logger.Warn("check failed", "target", c.target, "error", test.err)
		}
		wait = c.every - c.every/4 + randomUpTo(c.every/2) - test.took
	}
}

func (c *Check) test(ctx context.Context) *checked {
	ctx, cancel := context.WithTimeout(ctx, c.every)
	defer cancel()
	began := time.Now()
	got, err := c.module.run(ctx, c.target)
	return &checked{began, time.Since(began), got, err}
}

// Describe implements [prometheus.Collector]. It describes nothing, since the metrics
// depend on what a test finds.
func (*Check) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c *Check) Collect(ch chan<- prometheus.Metric) {
	c.outcomes.Collect(ch)
	if test := c.latest.Load(); test != nil && time.Since(test.began)/staleAfter < c.every {
		metrics(ch).started(test.began)
		metrics(ch).probe(test.got, test.err, test.took)
	}
}
