package exporter

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantSamples(t *testing.T, body string, samples ...string) {
	t.Helper()
	if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || problems != nil {
		t.Errorf("against Prometheus's conventions: %v, %v", problems, err)
	}
	for _, want := range samples {
		if !strings.Contains(body, "\n"+want+"\n") {
			t.Errorf("no %s in:\n%s", want, body)
		}
	}
}

func always(d transport.Dialer) func(context.Context, string) (transport.Dialer, error) {
	return func(context.Context, string) (transport.Dialer, error) { return d, nil }
}

// offering gives the bench these modules in place of its own.
func (b *bench) offering(modules map[string]Module, allow ...string) *bench {
	b.Prober = must(NewProber(Options{Allow: allow, Modules: modules}))
	return b
}

var oneSecondPing = &speedtest.PingConfig{Interval: 10 * time.Millisecond, Duration: time.Second}

func TestAPingGivesTheLinksOwnFigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clean := netsim.Link{Delay: 10 * time.Millisecond}
		path := must(netsim.New(netsim.Config{Up: clean, Down: clean}))
		conn, dialer := path.ListenPacket()
		var server speedtest.Server
		defer server.Close()
		go server.ServePacket(conn) //nolint:errcheck // it ends with ErrServerClosed

		// Twenty probes are lost on the way up.
		dead := clean
		dead.Loss = 1
		time.AfterFunc(505*time.Millisecond, func() { _ = path.SetLinks(dead, clean) })
		time.AfterFunc(705*time.Millisecond, func() { _ = path.SetLinks(clean, clean) })
		_, body := new(bench).offering(map[string]Module{"default": {Ping: oneSecondPing, Dialer: always(dialer)}}, "a").scrape("target=a", "")
		wantSamples(t, body, "probe_success 1", "speedtest_ping_sent_packets 100", `speedtest_rtt_loss_ratio{phase="ping"} 0.2`,
			`speedtest_ping_lost_packets{direction="upload"} 20`, `speedtest_ping_lost_packets{direction="download"} 0`,
			`speedtest_rtt_seconds{phase="ping",stat="max"} 0.02`, `speedtest_rtt_jitter_seconds{phase="ping"} 0`)
	})
}

func TestPingsAndLoadDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, fourSeconds, "a")
		load := b.modules["default"].Module
		b.offering(map[string]Module{"default": load, "ping": {Ping: oneSecondPing, Dialer: load.Dialer}}, "a")
		var scrapes sync.WaitGroup
		for _, module := range []string{"ping", "default", "ping", "ping"} {
			scrapes.Go(func() {
				if _, body := b.scrape("target=a&module="+module, "30"); !strings.Contains(body, "probe_success 1") || strings.Contains(body, "los") {
					t.Errorf("%s on a stream line, which shows no loss:\n%s", module, body)
				}
			})
			synctest.Wait()
		}
		if len(b.times) != 4 {
			t.Errorf("%d of 4 began at once", len(b.times))
		}
		scrapes.Wait()
	})
}

func TestEachProtocolHasItsUsualPort(t *testing.T) {
	var dialled string
	record := func(_ context.Context, target string) (transport.Dialer, error) {
		dialled = target
		return nil, errors.ErrUnsupported
	}
	b := new(bench).offering(map[string]Module{
		"ping": {Ping: oneSecondPing, Dialer: record}, "iperf3": {IPerf3: true, Dialer: record}, "irtt": {IRTT: &irtt.Config{Duration: time.Second}, Dialer: record},
	}, "a", "b:9000", "192.0.2.0/24", "c:5202")
	for query, want := range map[string]string{
		"ping&target=a": "a:9000", "iperf3&target=a": "a:5201", "irtt&target=a": "a:2112", "iperf3&target=a:5201": "a:5201",
		"iperf3&target=192.0.2.1": "192.0.2.1:5201", "iperf3&target=c:5202": "c:5202",
		"ping&target=a:5201": "", "iperf3&target=a:9000": "", "iperf3&target=b": "", "iperf3&target=c": "", "irtt&target=192.0.2.1:5201": "",
	} {
		dialled = ""
		if status, _ := b.scrape("module="+query, ""); dialled != want || (status == http.StatusForbidden) != (want == "") {
			t.Errorf("%s: status %d, dialled %q, want %q", query, status, dialled, want)
		}
	}
}

func TestEachProtocolRunsWithNoDialer(t *testing.T) {
	var server speedtest.Server
	var irttServer irtt.Server
	defer server.Close()
	defer irttServer.Close()
	ln, packets, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ours, irtts := must(transport.Socket{}.ListenUDP(t.Context(), "127.0.0.1:0")), must(transport.Socket{}.ListenUDP(t.Context(), "127.0.0.1:0"))
	go iperf3.Serve(&server, ln, packets) //nolint:errcheck // each ends with ErrServerClosed
	go server.ServePacket(ours)           //nolint:errcheck // likewise
	go irttServer.ServePacket(irtts)      //nolint:errcheck // likewise

	const short = 100 * time.Millisecond
	for _, c := range []struct {
		module       Module
		target, want string
	}{
		{Module{IPerf3: true, Config: speedtest.Config{Duration: short, Rate: speedtest.MbitPerSecond}}, ln.Addr().String(), "speedtest_received_bytes{"},
		{Module{IPerf3: true, Config: speedtest.Config{Duration: short, Mode: speedtest.UDP}}, ln.Addr().String(), "speedtest_loss_ratio{"},
		{Module{Ping: &speedtest.PingConfig{Duration: short}}, ours.LocalAddr().String(), `speedtest_rtt_loss_ratio{phase="ping"} 0`},
		{Module{IRTT: &irtt.Config{Duration: short}}, irtts.LocalAddr().String(), `speedtest_rtt_loss_ratio{phase="ping"} 0`},
	} {
		if _, body := new(bench).offering(map[string]Module{"default": c.module}, c.target).scrape("target="+c.target, ""); !strings.Contains(body, c.want) {
			t.Errorf("%+v:\n%s", c.module, body)
		}
	}
}

func TestBadModules(t *testing.T) {
	for field, modules := range map[string][]Module{
		"Ping":       {{Ping: oneSecondPing, IPerf3: true}, {Ping: oneSecondPing, IRTT: &irtt.Config{Duration: 1}}},
		"Duration":   {{Ping: &speedtest.PingConfig{}}, {IRTT: &irtt.Config{}}, {Config: speedtest.Config{Duration: speedtest.Endless}}},
		"DSCP":       {{Ping: &speedtest.PingConfig{Duration: 1, DSCP: 64}}, {IRTT: &irtt.Config{Duration: time.Second, DSCP: 64}}},
		"Latency":    {{IPerf3: true, Config: speedtest.Config{Latency: true}}},
		"DataDialer": {{DataDialer: always(nil)}, {IPerf3: true, Dialer: always(nil), Config: speedtest.Config{Mode: speedtest.UDP}}},
	} {
		for _, module := range modules {
			if bad, ok := errors.AsType[*speedtest.ConfigError](module.Validate()); !ok || bad.Field != field {
				t.Errorf("%+v: %v, want an error of %s", module, bad, field)
			}
		}
	}
}

func TestSpreadTestsStartInTheFirstHalfOfTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, speedtest.Config{Bytes: 1}, "a")
		var waits []time.Duration
		for i := range 60 {
			began := time.Now()
			b.scrape("target=a&spread=true", "600")
			waits = append(waits, b.times[i].Sub(began))
		}
		// Sixty draws all miss a third of the range once in 10^10 runs.
		if least, most := slices.Min(waits), slices.Max(waits); least > 100*time.Second || most < 200*time.Second || most > 300*time.Second {
			t.Errorf("the waits were from %v to %v", least, most)
		}
	})
}

func TestOnlyASpreadTestTriesABusyServerAgain(t *testing.T) {
	for _, c := range []struct {
		spread  bool
		busyFor time.Duration
		want    string
	}{{false, 35 * time.Second, `speedtest_failure{reason="busy"} 1`}, {true, 35 * time.Second, "probe_success 1"}, {true, time.Hour, `speedtest_failure{reason="busy"} 1`}} {
		synctest.Test(t, func(t *testing.T) {
			b, began := newBench(t, fourSeconds, "a"), time.Now()
			b.server.Admit = func(context.Context, *speedtest.Request) error {
				if time.Since(began) < c.busyFor {
					return speedtest.ErrBusy
				}
				return nil
			}
			_, body := b.scrape("target=a&spread="+strconv.FormatBool(c.spread), "60")
			if wantSamples(t, body, c.want); time.Since(began) >= time.Minute {
				t.Errorf("%+v: the answer came after %v", c, time.Since(began))
			}
		})
	}
}
