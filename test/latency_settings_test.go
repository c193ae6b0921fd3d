package test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
)

func TestIdleTimeAndProbeIntervalAreKept(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, new(speedtest.Server), shortPath())
		for _, c := range []struct {
			idle, interval       time.Duration
			wantIdle, wantLoaded int64
		}{{50 * ms, 0, 5, 30}, {100 * ms, 2 * ms, 50, 150}, {ms, 100 * ms, 1, 3}, {40 * time.Second, time.Second, 40, 1}} {
			began := time.Now()
			res := succeed(t, speedtest.Config{Rate: mbit, Duration: 300 * ms, Latency: true, IdleTime: c.idle, ProbeInterval: c.interval}, dialer)
			if l := res.Latency; l.Idle.Received != c.wantIdle || l.Loaded.Received != c.wantLoaded || l.Added == nil {
				t.Errorf("%+v: %d idle and %d loaded, adding %v", c, l.Idle.Received, l.Loaded.Received, l.Added)
			}
			if took := time.Since(began); took > c.idle+500*ms {
				t.Errorf("%+v took %v", c, took)
			}
		}
	})
}

func TestServerGoesByTheProbesThatAreAskedFor(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		// One client may have 70 reports and probes a second, which is fewer than the default sends.
		dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxReports: 80, MaxDuration: 5 * time.Second}}, shortPath())
		config := speedtest.Config{Rate: 100_000, Duration: 3 * time.Second, Latency: true, IdleTime: 3 * time.Second, ProbeInterval: 20 * ms}
		succeed(t, config, dialer)
		faster, longer := config, config
		faster.ProbeInterval, longer.IdleTime = 2*ms, 20*time.Second
		for says, config := range map[string]speedtest.Config{"501 reports and probes": faster, "a test of 22s": longer} {
			if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	})
}

func TestLatencySettingsAreChecked(t *testing.T) {
	for field, configs := range map[string][]speedtest.Config{
		"IdleTime":      {{IdleTime: time.Second}, {Latency: true, IdleTime: -1}, {Latency: true, IdleTime: time.Hour}},
		"ProbeInterval": {{ProbeInterval: ms}, {Latency: true, ProbeInterval: time.Microsecond}, {Latency: true, ProbeInterval: time.Minute}},
	} {
		for _, config := range configs {
			if bad, ok := errors.AsType[*speedtest.ConfigError](config.Validate()); !ok || bad.Field != field {
				t.Errorf("%+v: %v", config, bad)
			}
		}
	}
}

func TestLiveIntervalsHaveTheRoundTripsThatEndedInThem(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		path, slow := shortPath(), netsim.Link{Delay: 100 * ms}
		rtts := map[speedtest.Direction][]time.Duration{}
		succeed(t, speedtest.Config{
			Direction: speedtest.Bidirectional, Rate: 100_000, Warmup: time.Second, Duration: 4 * time.Second, Latency: true,
			OnStart: func() { time.AfterFunc(3*time.Second, func() { must(0, path.SetLinks(slow, slow)) }) },
			OnInterval: func(d speedtest.Direction, i stats.Interval) {
				if i.RTT != nil {
					rtts[d] = append(rtts[d], i.RTT.P50.Round(10*ms))
				}
			},
		}, serve(t, new(speedtest.Server), path))
		for _, d := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
			if got := rtts[d]; len(got) < 4 || !slices.Equal(got[:4], []time.Duration{10 * ms, 10 * ms, 200 * ms, 200 * ms}) {
				t.Errorf("%s: %v", d, got)
			}
		}
	})
}

func TestAPingsP99IsMissedForOutagesAndNotForScatteredLoss(t *testing.T) {
	for name, outage := range map[string]time.Duration{"scattered": 0, "outage": 10 * time.Second} {
		virtual(t, name, func(t *testing.T) {
			link := netsim.Link{Delay: 5 * ms}
			path := symmetric(link)
			dialer := serveDatagrams(t, new(speedtest.Server), path)
			for i := range 5 { // each takes one probe
				interrupt(path, link, link, netsim.OutageSilent, 0, time.Duration(10*i+5)*time.Second-500*ms, time.Second)
			}
			if outage > 0 {
				interrupt(path, link, link, netsim.OutageSilent, 0, 70*time.Second, outage)
			}
			summary := must(speedtest.Ping(t.Context(), speedtest.PingConfig{Duration: 100 * time.Second}, dialer))
			bounds := speedtest.Bounds{MaxLoss: new(0.04), MaxP99: 20 * ms}
			if gates := must(bounds.JudgePing(summary, true)); gates[0].Met || gates[1].Met != (outage == 0) || summary.Lost-*summary.LostInOutages != 5 {
				t.Errorf("%+v, with %d of %d losses in outages", gates, *summary.LostInOutages, summary.Lost)
			}
			// What release 0.1.0 saved does not tell the two apart.
			if summary.LostInOutages = nil; must(bounds.JudgePing(summary, true))[1].Met {
				t.Error("unexplained loss met the bound")
			}
		})
	}
}
