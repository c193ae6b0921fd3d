package survey_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

// A comparedLink is a served path that notes the bulk tests and exchanges asked of it.
type comparedLink struct {
	transport.Dialer
	path *netsim.Path

	mu    sync.Mutex
	asked []speedtest.Settings
	plain int // how many of them came without the extension
	// refuse, if set, is given the number of each, from 1.
	refuse func(n int) error
}

func newComparedLink(t *testing.T, link netsim.Link, seed uint64, datagrams bool) *comparedLink {
	t.Helper()
	path, err := netsim.New(netsim.Config{Up: link, Down: link, Seed: seed})
	if err != nil {
		t.Fatal(err)
	}
	l := &comparedLink{path: path}
	var listener net.Listener
	if datagrams {
		listener, l.Dialer = path.ListenDatagrams()
	} else {
		listener, l.Dialer = path.Listen()
	}
	server := &speedtest.Server{Admit: l.admit}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	return l
}

func (l *comparedLink) admit(_ context.Context, r *speedtest.Request) error {
	if r.Probe {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Plain {
		l.plain++
	}
	if l.asked = append(l.asked, r.Settings); l.refuse != nil {
		return l.refuse(len(l.asked))
	}
	return nil
}

var steadyComparedLink = netsim.Link{Delay: 10 * time.Millisecond, Rate: 2 * speedtest.MbitPerSecond}

// pacedComparison needs no trial transfers, so a path's nth test is that of round n.
var pacedComparison = survey.CompareConfig{Seed: 1, Test: speedtest.Config{Duration: 1200 * time.Millisecond, Rate: speedtest.MbitPerSecond}}

func wantChange(t *testing.T, c *survey.Comparison, metric survey.Metric, want, tolerance float64) {
	t.Helper()
	if got, _ := c.Change(metric); !got.Differs || math.Abs(got.Estimate-want) > tolerance {
		t.Errorf("%s: %+v, interval %+v; want a change of %g", metric, got, got.Interval, want)
	}
}

func TestCompareMeasuresAProxyWithDeepBuffersInHalfAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxied := netsim.Link{Delay: 12 * time.Millisecond, Rate: 0.9 * steadyComparedLink.Rate, SendBuffer: 8 << 20}
		direct, proxy := newComparedLink(t, steadyComparedLink, 1, false), newComparedLink(t, proxied, 2, false)
		c, err := survey.Compare(t.Context(), survey.CompareConfig{}, direct, proxy)
		if took := time.Since(c.Start); err != nil || !c.Success || took > 40*time.Second {
			t.Fatalf("after %v: %v", took, err)
		}
		wantChange(t, c, survey.MetricUploadRate, -0.1, 0.005)
		wantChange(t, c, survey.MetricIdleRTT, 4000, 150)
		if rate, _ := c.Change(survey.MetricUploadRate); rate.Rounds != 12 || math.Abs(rate.Baseline/2e6-1) > 0.02 {
			t.Errorf("the rate is %+v", rate)
		}
		if _, given := c.Change(survey.MetricServerCPUPerByte); given || !c.Baseline.OneProcess {
			t.Error("one process's CPU is counted twice")
		}
		runs := slices.Concat(direct.asked[len(direct.asked)-12:], proxy.asked[len(proxy.asked)-12:])
		for _, settings := range runs {
			if settings != runs[0] || !settings.NoFastPaths {
				t.Fatalf("one run had %+v, and another %+v", runs[0], settings)
			}
		}
		var back survey.Comparison
		if text, err := json.Marshal(c); err != nil || json.Unmarshal(text, &back) != nil || !reflect.DeepEqual(back.Changes, c.Changes) || !reflect.DeepEqual(back.Rounds, c.Rounds) {
			t.Errorf("%v: JSON changes it to %+v", err, back)
		}
	})
}

func TestCompareRunsLongerOnALongPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := newComparedLink(t, steadyComparedLink, 1, false), newComparedLink(t, netsim.Link{Delay: 50 * time.Millisecond}, 2, false)
		c, err := survey.Compare(t.Context(), survey.CompareConfig{Test: speedtest.Config{Rate: 10 * speedtest.KbitPerSecond}}, near, far)
		if err != nil || c.Baseline.Settings.Duration != 3*time.Second {
			t.Errorf("%v: each run took %v", err, c.Baseline.Settings.Duration)
		}
	})
}

func TestCompareRunsThePathsInTheOrderThatItRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran, recorded string
		baseline, candidate := newComparedLink(t, steadyComparedLink, 1, false), newComparedLink(t, steadyComparedLink, 2, false)
		baseline.refuse = func(int) error { ran += "b"; return nil }
		candidate.refuse = func(int) error { ran += "c"; return nil }
		config := pacedComparison
		config.OnRound = func(c *survey.Comparison) {
			recorded += map[bool]string{true: "cb ", false: "bc "}[c.Rounds[len(c.Rounds)-1].CandidateFirst]
			ran += " "
		}
		c, err := survey.Compare(t.Context(), config, baseline, candidate)
		if err != nil || ran != recorded || len(ran) != 3*12 || !strings.Contains(ran, "cb") || !strings.Contains(ran, "bc") {
			t.Errorf("%v: it ran %q, and recorded %q", err, ran, recorded)
		}
		if got := c.Candidate.Settings.Duration; got != 100*time.Millisecond {
			t.Errorf("a twelfth of 1.2 s is %v", got)
		}
	})
}

func TestCompareExchanges(t *testing.T) {
	for _, workload := range []speedtest.Workload{speedtest.RequestResponse, speedtest.Connections} {
		synctest.Test(t, func(t *testing.T) {
			near, far := newComparedLink(t, netsim.Link{Delay: 4 * time.Millisecond}, 1, false), newComparedLink(t, netsim.Link{Delay: 5 * time.Millisecond}, 2, false)
			c, err := survey.Compare(t.Context(), survey.CompareConfig{Test: speedtest.Config{Workload: workload, Duration: 2400 * time.Millisecond}}, near, far)
			if err != nil {
				t.Fatal(err)
			}
			wantChange(t, c, survey.MetricExchangeRate, -0.2, 0.01)
			wantChange(t, c, survey.MetricExchangeP50, 2000, 150)
			if failed, _ := c.Change(survey.MetricFailedExchanges); failed.Differs || failed.Interval == nil {
				t.Errorf("failures: %+v", failed)
			}
		})
	}
}

// A percentile is rounded, so every round can show the same wrong change.
func TestCompareAllowsForRoundedPercentiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := netsim.Link{Delay: 20 * time.Millisecond, Jitter: 100 * time.Microsecond}
		near := newComparedLink(t, link, 1, false)
		link.Delay += 300 * time.Microsecond
		c, err := survey.Compare(t.Context(), survey.CompareConfig{Seed: 1, Test: speedtest.Config{Workload: speedtest.RequestResponse}}, near, newComparedLink(t, link, 2, false))
		if p50, _ := c.Change(survey.MetricExchangeP50); err != nil || p50.Interval.Low > 600 || p50.Interval.High < 600 {
			t.Errorf("%v: 600 µs more show as %+v", err, p50.Interval)
		}
	})
}

func TestCompareDatagrams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tunnel := netsim.Link{Delay: 10 * time.Millisecond, MTU: 948, Loss: 0.1}
		config := survey.CompareConfig{Seed: 1, Test: speedtest.Config{Direction: speedtest.Download, Rate: speedtest.MbitPerSecond, Latency: true}}
		c, err := survey.Compare(t.Context(), config, newComparedLink(t, steadyComparedLink, 1, true), newComparedLink(t, tunnel, 2, true))
		if err != nil || c.Baseline.Settings != c.Candidate.Settings || c.Baseline.Settings.PayloadSize != 900 {
			t.Fatalf("%v: %+v and %+v", err, c.Baseline.Settings, c.Candidate.Settings)
		}
		wantChange(t, c, survey.MetricDownloadLoss, 0.1, 0.03)
		if _, given := c.Change(survey.MetricLoadedP99); !given {
			t.Error("there is no latency under load")
		}

		// A stream hides loss, so there is none to compare.
		c, err = survey.Compare(t.Context(), pacedComparison, newComparedLink(t, steadyComparedLink, 3, false), newComparedLink(t, steadyComparedLink, 4, true))
		if _, given := c.Change(survey.MetricUploadLoss); err != nil || given || c.Baseline.Settings.Mode != speedtest.UDP {
			t.Errorf("%v: a stream beside datagrams gives %+v", err, c)
		}
	})
}

// An unextendedConn makes a server answer as a plain one, which ignores the extension's offer.
type unextendedConn struct{ net.Conn }

func (c unextendedConn) Write(p []byte) (int, error) {
	var h frame.Header
	if h.Decode(p) == nil && h.Type == frame.Hello {
		h.Flags &^= frame.Extended
		p = h.Frame(p[frame.HeaderSize:])
	}
	return c.Conn.Write(p)
}

func TestCompareSpeaksPlainlyToBothIfOneServerIsPlain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		current, old := newComparedLink(t, steadyComparedLink, 1, false), newComparedLink(t, steadyComparedLink, 2, false)
		plain := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			conn, err := old.Dial(ctx)
			if err != nil {
				return nil, err
			}
			return unextendedConn{conn.(net.Conn)}, nil
		})
		c, err := survey.Compare(t.Context(), survey.CompareConfig{}, current, plain)
		_, probed := c.Change(survey.MetricIdleRTT)
		if rate, _ := c.Change(survey.MetricUploadRate); err != nil || rate.Rounds != 12 || math.Abs(rate.Estimate) > 0.001 || probed || current.plain != 12 {
			t.Errorf("%v: %+v", err, c)
		}
	})
}

func TestCompareLeavesOutAFailedRound(t *testing.T) {
	for name, c := range map[string]struct {
		fails            func(n int) bool
		rounds, complete int
	}{
		"once":             {func(n int) bool { return n == 4 }, 12, 11},
		"from the start":   {func(int) bool { return true }, 1, 0},
		"from the seventh": {func(n int) bool { return n >= 7 }, 9, 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			flaky := newComparedLink(t, steadyComparedLink, 2, false)
			flaky.refuse = func(n int) error {
				if c.fails(n) {
					return errors.New("out of order")
				}
				return nil
			}
			got, err := survey.Compare(t.Context(), pacedComparison, newComparedLink(t, steadyComparedLink, 1, false), flaky)
			rate, _ := got.Change(survey.MetricUploadRate)
			if !errors.Is(err, speedtest.ErrRefused) || got.Success || !strings.Contains(got.Error, "candidate: ") || len(got.Rounds) != c.rounds || rate.Rounds != c.complete {
				t.Errorf("%s: %v, after %d rounds, of which %d count", name, err, len(got.Rounds), rate.Rounds)
			}
		})
	}
}

func TestCompareClaimsNothingFromAFewRounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		config := pacedComparison
		config.OnRound = func(c *survey.Comparison) {
			if len(c.Rounds) == 3 {
				time.AfterFunc(400*time.Millisecond, cancel)
			}
		}
		c, err := survey.Compare(ctx, config, newComparedLink(t, steadyComparedLink, 1, false), newComparedLink(t, netsim.Link{Delay: 30 * time.Millisecond}, 2, false))
		rtt, _ := c.Change(survey.MetricIdleRTT)
		if !errors.Is(err, context.Canceled) || c.Success || len(c.Rounds) != 3 || rtt.Estimate < 35_000 || rtt.Differs || rtt.Interval != nil {
			t.Errorf("%v after %d rounds: %+v", err, len(c.Rounds), rtt)
		}
	})
}

func TestCompareRefusesBadSettingsBeforeItDials(t *testing.T) {
	never := transport.DialerFunc(func(context.Context) (transport.Line, error) {
		t.Error("it dialled")
		return nil, net.ErrClosed
	})
	for field, config := range map[string]survey.CompareConfig{
		"Rounds":   {Rounds: 8},
		"Duration": {Test: speedtest.Config{Duration: 11}},
		"Bytes":    {Test: speedtest.Config{Bytes: 11}},
		"Streams":  {Test: speedtest.Config{Streams: -1}},
		"Dialer":   {},
	} {
		var candidate transport.Dialer
		if field != "Dialer" {
			candidate = never
		}
		c, err := survey.Compare(t.Context(), config, never, candidate)
		if bad, _ := errors.AsType[*speedtest.ConfigError](err); bad == nil || bad.Field != field || c.Error == "" {
			t.Errorf("%s: %v", field, err)
		}
	}
}
