// Package exporter gives Prometheus speed tests on demand, and a server's own
// counters. Prometheus does the scheduling, discovery and storage.
package exporter

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

const (
	timeoutHeader = "X-Prometheus-Scrape-Timeout-Seconds"
	// replyMargin is the part of a scrape's timeout that is kept for the reply.
	replyMargin = 500 * time.Millisecond
	// setUpTime is what a test that had to wait must have left beyond its length,
	// to connect and to drain. With less, its target would be blamed for the wait.
	setUpTime = time.Second
	// writeTime is how long after its timeout a scraper has to take the reply.
	writeTime = 10 * time.Second
	// spareTime is what a request without a timeout gets beyond its test's length.
	spareTime = 2 * time.Minute
)

// Options configure a [Prober].
type Options struct {
	// Allow lists the only targets that may be dialled. An entry is a host or a
	// CIDR network, followed by ":PORT" unless the port is 9000. A network
	// admits IP addresses only, since a name can come to mean anything.
	Allow []string
	// Modules are the tests that can be asked for. A request that names none
	// gets the one called "default".
	Modules map[string]Module
	// Logger is told why each failed test failed. It may be nil.
	Logger *slog.Logger
}

// A Module is a kind of test.
type Module struct {
	Config speedtest.Config
	// Dialer returns the dialer of an allowed "host:port", for use until ctx
	// ends. If it is nil, the test runs over TCP or UDP, as Config.Mode says.
	Dialer func(ctx context.Context, target string) (transport.Dialer, error)
}

// A Prober is an [http.Handler] that follows Prometheus's multi-target
// convention: a request for ?target=HOST&module=NAME runs a test and gets its
// figures. Tests never overlap, since they would share the host's link, and
// each reply comes within the scrape's timeout.
//
// It is also a [prometheus.Collector] of the number of tests by outcome.
type Prober struct {
	allowed  allowList
	modules  map[string]Module
	logger   *slog.Logger
	turn     chan struct{} // holds a token while a test runs
	outcomes *prometheus.CounterVec
}

// NewProber checks the options. Its errors match [*speedtest.ConfigError].
func NewProber(o Options) (*Prober, error) {
	allowed, err := parseAllowList(o.Allow)
	if err != nil {
		return nil, &speedtest.ConfigError{Field: "Allow", Problem: err.Error()}
	}
	if len(o.Modules) == 0 {
		return nil, &speedtest.ConfigError{Field: "Modules", Problem: "there are none"}
	}
	for name, module := range o.Modules {
		if _, err := speedtest.NewClient(module.Config, transport.TCP("")); err != nil {
			return nil, fmt.Errorf("module %q: %w", name, err)
		}
	}
	p := &Prober{
		allowed: allowed,
		modules: maps.Clone(o.Modules),
		logger:  cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		turn:    make(chan struct{}, 1),
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "speedtest_exporter_probes_total", Help: "Probes answered, by outcome: success or the reason for failure.",
		}, []string{"outcome"}),
	}
	// PromQL's increase would miss the first failure of a series that began at 1.
	for _, kind := range outcomeKinds() {
		p.outcomes.WithLabelValues(kind.name)
	}
	return p, nil
}

// Describe implements [prometheus.Collector].
func (p *Prober) Describe(ch chan<- *prometheus.Desc) { p.outcomes.Describe(ch) }

// Collect implements [prometheus.Collector].
func (p *Prober) Collect(ch chan<- prometheus.Metric) { p.outcomes.Collect(ch) }

// ServeHTTP answers 400 or 403 to a request that it will not try, and otherwise
// 200, whether or not the test succeeds.
func (p *Prober) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	query := r.URL.Query()
	name := cmp.Or(query.Get("module"), "default")
	module, ok := p.modules[name]
	if !ok {
		http.Error(w, fmt.Sprintf("there is no module %q", name), http.StatusBadRequest)
		return
	}
	target, allowed, err := p.allowed.check(query.Get("target"))
	if err != nil {
		http.Error(w, "target: "+err.Error(), http.StatusBadRequest)
		return
	}
	if !allowed {
		http.Error(w, fmt.Sprintf("target %q is not among those allowed", target), http.StatusForbidden)
		return
	}
	timeout, err := timeAllowed(r, module.length())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	// A test may outlast the server's WriteTimeout.
	_ = http.NewResponseController(w).SetWriteDeadline(began.Add(timeout + writeTime))
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	res, err := p.probe(ctx, module, target)
	if err != nil {
		p.logger.Warn("probe failed", "target", target, "module", name, "error", err)
	}
	p.outcomes.WithLabelValues(outcome(err)).Inc()
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		metrics(ch).probe(res, err, time.Since(began))
	}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// timeAllowed is how long a request may spend on waiting and testing.
func timeAllowed(r *http.Request, testLength time.Duration) (time.Duration, error) {
	header := r.Header.Get(timeoutHeader)
	if header == "" {
		return testLength + spareTime, nil
	}
	seconds, err := strconv.ParseFloat(header, 64)
	if err != nil || !(seconds > 0 && seconds < 1e9) {
		return 0, fmt.Errorf("%s: %q is not a number of seconds", timeoutHeader, header)
	}
	timeout := time.Duration(seconds * float64(time.Second))
	return timeout - min(replyMargin, timeout/4), nil
}

// takeTurn waits for as long as a test of this length could still finish by
// ctx's deadline.
func (p *Prober) takeTurn(ctx context.Context, length time.Duration) error {
	deadline, _ := ctx.Deadline()
	spare := time.Until(deadline) - length
	if ctx.Err() != nil || spare <= 0 {
		return cmp.Or(ctx.Err(), errTooLong)
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-time.After(spare - setUpTime):
		return errNoTurn
	case <-ctx.Done():
		return ctx.Err()
	}
}

// probe runs a test in its turn. A test is never shortened to fit.
func (p *Prober) probe(ctx context.Context, module Module, target string) (*speedtest.Result, error) {
	if err := p.takeTurn(ctx, module.length()); err != nil {
		return nil, err
	}
	defer func() { <-p.turn }()

	// Once made, the dialer outlives ctx, so that a cancelled client can tell the
	// server. Until then it is bound by ctx, or it could hold the turn for ever.
	dialing, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	detach := context.AfterFunc(ctx, release)
	dialer, err := module.dialer(dialing, target)
	if !detach() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	client, err := speedtest.NewClient(module.Config, dialer)
	if err != nil {
		return nil, err
	}
	return client.Run(ctx)
}

func (m Module) dialer(ctx context.Context, target string) (transport.Dialer, error) {
	switch {
	case m.Dialer != nil:
		return m.Dialer(ctx, target)
	case m.Config.Mode == speedtest.UDP:
		return transport.UDP(target), nil
	}
	return transport.TCP(target), nil
}

// length is the least time that the test takes. A byte limit may end it at once.
// The two times here are the client's, and a test holds them to it.
func (m Module) length() time.Duration {
	length := m.Config.StartDelay + m.Config.Warmup
	if m.Config.Latency {
		length += time.Second // of probing the idle path
	}
	if m.Config.Bytes == 0 {
		length += cmp.Or(m.Config.Duration, speedtest.DefaultDuration)
	}
	return length
}
