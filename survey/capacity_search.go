package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
)

// The measurement: a mild overload, until a steady rate has come out of the path for a window.
const (
	overloadFactor = 1.2
	// A window has windowPoints intervals, and windowDatagrams so that one more or less is under 1%.
	minWindow, maxWindow = 300 * time.Millisecond, 2 * time.Second
	windowPoints         = 12
	windowDatagrams      = 120
	maxOverloads         = 3
)

// The hold: that rate for a second, as in RFC 9097, and lower ones if it fails.
const (
	holdTime, minHold = time.Second, 200 * time.Millisecond
	// holdMargin covers the error of the measurement.
	holdMargin = 0.002
	// firstStep is the first reduction. Each is four times the one before.
	firstStep = 0.005
	// resolution is the gap between a rate that held and one that did not at which to stop.
	resolution = 0.02
	maxHolds   = 10
	// Loss is put down to the load if it is significant standard errors above that at
	// lower rates. Below certain, a trial at half the rate comes first.
	significant, certain = 2.5, 5
	controlTime          = 500 * time.Millisecond
)

// busyCores is the use of a processor from which a sender that falls short lacks CPU, and
// is not only waiting for its own interface.
const busyCores = 0.75

// A rateSearch is the three steps above. Since its figure is what came out of an overloaded
// path in the end, a token bucket's burst is no part of it.
type rateSearch struct {
	*trialRunner
	maxLoss float64
	maxRate speedtest.Rate
	onTrial func(CapacityTrial)

	done   []*rateTrial
	trials []CapacityTrial
	// best is the answer so far, in case the bytes run out.
	best foundRate
	// admitted is the highest rate that the server allows, if it has refused one without naming a limit.
	admitted speedtest.Rate
	// random is loss that was first taken for overload.
	random lossCount
}

type foundRate struct {
	rate  speedtest.Rate
	limit CapacityLimit
	loss  *float64
}

func (s *rateSearch) search(ctx context.Context) (foundRate, error) {
	err := s.steps(ctx)
	if errors.Is(err, ErrMaxBytes) && s.best.rate > 0 {
		s.best.limit, err = LimitMaxBytes, nil
	}
	return s.best, err
}

func (s *rateSearch) steps(ctx context.Context) error {
	for rate, tries := firstRate, 1; ; tries++ {
		last, err := s.ramp(ctx, rate)
		if err == nil && last.overloaded {
			last, err = s.measure(ctx, last.delivered)
		}
		if err == nil {
			err = s.hold(ctx, last)
		}
		if err != nil {
			return err
		}
		// Heavy random loss looks like overload, until it shows at a lower rate too.
		if tries == maxOverloads || !last.overloaded || last.queueGrew() || float64(last.delivered/last.offered) < (1+keptUp)/2*(1-*s.best.loss) {
			return nil
		}
		s.random = s.done[len(s.done)-1].losses()
		rate = last.offered * rampFactor
	}
}

// ramp returns the first trial that overloaded the path, or that reached a cap.
func (s *rateSearch) ramp(ctx context.Context, rate speedtest.Rate) (*rateTrial, error) {
	for length := rampTime; ; {
		t := &rateTrial{offered: rate, length: length, interval: length * 5 / 4, background: s.random.share()}
		if err := s.try(ctx, t); err != nil {
			return nil, err
		}
		// Jitter spreads the arrivals as a queue does, and chance may take several of a few datagrams.
		spread := speedtest.Rate(1 + min(3*t.jitter.Seconds()/t.length.Seconds(), 0.25))
		least := speedtest.Rate((rampKeptUp - 0.7/math.Sqrt(max(t.losses().sent, 4))) * (1 - t.background))
		t.overloaded = t.overloaded && t.delivered*spread < least*t.offered
		if s.record(t); t.overloaded || t.capped != "" {
			return t, nil
		}
		rate, length = rampFactor*t.delivered/speedtest.Rate(1-t.background), min(max(length, 8*t.jitter), minWindow)
	}
}

// measure returns a trial that overloaded the path mildly, or that reached a cap.
func (s *rateSearch) measure(ctx context.Context, rough speedtest.Rate) (*rateTrial, error) {
	factor, growth := speedtest.Rate(overloadFactor), speedtest.Rate(2)
	for overloads := 0; ; {
		t := s.watchedTrial(rough)
		t.offered, t.length = factor*rough/speedtest.Rate(1-t.background), t.window*3/2+minWindow
		if t.interval = (t.window / windowPoints).Truncate(time.Millisecond); t.upload && s.done[0].res.PlainPeer {
			t.length = t.window + minWindow // it cannot be stopped early
		}
		t.window = windowPoints * t.interval
		if err := s.try(ctx, t); err != nil {
			return nil, err
		}
		s.record(t)
		if !t.overloaded {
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
		refill := min(end.arrived/t.datagrams(t.delivered)-end.at, 3*t.res.Streams[0].RTT.Seconds())
		rough, factor = t.delivered, speedtest.Rate(overloadFactor+min(max(refill, 0)/s.watchedTrial(t.delivered).window.Seconds(), 0.5))
	}
}

// watchedTrial returns a trial with the window and the background loss that suit a path of some rate.
func (s *rateSearch) watchedTrial(rate speedtest.Rate) *rateTrial {
	t := &rateTrial{payload: s.base.PayloadSize, upload: s.base.Direction == speedtest.Upload, background: s.lossBelow(rate).share()}
	t.window = min(max(time.Duration(windowDatagrams/t.datagrams(rate)*1e9), minWindow), maxWindow)
	return t
}

// hold sets s.best to the highest rate that holds, up to that of a measurement.
func (s *rateSearch) hold(ctx context.Context, measured *rateTrial) error {
	rate, limit := measured.offered, measured.capped
	if measured.overloaded {
		rate, limit = measured.delivered*(1-holdMargin), LimitPath
	}
	// A path with no room for a second datagram idles after each drop, so it delivers less
	// when it is overloaded. Its limit may be anywhere up to what it was offered.
	var held, failed speedtest.Rate
	if t := measured; t.overloaded && len(t.curve) > 0 && t.curve.absorbed(t.datagrams(t.offered+t.reports()), t.datagrams(t.delivered)) < 1.5 {
		failed = t.offered
	}
	for step, holds := firstStep, 1; ; holds++ {
		t := s.watchedTrial(rate)
		t.interval, t.background = (t.window / 6).Truncate(time.Millisecond), s.lossBelow(rate).generousShare()
		if t.offered, t.length = rate, holdTime; limit == LimitPath {
			t.offered = max(rate-t.reports(), rate/2)
		}
		if err := s.try(ctx, t); err != nil {
			return err
		}
		t.overloaded = t.overloaded || t.queueGrew()
		lossy, err := s.losesTooMuch(ctx, t, measured, held > 0)
		if err != nil {
			return err
		}
		switch {
		case !t.overloaded && !lossy:
			held, s.best = rate, foundRate{rate, s.blame(limit, measured, t), new(t.losses().share())}
		case held == 0 && t.measured:
			// A long burst has given out, or the path has changed.
			measured, limit, failed, rate = t, LimitPath, 0, min(t.delivered, rate)*(1-holdMargin)
			if holds < maxHolds {
				continue
			}
		default:
			failed, limit = rate, LimitPath
		}
		switch {
		case held > 0 && (failed <= held*(1+resolution) || holds >= maxHolds):
			return nil
		case held > 0:
			rate = (held + failed) / 2
		case holds >= maxHolds:
			return fmt.Errorf("no rate down to %v crossed the path without a growing queue or loss over %.4g%%", t.offered, 100*s.maxLoss)
		default:
			short := 1 - float64(t.delivered/t.offered)/(1-t.background)
			rate, step = rate*speedtest.Rate(1-min(max(step, short), 0.5)), 4*step
		}
	}
}

// losesTooMuch records a hold, and reports whether its load caused more loss than the bound.
// If strict is set, a lower rate has held, and so there is no benefit of the doubt.
func (s *rateSearch) losesTooMuch(ctx context.Context, t, measured *rateTrial, strict bool) (bool, error) {
	base := s.lossBelow(t.offered)
	over := t.losses().share()-base.share() > s.maxLoss
	score := t.losses().above(base, s.maxLoss)
	doubtful := over && !t.overloaded && !strict && score < certain
	t.overloaded = t.overloaded || over && !doubtful
	// Loss that shows at lower rates, or that a real overload did not raise, is not the load's.
	random := base.lost > 0 || measured.overloaded && measured.losses().above(t.losses(), 0) < significant
	if s.record(t); !doubtful || random && score < significant {
		return over && !doubtful, nil
	}
	control := &rateTrial{offered: t.offered / 2, length: controlTime}
	if err := s.try(ctx, control); err != nil {
		return false, err
	}
	control.overloaded = false
	s.record(control)
	return t.losses().above(s.lossBelow(t.offered), s.maxLoss) >= significant, nil
}

// lossBelow totals the trials that were well below a rate.
func (s *rateSearch) lossBelow(rate speedtest.Rate) lossCount {
	total := s.random
	for _, t := range s.done {
		if losses := t.losses(); !t.overloaded && t.offered <= 0.7*rate {
			total = lossCount{total.lost + losses.lost, total.sent + losses.sent}
		}
	}
	return total
}

// blame returns the end whose processor was the limit of a measurement, or else limit. Only
// a trial that ran to its end, such as held, says how busy the ends were.
func (s *rateSearch) blame(limit CapacityLimit, measured, held *rateTrial) CapacityLimit {
	sender, receiver, senderCores := LimitClientCPU, LimitServerCPU, held.res.ClientCPU
	if !held.upload {
		sender, receiver, senderCores = receiver, sender, held.res.ServerCPU
	}
	busy := *cmp.Or(senderCores, new(0.0)) >= busyCores ||
		slices.ContainsFunc(s.done, func(t *rateTrial) bool { return hasFinding(t.res, speedtest.FindingCPUBound) })
	switch got := &measured.flow.Receiver; {
	case limit != LimitPath:
	case got.Lost > 0 && *cmp.Or(got.LocalDrops, new(int64)) > 0:
		return receiver
	case busy && measured.flow.Sender.Rate < measured.delivered/keptUp && measured.senderFellShort():
		return sender
	}
	return limit
}

// try runs a trial, at a lower rate or for less time if a cap or the server demands it.
func (s *rateSearch) try(ctx context.Context, t *rateTrial) error {
	t.payload, t.upload = s.base.PayloadSize, s.base.Direction == speedtest.Upload
	for wanted := t.length; ; {
		spent, limits, _ := s.state()
		lower := func(most speedtest.Rate, why CapacityLimit) {
			if t.offered >= most {
				t.offered, t.capped = most, why
			}
		}
		lower(min(s.maxRate, topRate), LimitMaxRate)
		lower(min(limits.rate, cmp.Or(s.admitted, speedtest.Unlimited)), LimitServer)
		// The last datagram may be due just before the end.
		bits := func(bytes int64) float64 { return 8 * float64(bytes-int64(cmp.Or(t.payload, udp.SafePayload))) }
		least := min(wanted, minHold, limits.duration)
		if most := speedtest.Rate(bits(limits.bytes) / min(minHold, limits.duration).Seconds()); most >= speedtest.KbitPerSecond {
			lower(most, LimitServer)
		}
		seconds := min(wanted.Seconds(), limits.duration.Seconds(), max(bits(limits.bytes)/float64(t.offered), least.Seconds()))
		if seconds = min(seconds, bits(s.maxBytes-spent)/float64(t.offered)); seconds < least.Seconds() {
			return ErrMaxBytes
		}
		t.length = max(time.Duration(seconds*1e9).Truncate(time.Millisecond), min(least, time.Millisecond))
		switch err := t.run(ctx, s.trialRunner); {
		case errors.Is(err, errNewLimit):
		case errors.Is(err, speedtest.ErrRefused) && errors.As(err, new(*speedtest.PeerError)) && t.offered > s.fastest() && len(s.done) > 0:
			s.admitted = s.fastest()
		case err != nil:
			return err
		default:
			s.base.PayloadSize = t.payload
			return nil
		}
	}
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
	s.done, s.trials = append(s.done, t), append(s.trials, trial)
	if s.best.loss == nil && (t.overloaded || t.delivered > s.best.rate) {
		s.best.rate = t.delivered
	}
	if s.onTrial != nil {
		s.onTrial(trial)
	}
}
