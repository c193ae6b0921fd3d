package finetime

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// readCost is how long a host takes to read either clock.
const readCost = time.Microsecond

// A host has a clock that ticks, and a counter that may run at the wrong speed.
type host struct {
	refiner
	elapsed time.Duration
	jumped  time.Duration // by the counter alone
	holdUp  func()        // runs before and after each reading of the counter
}

func newHost(tick time.Duration, speed float64) *host {
	h, boot := &host{elapsed: time.Hour + tick/3, holdUp: func() {}}, time.Now()
	h.coarse = func() time.Time {
		h.elapsed += readCost
		return boot.Add(h.elapsed.Truncate(tick))
	}
	h.fine = func() time.Duration {
		h.holdUp()
		defer h.holdUp()
		h.elapsed += readCost
		return time.Duration(float64(h.elapsed)*speed) + h.jumped
	}
	return h
}

func TestIntervalsAreTrueFromTheFirstReading(t *testing.T) {
	for _, tick := range []time.Duration{500 * time.Microsecond, time.Millisecond, maxTick} {
		h, random := newHost(tick, 1), rand.New(rand.NewPCG(1, 1))
		for range 1000 {
			sent, want := h.now(), time.Duration(random.Int64N(1<<random.IntN(30)))
			h.elapsed += want
			if got := h.now().Sub(sent); (got - want).Abs() > 10*readCost {
				t.Fatalf("with a tick of %v, %v read as %v", tick, want, got)
			}
		}
	}
}

func TestAThreadThatIsHeldUpDoesNotMoveTheClock(t *testing.T) {
	h := newHost(maxTick, 1)
	first, began := h.now(), h.elapsed
	h.holdUp = func() { h.elapsed += 100 * time.Millisecond }
	h.now()
	h.holdUp = func() {}
	if got, want := h.now().Sub(first), h.elapsed-began; (got - want).Abs() > 10*readCost {
		t.Errorf("%v read as %v", want, got)
	}
}

func TestABadCounterNeitherTurnsTimeBackNorLeavesTheTick(t *testing.T) {
	for _, speed := range []float64{0.9, 1, 1.1} {
		h, random := newHost(maxTick, speed), rand.New(rand.NewPCG(1, 1))
		last := h.now()
		for i := range 10_000 {
			if h.elapsed += time.Duration(random.Int64N(1 << random.IntN(25))); i%1000 == 999 {
				h.jumped += time.Duration(random.Int64N(1<<random.IntN(40))) * time.Duration(1-2*random.IntN(2))
			}
			before, now, after := h.coarse(), h.now(), h.coarse()
			if now.Before(last) || now.Before(before) || now.Sub(after) > maxTick {
				t.Fatalf("at speed %v, reading %d is %v after the last and %v after the coarse clock", speed, i, now.Sub(last), now.Sub(before))
			}
			last = now
		}
	}
}

func TestVirtualTimeIsLeftAlone(t *testing.T) {
	began := time.Now()
	r := refiner{coarse: time.Now, fine: func() time.Duration { return time.Hour }, origin: began}
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		time.Sleep(time.Microsecond)
		if now := time.Now(); !r.now().Equal(now) || !Now().Equal(now) || Since(start) != time.Microsecond {
			t.Errorf("at %v, the clocks read %v and %v", now, r.now(), Now())
		}
	})
}

func TestAYearOfCountsDoesNotOverflow(t *testing.T) {
	const year, perSecond = 365 * 24 * 3600, 3_000_000_000
	if got, want := countsToDuration(year*perSecond+perSecond/2, perSecond), year*time.Second+time.Second/2; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestThisHostsClockIsFine(t *testing.T) {
	finest := time.Hour
	for range 100 {
		start, step := Now(), time.Duration(0)
		for step == 0 {
			step = Since(start)
		}
		finest = min(finest, step)
	}
	if finest < 0 || finest > 100*time.Microsecond {
		t.Errorf("its finest step is %v", finest)
	}
}

func BenchmarkNow(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		Now()
	}
}
