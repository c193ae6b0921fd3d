package meter

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestJitterFollowsRFC3550(t *testing.T) {
	for _, offset := range []time.Duration{0, 24 * time.Hour, -24 * time.Hour} {
		random := rand.New(rand.NewPCG(1, 1))
		var j Jitter
		// The integer form of the RFC's appendix A.8, scaled by 16.
		var scaled, previous, worst time.Duration
		for i := range 1000 {
			sent, transit := time.Duration(i)*20*time.Millisecond, time.Duration(random.Int64N(5e6))
			j.Add(sent+offset, sent+transit)
			if i == 0 {
				if previous = transit; j.Estimate() != nil || j.Variation() != nil {
					t.Fatal("one frame has a jitter")
				}
				continue
			}
			d := (transit - previous).Abs()
			scaled, previous, worst = scaled+d-(scaled+8)>>4, transit, max(worst, d)
			if got := *j.Estimate(); (got - scaled>>4).Abs() > 1 {
				t.Fatalf("offset %v, frame %d: %v, want %v", offset, i, got, scaled>>4)
			}
		}
		if got := j.Variation().Max; got != worst {
			t.Errorf("offset %v: the largest variation is %v, want %v", offset, got, worst)
		}
	}
}

func TestBatchesDoNotEraseJitter(t *testing.T) {
	var j Jitter
	for i := range 500 {
		for range 32 {
			j.Add(time.Duration(i*10)*time.Millisecond, time.Duration(i*10+i%2)*time.Millisecond)
		}
	}
	if got := j.Estimate().Round(time.Microsecond); got != time.Millisecond {
		t.Errorf("got %v, want 1ms", got)
	}
}

func TestJitterOnACoarseClock(t *testing.T) {
	const step = 15600 * time.Microsecond
	for _, gap := range []time.Duration{100 * time.Microsecond, 7 * time.Millisecond, 20 * time.Millisecond} {
		for _, senderStep := range []time.Duration{1, step} {
			var j Jitter
			for at := time.Duration(0); at < 2000*gap; at += gap {
				j.Add(at.Truncate(senderStep), (at + 3*time.Millisecond).Truncate(step))
			}
			if got, all := *j.Estimate(), j.Variation(); got < 0 || got > step || all.Min < 0 || all.Max > step {
				t.Errorf("a frame every %v: %v of %+v, want no more than one step", gap, got, all)
			}
		}
	}
}
