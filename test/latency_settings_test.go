package test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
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
