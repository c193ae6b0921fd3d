package exporter

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A bench is a prober whose targets are all one server, at the end of a pipe.
type bench struct {
	*Prober
	server speedtest.Server

	mu      sync.Mutex
	dialled []string
	times   []time.Time
}

func newBench(t *testing.T, cfg speedtest.Config, allow ...string) *bench {
	b := new(bench)
	t.Cleanup(func() { b.server.Close() })
	dialer := func(_ context.Context, target string) (transport.Dialer, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.dialled, b.times = append(b.dialled, target), append(b.times, time.Now())
		return transport.DialerFunc(func(context.Context) (transport.Line, error) {
			near, far := net.Pipe()
			if strings.HasPrefix(target, "datagrams") {
				go b.server.ServeLine(t.Context(), transport.AsDatagrams(far, 1200)) //nolint:errcheck // the client reports failure
				return transport.AsDatagrams(near, 1200), nil
			}
			go b.server.ServeLine(t.Context(), far) //nolint:errcheck // the client reports failure
			return near, nil
		}), nil
	}
	var err error
	if b.Prober, err = NewProber(Options{Allow: allow, Modules: map[string]Module{"default": {Config: cfg, Dialer: dialer}}}); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *bench) scrape(query, timeout string) (status int, body string) {
	req := httptest.NewRequest(http.MethodGet, "/probe?"+query, nil)
	req.Header.Set(timeoutHeader, timeout)
	reply := httptest.NewRecorder()
	b.ServeHTTP(reply, req)
	return reply.Code, reply.Body.String()
}

var fourSeconds = speedtest.Config{Duration: 4 * time.Second, Rate: 80 * speedtest.KbitPerSecond, PayloadSize: 1000}

func TestAProbeOutlastsTheServersWriteTimeout(t *testing.T) {
	web := httptest.NewUnstartedServer(newBench(t, speedtest.Config{Duration: 200 * time.Millisecond, Rate: fourSeconds.Rate}, "edge"))
	web.Config.WriteTimeout = 100 * time.Millisecond
	web.Start()
	defer web.Close()
	reply, err := web.Client().Get(web.URL + "?target=edge")
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
}

func TestOnlyAllowedTargetsAreDialled(t *testing.T) {
	b := newBench(t, speedtest.Config{Bytes: 1}, "Edge.example", "other.example:9100", "192.0.2.0/25", "2001:db8::/64:9100")
	for target, want := range map[string]string{
		"edge.example":          "edge.example:9000",
		"EDGE.example:9000":     "edge.example:9000",
		"other.example:9100":    "other.example:9100",
		"192.0.2.127":           "192.0.2.127:9000",
		"[::ffff:192.0.2.1]":    "192.0.2.1:9000",
		"[2001:db8::1]:9100":    "[2001:db8::1]:9100",
		"edge.example:22":       "",
		"other.example":         "",
		"edge.example.example":  "",
		"192.0.2.128":           "",
		"192.0.2.1:9100":        "",
		"192.0.2.1.example":     "",
		"2001:db8::1":           "",
		"[2001:db8::1%lo]:9100": "",
		"unix:/run/socket":      "",
		"":                      "",
	} {
		b.dialled = nil
		status, _ := b.scrape("target="+url.QueryEscape(target), "")
		if got := strings.Join(b.dialled, " "); got != want || (status == http.StatusOK) != (want != "") {
			t.Errorf("%q: status %d, dialled %q, want %q", target, status, got, want)
		}
	}
}

func TestBadRequestsRunNothing(t *testing.T) {
	b := newBench(t, fourSeconds, "a")
	for _, c := range [][2]string{{"target=a&module=nonesuch", "10"}, {"", "10"}, {"target=a", "soon"}, {"target=a", "NaN"}, {"target=a", "-1"}, {"target=a&spread=often", "10"}} {
		if status, _ := b.scrape(c[0], c[1]); status != http.StatusBadRequest || b.dialled != nil {
			t.Errorf("%q: status %d, dialled %v", c, status, b.dialled)
		}
	}
}

func TestBadOptions(t *testing.T) {
	modules := map[string]Module{"default": {}}
	for field, options := range map[string]Options{
		"Allow":   {Modules: modules},
		"Modules": {Allow: []string{"a"}},
		"Streams": {Allow: []string{"a"}, Modules: map[string]Module{"x": {Config: speedtest.Config{Streams: -1}}}},
	} {
		_, err := NewProber(options)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != field {
			t.Errorf("%s: %v", field, err)
		}
	}
}

func TestTestsTakeTurnsWithinTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, fourSeconds, "a")
		began := time.Now()
		bodies := make([]string, 5)
		var scrapes sync.WaitGroup
		for i := range bodies {
			scrapes.Go(func() { _, bodies[i] = b.scrape("target=a", "14") })
		}
		scrapes.Wait()
		all := strings.Join(bodies, "")
		if took := time.Since(began); took > 14*time.Second || len(b.times) != 3 ||
			strings.Count(all, `speedtest_received_bytes{direction="upload"} 40000`) != 3 || strings.Count(all, `reason="no_turn"`) != 2 {
			t.Fatalf("want three whole tests and two without a turn; after %v:\n%s", took, all)
		}
		for i, at := range b.times[1:] {
			if gap := at.Sub(b.times[i]); gap < 3900*time.Millisecond { // the last frame leaves at 3.9 s
				t.Errorf("a test began %v after the one before", gap)
			}
		}
	})
}

func TestFailedTestHasNoFigures(t *testing.T) {
	for reason, cfg := range map[string]speedtest.Config{
		"too_long": fourSeconds,
		"timeout":  {Bytes: 1 << 20, Rate: fourSeconds.Rate}, // data flows until the time is up
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			_, body := newBench(t, cfg, "a").scrape("target=a", "3")
			samples := slices.DeleteFunc(strings.Split(strings.TrimSpace(body), "\n"), func(line string) bool {
				return strings.HasPrefix(line, "#") || strings.HasPrefix(line, "probe_duration_seconds")
			})
			if took := time.Since(began); took >= 3*time.Second || !slices.Equal(samples, []string{"probe_success 0", `speedtest_failure{reason="` + reason + `"} 1`}) {
				t.Errorf("after %v:\n%s", took, body)
			}
		})
	}
}

func TestLatencyAndLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := fourSeconds
		cfg.Mode, cfg.Direction, cfg.Latency = speedtest.UDP, speedtest.Bidirectional, true
		b := newBench(t, cfg, "datagrams", "stream")
		if _, body := b.scrape("target=stream", ""); strings.Contains(body, "loss_ratio") || !strings.Contains(body, "jitter") {
			t.Errorf("on a stream line:\n%s", body)
		}
		_, body := b.scrape("target=datagrams", "")
		if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || problems != nil {
			t.Errorf("against Prometheus's conventions: %v, %v", problems, err)
		}
		for _, want := range []string{
			`speedtest_bytes_per_second{direction="download"} 10000`, `speedtest_loss_ratio{direction="upload"} 0`,
			`speedtest_jitter_seconds{direction="upload"} 0`, `speedtest_rtt_seconds{phase="loaded",stat="p99"} 0`, `speedtest_rtt_loss_ratio{phase="idle"} 0`,
		} {
			if !strings.Contains(body, "\n"+want+"\n") {
				t.Errorf("no %s in:\n%s", want, body)
			}
		}
	})
}

func TestExchanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, body := newBench(t, speedtest.Config{Workload: speedtest.Connections, Duration: time.Second, PerSecond: 50}, "edge").scrape("target=edge", "")
		if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || problems != nil {
			t.Errorf("against Prometheus's conventions: %v, %v", problems, err)
		}
		for _, want := range []string{"speedtest_exchanges_per_second 50", "speedtest_exchanges_failed_ratio 0", `speedtest_rtt_seconds{phase="exchanges",stat="p99"} 0`} {
			if !strings.Contains(body, "\n"+want+"\n") {
				t.Errorf("no %s in:\n%s", want, body)
			}
		}
	})
}

// Two tests take 7.8 s. That leaves a third its 4 s, but no time to connect.
func TestNoTestStartsAtTheLastMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, fourSeconds, "a")
		var scrapes sync.WaitGroup
		for range 3 {
			scrapes.Go(func() { b.scrape("target=a", "12.6") })
		}
		if scrapes.Wait(); len(b.times) != 2 {
			t.Errorf("%d tests began, want 2", len(b.times))
		}
		if _, body := b.scrape("target=a", "4.6"); !strings.Contains(body, "probe_success 1") {
			t.Errorf("a test that need not wait did not get what time there was:\n%s", body)
		}
	})
}

func TestStuckDialerKeepsToTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, fourSeconds, "a")
		stuck := b.modules["default"]
		stuck.Dialer = func(ctx context.Context, _ string) (transport.Dialer, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		b.modules["stuck"] = stuck
		began := time.Now()
		if _, body := b.scrape("target=a&module=stuck", "10"); time.Since(began) >= 10*time.Second || !strings.Contains(body, `reason="timeout"`) {
			t.Errorf("after %v:\n%s", time.Since(began), body)
		}
		if _, body := b.scrape("target=a", "10"); !strings.Contains(body, "probe_success 1") {
			t.Errorf("the turn was not given back:\n%s", body)
		}
	})
}

func TestLengthIsWhatTheClientTakes(t *testing.T) {
	for _, cfg := range []speedtest.Config{{}, {Latency: true}, {Latency: true, IdleTime: 100 * time.Millisecond}, {StartDelay: time.Second, Warmup: 2 * time.Second, Duration: 3 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Rate, cfg.PayloadSize = fourSeconds.Rate, fourSeconds.PayloadSize
			began := time.Now()
			_, body := newBench(t, cfg, "a").scrape("target=a", "")
			const oneFrame = 100 * time.Millisecond
			if took, want := time.Since(began), (Module{Config: cfg}).length(); (took-want).Abs() > 2*oneFrame || !strings.Contains(body, "probe_success 1") {
				t.Errorf("%+v took %v, want %v:\n%s", cfg, took, want, body)
			}
		})
	}
}
