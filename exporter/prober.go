// Package exporter gives Prometheus the figures of speed tests and pings.
//
//   - A [Prober] runs a test each time that it is scraped, so Prometheus does the
//     scheduling, discovery and storage.
//   - A [Check] tests one path in the background of a service.
//   - [ResultCollector] exposes a result that was got in any other way.
//   - [ServerCollector] exposes a server's own counters.
package exporter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/measure"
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
	// maxPings bounds the pings that run at once. Each holds a socket.
	maxPings = 128
)

// Options configure a [Prober].
type Options struct {
	// Allow lists the only targets that may be dialled. An entry is a host or a
	// CIDR network, and perhaps ":PORT". Without one, it admits each module to the
	// usual port of its protocol: 9000, 5201 for iperf3, or 2112 for IRTT. A network
	// admits IP addresses only, since a name can come to mean anything.
	Allow []string
	// Modules are the tests that can be asked for. A request that names none
	// gets the one called "default".
	Modules map[string]Module
	// Logger is told why each failed test failed. It may be nil.
	Logger *slog.Logger
}

// A Prober is an [http.Handler] that follows Prometheus's multi-target
// convention: a request for ?target=HOST&module=NAME runs a test and gets its
// figures. Tests that send load never overlap, since they would share the host's
// link, and pings do not wait for them. Each reply comes within the scrape's timeout.
//
// Prometheus scrapes a target at the same moment in every interval, so two hosts'
// tests that meet once would meet every time. With &spread=true, a test starts at a
// random moment in the first half of the timeout, and a busy server is tried again.
//
// It is also a [prometheus.Collector] of the number of tests by outcome.
type Prober struct {
	modules  map[string]offer
	logger   *slog.Logger
	outcomes *prometheus.CounterVec
}

// An offer is a module, with the targets that it may test and the turns that it waits for.
type offer struct {
	Module
	allowed allowList
	turns   turns
}

// NewProber checks the options. Its errors match [*speedtest.ConfigError].
func NewProber(o Options) (*Prober, error) {
	if len(o.Modules) == 0 {
		return nil, &speedtest.ConfigError{Field: "Modules", Problem: "there are none"}
	}
	p := &Prober{
		modules:  map[string]offer{},
		logger:   cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		outcomes: newOutcomeCounter("speedtest_exporter_probes_total", "Probes answered, by outcome: success or the reason for failure."),
	}
	loads, pings := make(turns, 1), make(turns, maxPings)
	for name, module := range o.Modules {
		allowed, err := parseAllowList(o.Allow, module.usualPort())
		if err != nil {
			return nil, &speedtest.ConfigError{Field: "Allow", Problem: err.Error()}
		}
		if err := module.Validate(); err != nil {
			return nil, fmt.Errorf("module %q: %w", name, err)
		}
		p.modules[name] = offer{module, allowed, loads}
		if module.isPing() {
			p.modules[name] = offer{module, allowed, pings}
		}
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
	target, allowed, err := module.allowed.check(query.Get("target"))
	if err != nil {
		http.Error(w, "target: "+err.Error(), http.StatusBadRequest)
		return
	}
	if !allowed {
		http.Error(w, fmt.Sprintf("target %q is not among those allowed", target), http.StatusForbidden)
		return
	}
	spread, err := strconv.ParseBool(cmp.Or(query.Get("spread"), "false"))
	if err != nil {
		http.Error(w, fmt.Sprintf("spread: %q is not true or false", query.Get("spread")), http.StatusBadRequest)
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
	test := module.runInTurn
	if spread {
		test = module.runSpread
	}
	got, err := test(ctx, target)
	if err != nil {
		p.logger.Warn("probe failed", "target", target, "module", name, "error", err)
	}
	p.outcomes.WithLabelValues(outcome(err)).Inc()
	registry := prometheus.NewRegistry()
	registry.MustRegister(unchecked(func(m metrics) { m.probe(got, err, time.Since(began)) }))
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

// runInTurn never shortens a test to fit.
func (o offer) runInTurn(ctx context.Context, target string) (figures, error) {
	if err := o.turns.take(ctx, o.length()); err != nil {
		return nil, err
	}
	defer o.turns.release()
	return o.run(ctx, target)
}

// runSpread starts at a random moment, and again while the server is busy and there is
// time. It holds no turn in between.
func (o offer) runSpread(ctx context.Context, target string) (figures, error) {
	wait := randomUpTo((spare(ctx, o.length()) - setUpTime) / 2)
	for measure.Sleep(ctx, wait) == nil {
		got, err := o.runInTurn(ctx, target)
		wait = setUpTime/2 + randomUpTo(o.length()) // a test in the way is probably as long as this one
		if !errors.Is(err, speedtest.ErrBusy) || wait > spare(ctx, o.length())-setUpTime {
			return got, err
		}
	}
	return nil, ctx.Err()
}
