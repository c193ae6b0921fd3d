package exporter

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// exposed returns what a scrape of some collectors gets. Beyond the first, each has a label.
func exposed(collectors ...prometheus.Collector) string {
	registry, reply := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(collectors[0])
	for _, other := range collectors[1:] {
		prometheus.WrapRegistererWith(prometheus.Labels{"path": "other"}, registry).MustRegister(other)
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	return reply.Body.String()
}

// startCheck runs a check each minute. Each of its tests waits to be handed a dialer.
func startCheck(t *testing.T) (_ *Check, next chan<- transport.Dialer, stop func()) {
	dialers := make(chan transport.Dialer)
	check := must(NewCheck(CheckOptions{Target: "a", Module: &Module{Config: fourSeconds, Dialer: func(context.Context, string) (transport.Dialer, error) {
		return <-dialers, nil
	}}}))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		check.Run(ctx)
	}()
	return check, dialers, func() {
		cancel()
		close(dialers)
		<-done
	}
}

func wantNoFigures(t *testing.T, when, body string) {
	t.Helper()
	if strings.Contains(body, "bytes") || strings.Contains(body, "probe_success 1") {
		t.Errorf("%s:\n%s", when, body)
	}
}

func TestACheckShowsOnlyFreshFigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := must(newBench(t, fourSeconds, "a").modules["default"].Dialer(t.Context(), "a"))
		check, next, stop := startCheck(t)
		test := func(d transport.Dialer) string {
			next <- d
			time.Sleep(5 * time.Second)
			return exposed(check)
		}
		const received = `speedtest_received_bytes{direction="upload"} 40000`
		wantNoFigures(t, "before the first test", exposed(check))
		wantSamples(t, test(good), received, "probe_success 1")

		body := test(transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, speedtest.ErrRefused }))
		wantSamples(t, body, "probe_success 0", `speedtest_failure{reason="refused"} 1`, `speedtest_checks_total{outcome="refused"} 1`)
		wantNoFigures(t, "after a failure", body)

		wantSamples(t, test(good), received)
		time.Sleep(2 * time.Minute)
		wantSamples(t, exposed(check), received)
		time.Sleep(time.Minute)
		wantNoFigures(t, "while the next test is stuck", exposed(check))
		wantSamples(t, test(good), `speedtest_checks_total{outcome="timeout"} 1`)
		stop()
	})
}

func TestStoppingACheckIsPromptAndNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := must(newBench(t, fourSeconds, "a").modules["default"].Dialer(t.Context(), "a"))
		check, next, stop := startCheck(t)
		next <- good
		next <- good
		time.Sleep(time.Second)
		stopping := time.Now()
		if stop(); time.Since(stopping) > time.Second {
			t.Errorf("it took %v to stop", time.Since(stopping))
		}
		body := exposed(check)
		wantSamples(t, body, `speedtest_checks_total{outcome="success"} 1`, `speedtest_checks_total{outcome="canceled"} 0`)
		wantNoFigures(t, "once stopped", body)
	})
}

func TestChecksThatStartTogetherDoNotTestInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var firsts, periods []time.Duration
		for range 60 {
			began := time.Now()
			_, next, stop := startCheck(t)
			next <- nil
			first := time.Since(began)
			next <- nil
			firsts, periods = append(firsts, first), append(periods, time.Since(began)-first)
			stop()
		}
		// Sixty draws all miss a third of their range once in 10^10 runs.
		if least, most := slices.Min(firsts).Seconds(), slices.Max(firsts).Seconds(); least > 20 || most < 40 || most > 60 {
			t.Errorf("the first tests began after %v to %v s", least, most)
		}
		if least, most := slices.Min(periods).Seconds(), slices.Max(periods).Seconds(); least < 45 || least > 55 || most < 65 || most > 75 {
			t.Errorf("the periods were from %v to %v s", least, most)
		}
	})
}

func TestBadChecks(t *testing.T) {
	for field, options := range map[string]CheckOptions{
		"Target": {}, "Every": {Target: "a", Every: 2 * time.Second}, "Duration": {Target: "a", Module: &Module{Ping: &speedtest.PingConfig{}}},
	} {
		_, err := NewCheck(options)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != field {
			t.Errorf("%s: %v", field, err)
		}
	}
}

func TestResultCollector(t *testing.T) {
	of := func(res *speedtest.Result) prometheus.Collector {
		return ResultCollector(func() *speedtest.Result { return res })
	}
	if body := exposed(of(nil)); body != "" {
		t.Errorf("with no result:\n%s", body)
	}
	flow := &speedtest.Flow{Rate: 8 * stats.KbitPerSecond, Timing: speedtest.TimedByArrivals}
	good, failed := &speedtest.Result{Success: true, Start: time.Unix(90, 0), Download: flow}, &speedtest.Result{Download: flow}
	wantNoFigures(t, "a failed result", exposed(of(failed)))
	wantSamples(t, exposed(of(good), of(failed)),
		"probe_success 1", `probe_success{path="other"} 0`, "speedtest_start_time_seconds 90", `speedtest_bytes_per_second{direction="download"} 1000`)

	good.Findings = []speedtest.Finding{{Code: "\xff"}}
	if body := exposed(of(good)); !strings.Contains(body, "not valid") {
		t.Errorf("a label that is not text:\n%s", body)
	}
}
