package survey

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/udp"
)

// The ramp: brief trials, each far above the last, until the path falls well behind.
const (
	firstRate  = 4 * speedtest.MbitPerSecond
	rampFactor = 6
	rampTime   = 40 * time.Millisecond
	// rampKeptUp is less than [keptUp], since a short delay is a large part of such a trial.
	rampKeptUp = 0.85
	// topRate ends the ramp on a line that takes anything at once.
	topRate = 1000 * speedtest.GbitPerSecond
	// maxRamps bounds the new starts after random loss was taken for overload.
	maxRamps = 3
)

// The measurement: a mild overload, until a steady rate has come out of the path for a window.
const (
	overloadFactor = 1.2
	// drainFactor is for a path that may have a token bucket to empty first.
	drainFactor = 1.7
	// A window has windowPoints intervals, and windowDatagrams so that one more or less is under 1%.
	minWindow, maxWindow = 300 * time.Millisecond, 3 * time.Second
	windowPoints         = 12
	windowDatagrams      = 120
	maxOverloads         = 3
)

// A rateSearch ramps up, measures, and holds what it has measured. Since its figure is what
// came out of an overloaded path in the end, a token bucket's burst is no part of it.
type rateSearch struct {
	*trialRunner
	maxLoss float64
	maxRate speedtest.Rate
	onTrial func(CapacityTrial)

	terms  trialTerms
	done   []*rateTrial
	trials []CapacityTrial
	// best is the answer so far, in case the bytes run out.
	best foundRate
	// refused is the lowest rate that the server has refused without naming a limit, or 0.
	refused speedtest.Rate
	// random is loss that was first taken for overload.
	random lossCount
}

type foundRate struct {
	rate  speedtest.Rate
	limit CapacityLimit
	loss  *float64 // nil until the rate has held
}

func (s *rateSearch) search(ctx context.Context) (foundRate, error) {
	s.terms = trialTerms{upload: s.base.Direction == speedtest.Upload, payload: s.base.PayloadSize}
	err := errRandomLoss
	for ramps := 0; ramps < maxRamps && errors.Is(err, errRandomLoss); ramps++ {
		var last *rateTrial
		s.best.loss = nil
		if last, err = s.ramp(ctx, max(firstRate, s.best.rate)); err == nil && last.overloaded {
			last, err = s.measure(ctx, last.delivered, overloadFactor)
		}
		if err == nil {
			err = s.hold(ctx, last)
		}
	}
	if errors.Is(err, ErrMaxBytes) && s.best.rate > 0 {
		s.best.limit, err = LimitMaxBytes, nil
	}
	return s.best, err
}

// ramp returns the first trial that overloaded the path, or that reached a cap.
func (s *rateSearch) ramp(ctx context.Context, rate speedtest.Rate) (*rateTrial, error) {
	for length := rampTime; ; {
		t := &rateTrial{offered: rate, length: length, interval: length * 5 / 4, background: s.random.share()}
		wasPlain := s.terms.plain
		if err := s.try(ctx, t); err != nil {
			return nil, err
		}
		if t.plain && t.upload && !wasPlain {
			continue // it needs another interval
		}
		// Jitter spreads the arrivals as a queue does, and chance may take several of a few datagrams.
		share := float64(t.delivered/t.offered) * (1 + min(3*t.jitter.Seconds()/t.length.Seconds(), 0.25))
		t.overloaded = t.overloaded && share < (rampKeptUp-0.7/math.Sqrt(max(t.losses().sent, 4)))*(1-t.background)
		t.overloaded = t.overloaded && !s.senderHasMore(t)
		if s.record(t); t.overloaded || t.capped != "" {
			return t, nil
		}
		rate, length = rampFactor*t.offered, min(max(length, 8*t.jitter), minWindow)
		if share < keptUp*(1-t.losses().share()) && t.flow.Timing != speedtest.TimedFromFirstWrite && !t.senderWasLimit() {
			rate = 2 * t.offered // a queue has begun to grow
		}
	}
}

// measure returns a trial that overloaded the path mildly, or that reached a cap.
func (s *rateSearch) measure(ctx context.Context, rough speedtest.Rate, factor float64) (*rateTrial, error) {
	growth, lastSent := 2.0, speedtest.Rate(0)
	for overloads := 0; ; {
		t := &rateTrial{interval: (s.window(rough) / windowPoints).Truncate(time.Millisecond), background: s.lossBelow(rough).share()}
		t.offered, t.window = rough*speedtest.Rate(factor/(1-t.background)), windowPoints*t.interval
		if t.length = t.window + minWindow; !s.terms.plain {
			t.length += t.window / 2 // it can be stopped early
		}
		if err := s.try(ctx, t); err != nil {
			return nil, err
		}
		// A sender that is held up now and then sends more if it aims higher.
		t.overloaded = t.overloaded && !(t.senderWasLimit() && t.flow.Sender.Rate > overloadFactor*lastSent)
		lastSent = t.flow.Sender.Rate
		if s.record(t); !t.overloaded {
			if t.capped != "" {
				return t, nil
			}
			rough, factor, growth = t.offered*speedtest.Rate(1-t.background), growth, min(growth*growth, rampFactor)
			continue
		}
		if overloads++; t.measured || overloads == maxOverloads {
			return t, nil
		}
		// A token bucket refills until the next trial begins, which has to use that up first.
		end := t.curve.last()
		refill := min(max(end.arrived/t.datagrams(t.delivered)-end.at, 0), 3*t.rtt.Seconds())
		rough, factor = t.delivered, min(overloadFactor+refill/s.window(t.delivered).Seconds(), drainFactor)
		if t.flow.Sender.Rate > 0 { // and a sender that falls short has to aim higher
			factor *= min(max(float64(t.offered/t.flow.Sender.Rate), 1), 2)
		}
		growth, lastSent = 2, 0
	}
}

// senderHasMore reports whether a sender that fell short still sent twice its best so far.
func (s *rateSearch) senderHasMore(t *rateTrial) bool {
	return t.senderWasLimit() && !slices.ContainsFunc(s.done, func(earlier *rateTrial) bool { return 2*earlier.flow.Sender.Rate > t.flow.Sender.Rate })
}

// window returns how long it takes to measure a path of some rate.
func (s *rateSearch) window(rate speedtest.Rate) time.Duration {
	return max(time.Duration(min(windowDatagrams/s.terms.datagrams(rate), maxWindow.Seconds())*1e9), minWindow)
}

// try runs a trial, at a lower rate or for less time if a cap or the server demands it.
func (s *rateSearch) try(ctx context.Context, t *rateTrial) error {
	t.trialTerms = s.terms
	for wanted, silences := t.length, 0; ; {
		spent, limits, _ := s.state()
		if err := s.fit(t, wanted, limits, s.maxBytes-spent); err != nil {
			return err
		}
		switch err := t.run(ctx, s.trialRunner, limits); {
		case errors.Is(err, errNewLimit):
		case errors.Is(err, speedtest.ErrNoData) && silences == 0:
			silences++ // a brief outage can take all of a trial
		case isRefusal(err) && t.offered > s.fastest() && len(s.done) > 0:
			s.refused = t.offered
		case err != nil:
			return err
		default:
			s.terms = t.trialTerms
			return nil
		}
	}
}

// fit sets a trial's length, and may lower its rate. If the server limits a test's bytes, the
// rate gives way only once the length is down to minHold.
func (s *rateSearch) fit(t *rateTrial, wanted time.Duration, limits serverLimits, bytesLeft int64) error {
	lower := func(most speedtest.Rate, why CapacityLimit) {
		if t.offered >= most {
			t.offered, t.capped = most, why
		}
	}
	// The last datagram may be due just before the end.
	bits := func(bytes int64) float64 { return 8 * float64(bytes-int64(cmp.Or(t.payload, udp.SafePayload))) }
	lower(min(s.maxRate, topRate), LimitMaxRate)
	lower(limits.rate, LimitServer)
	lower(max(speedtest.Rate(bits(limits.bytes)/min(minHold, limits.duration).Seconds()), speedtest.KbitPerSecond), LimitServer)
	if allowed := s.fastest(); s.refused > 0 && s.refused <= allowed*(1+resolution) {
		lower(allowed, LimitServer)
	} else if s.refused > 0 && t.offered >= s.refused {
		t.offered = (allowed + s.refused) / 2
	}
	least := min(wanted, minHold, limits.duration).Seconds()
	seconds := min(wanted.Seconds(), limits.duration.Seconds(), max(bits(limits.bytes)/float64(t.offered), least))
	if seconds = min(seconds, bits(bytesLeft)/float64(t.offered)); seconds < least {
		return ErrMaxBytes
	}
	t.length = time.Duration(seconds * 1e9)
	return nil
}

// fastest returns the highest rate that has been tried.
func (s *rateSearch) fastest() (rate speedtest.Rate) {
	for _, t := range s.done {
		rate = max(rate, t.offered)
	}
	return rate
}

func (s *rateSearch) record(t *rateTrial) {
	trial := CapacityTrial{Offered: t.offered, Delivered: t.delivered, Loss: t.losses().share(), Overloaded: t.overloaded, Elapsed: time.Since(t.res.Start)}
	if !t.overloaded && !t.stopped && t.window > 0 {
		trial.Delivered = t.flow.Rate // which is exact, and a curve is not
	}
	s.done, s.trials = append(s.done, t), append(s.trials, trial)
	if s.best.loss == nil && (t.overloaded || trial.Delivered > s.best.rate) {
		s.best.rate = trial.Delivered
	}
	if s.onTrial != nil {
		s.onTrial(trial)
	}
}
