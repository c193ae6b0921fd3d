package flow

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/pacing"
	"github.com/speedtest/speedtest/transport"
)

func TestWhichSendersTrickleAndWhen(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		rate   uint64
		stream int
		want   time.Duration
	}{
		"unpaced":                  {0, 0, 1200 * ms},
		"paced":                    {trickleRate, 0, 1200 * ms},
		"the next stream's turn":   {trickleRate, 1, 1300 * ms},
		"no faster than a trickle": {trickleRate / 4, 0, 0},
	} {
		// A frame takes 100 ms at the trickle's rate.
		spec := &measure.Spec{Rate: c.rate, Streams: 4, Stream: c.stream, PayloadSize: trickleRate / 80}
		s := &Sender{spec: spec, line: new(line.Line), wroteAt: 1150 * ms}
		if c.rate > 0 {
			s.pacer = pacing.NewPacer(1, time.Now())
		}
		if s.SetTrickle(true); s.heldUntil() != c.want {
			t.Errorf("%s: it is held until %v, want %v", name, s.heldUntil(), c.want)
		}
	}
}

// A sink is a line of datagrams that takes them in batches.
type sink struct{ transport.BatchLine }

func (sink) MaxDatagramSize() int               { return 1400 }
func (sink) Write(b []byte) (int, error)        { return len(b), nil }
func (sink) WriteBatch(b [][]byte) (int, error) { return len(b), nil }

func TestATrickleIsOneFrameAtATimeOnALineThatBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := pooledConfig(false)
		config.Spec.Duration = time.Minute
		s := NewSender(line.New(sink{}, line.Options{FastPaths: true}), config, 0)
		defer s.Release()
		step := func() (frames uint64) {
			time.Sleep(time.Second)
			before := s.Sequence()
			if _, _, _, err := s.Step(s.group.Clock.Now()); err != nil {
				t.Fatal(err)
			}
			return s.Sequence() - before
		}
		for range 5 {
			step()
		}
		batch := step()
		s.SetTrickle(true)
		if trickled := step(); batch < 2 || trickled != 1 {
			t.Errorf("a write had %d frames, and in the trickle %d", batch, trickled)
		}
	})
}

func TestAGaugeFollowsARateThatFalls(t *testing.T) {
	var g gauge
	now := time.Second
	for _, perSecond := range []int64{1_000_000, 100_000} {
		for range 1000 {
			now += 10 * time.Millisecond
			g.add(perSecond/100, now)
		}
		if got, want := int64(g.ahead()), perSecond/aheadShare; got < want*9/10 || got > want*11/10 {
			t.Errorf("at %d bytes a second it allows %d, want %d", perSecond, got, want)
		}
	}
}

func TestWritesGrowAtOnceWhenThePathKeepsUp(t *testing.T) {
	var g gauge
	g.add(minWrite, time.Second)
	if got := g.ahead(); got > minWrite {
		t.Errorf("after one write it allows %d", got)
	}
	if g.keptUp = true; g.ahead() < 2*minWrite {
		t.Errorf("once the path has taken that, it allows %d", g.ahead())
	}
}
