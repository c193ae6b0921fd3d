package probe

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest/stats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

// echo answers each probe after the delay given for it, or never if that is negative.
func echo(p *Prober, delay func(sequence uint64) time.Duration) func(uint64) error {
	return func(sequence uint64) error {
		if d := delay(sequence); d >= 0 {
			time.AfterFunc(d, func() { p.Receive(Reply{Sequence: sequence, Arrived: time.Now()}) })
		}
		return nil
	}
}

func after(d time.Duration) func(uint64) time.Duration {
	return func(uint64) time.Duration { return d }
}

// run checks Run's error, its length, and the counts sent, received, lost, in flight and missed.
func run(ctx context.Context, t *testing.T, p *Prober, send func(uint64) error, wantErr error, wantTook time.Duration, want [5]int64) {
	t.Helper()
	start := time.Now()
	err := p.Run(ctx, send)
	l := p.Summary()
	got := [5]int64{l.Sent, l.Received, l.Lost, l.InFlight, l.MissedSlots}
	if took := time.Since(start); !errors.Is(err, wantErr) || took != wantTook || got != want {
		t.Errorf("got %v after %v with %v, want %v after %v with %v", err, took, got, wantErr, wantTook, want)
	}
}

func TestRunWaitsOnlyAsLongAsItMust(t *testing.T) {
	oneTakes := func(odd uint64, d time.Duration) func(uint64) time.Duration {
		return func(sequence uint64) time.Duration {
			if sequence == odd {
				return d
			}
			return 5 * ms
		}
	}
	for name, c := range map[string]struct {
		delay func(uint64) time.Duration
		took  time.Duration
		lost  int64
	}{
		"all answered":       {after(5 * ms), 905 * ms, 0},
		"one overtaken":      {oneTakes(5, -1), 1500 * ms, 1},
		"the last lost":      {oneTakes(9, -1), 5900 * ms, 1},
		"none answered":      {after(-1), 5900 * ms, 10},
		"a sudden queue":     {oneTakes(9, 4*time.Second), 4900 * ms, 0},
		"a deepening queue":  {func(n uint64) time.Duration { return time.Duration(n) * 2 * time.Second }, 18900 * ms, 0},
		"a slow steady path": {after(3 * time.Second), 3900 * ms, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				events := map[stats.ProbeStatus]int64{}
				p := New(Config{Interval: 100 * ms, Duration: 950 * ms, OnProbe: func(e stats.Probe) { events[e.Status]++ }})
				run(t.Context(), t, p, echo(p, c.delay), nil, c.took, [5]int64{10, 10 - c.lost, c.lost, 0, 0})
				if events[stats.ProbeAnswered] != 10-c.lost || events[stats.ProbeLost] != c.lost {
					t.Errorf("events %v", events)
				}
			})
		})
	}
}

func TestHurryShortensOnlyTheWaitThatNoRoundTripExplains(t *testing.T) {
	lastTakes := func(usual, last time.Duration) func(uint64) time.Duration {
		return func(sequence uint64) time.Duration {
			if sequence == 9 {
				return last
			}
			return usual
		}
	}
	for name, c := range map[string]struct {
		delay           func(uint64) time.Duration
		took            time.Duration
		lost, lostAtEnd int64
	}{
		"the last lost":       {lastTakes(5*ms, -1), 1900 * ms, 1, 1},
		"the last late":       {lastTakes(5*ms, 4*time.Second), 1900 * ms, 1, 0},
		"lost on a slow path": {lastTakes(time.Second, -1), 3900 * ms, 1, 1},
		"a slow steady path":  {after(3 * time.Second), 3900 * ms, 0, 0},
		"none answered":       {after(-1), 5900 * ms, 10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := New(Config{Interval: 100 * ms, Duration: 950 * ms})
				p.Hurry()
				run(t.Context(), t, p, echo(p, c.delay), nil, c.took, [5]int64{10, 10 - c.lost, c.lost, 0, 0})
				time.Sleep(time.Minute)
				if lost := p.Summary().Lost; lost != c.lostAtEnd {
					t.Errorf("%d lost in the end, want %d", lost, c.lostAtEnd)
				}
			})
		})
	}
}

func TestSlowSendSkipsSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(Config{Interval: 10 * ms, Duration: 100 * ms})
		send := func(sequence uint64) error {
			if sequence == 2 {
				defer time.Sleep(35 * ms)
			}
			return echo(p, after(ms))(sequence)
		}
		run(t.Context(), t, p, send, nil, 91*ms, [5]int64{8, 8, 0, 0, 2})
		if got := p.Summary().TimerError.Max; got != 25*ms {
			t.Errorf("timer error %v, want 25ms", got)
		}
	})
}

func TestStopStillWaitsForReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(Config{Interval: 10 * ms})
		time.AfterFunc(45*ms, p.Stop)
		run(t.Context(), t, p, echo(p, after(time.Second)), nil, 1040*ms, [5]int64{5, 5, 0, 0, 0})

		p = New(Config{Interval: 10 * ms})
		p.Stop()
		run(t.Context(), t, p, echo(p, after(0)), nil, 0, [5]int64{})
	})
}

func TestInterruptLeavesProbesInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 45*ms)
		defer cancel()
		p := New(Config{Interval: 10 * ms})
		run(ctx, t, p, echo(p, after(20*ms)), context.DeadlineExceeded, 45*ms, [5]int64{5, 3, 0, 2, 0})
		time.Sleep(time.Second)
		if !p.Receive(Reply{Sequence: 4}) || p.Receive(Reply{Sequence: 5}) || p.Summary().Received != 3 {
			t.Errorf("replies after the run: %+v", p.Summary())
		}
	})
}

func TestRunOutlivesABlockedSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blocked := make(chan struct{})
		defer close(blocked)
		send := func(uint64) error { <-blocked; return nil }
		run(t.Context(), t, New(Config{Interval: 100 * ms, Duration: time.Second}), send, nil, 5*time.Second+sendGrace, [5]int64{1, 0, 1, 0, 9})

		ctx, cancel := context.WithTimeout(t.Context(), 250*ms)
		defer cancel()
		run(ctx, t, New(Config{Interval: 100 * ms}), send, context.DeadlineExceeded, 250*ms+sendGrace, [5]int64{1, 0, 0, 1, 1})
	})
}

func TestSendErrorEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		run(t.Context(), t, New(Config{Interval: ms}), func(uint64) error { return broken }, broken, 0, [5]int64{1, 0, 0, 1, 0})
	})
}

func TestSlowConsumerCostsSlotsNotAccuracy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events int64
		var p *Prober
		p = New(Config{Interval: ms, Duration: 20 * time.Second, OnProbe: func(stats.Probe) {
			if events++; events == 1 && p.Summary().Sent == 1 {
				time.Sleep(18 * time.Second)
			}
		}})
		if err := p.Run(t.Context(), echo(p, after(ms/2))); err != nil {
			t.Fatal(err)
		}
		l := p.Summary()
		if l.MissedSlots != 18000-maxBacklog || l.Sent+l.MissedSlots != 20000 || events != l.Sent || l.RTT.Max != ms/2 {
			t.Errorf("%d events, RTT %+v, summary %+v", events, l.RTT, l)
		}
	})
}

func TestPreciseRunAccountsForEverySlot(t *testing.T) {
	p := New(Config{Interval: 200 * time.Microsecond, Duration: 50 * ms, Precise: true})
	if err := p.Run(t.Context(), echo(p, after(0))); err != nil {
		t.Fatal(err)
	}
	if l := p.Summary(); l.Sent+l.MissedSlots != 250 || l.Received != l.Sent {
		t.Errorf("%+v", l)
	}
}
