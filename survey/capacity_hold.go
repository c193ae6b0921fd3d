package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
)

// The hold: the measured rate for a second, as in RFC 9097, and lower ones if that fails.
const (
	holdTime, minHold = time.Second, 200 * time.Millisecond
	// The first hold gives way, down to shortHold, so as to end by holdBy. With its reports, a search
	// then takes 4 s at a round trip of up to holdByRTT. On a longer path, holdBy grows in step.
	shortHold, holdBy, holdByRTT = 600 * time.Millisecond, 3400 * time.Millisecond, 50 * time.Millisecond
	// holdMargin covers the error of the measurement.
	holdMargin = 0.002
	// firstStep is the first reduction. Each is four times the one before, up to maxStep.
	firstStep, maxStep = 0.005, 0.3
	// slowEndStep is the reduction when a processor is the limit, which varies from moment to moment.
	slowEndStep = 0.15
	// resolution is the gap between a rate that held and one that did not at which to stop.
	resolution = 0.015
	// After refiningHolds, a rate that has held will do.
	refiningHolds, maxHolds = 7, 10
)

// Loss is put down to the load if it is significant standard errors above that at lower rates.
// Below certain, or if it is heavyLoss, a control trial at half the rate comes first.
const (
	significant, certain = 3, 5
	heavyLoss            = 0.1
	controlTime          = 500 * time.Millisecond
)

// A sender that falls short may only be waiting for its own interface. It lacks CPU if it
// uses busyCores, or cannot repeat a rate that it has reached although no queue is in its way.
const busyCores = 0.75

// errRandomLoss means that what was taken for overload shows at lower rates too.
var errRandomLoss = errors.New("the path loses too much at every rate to tell its capacity")

// hold sets s.best to the highest rate that holds, up to that of a measurement.
func (s *rateSearch) hold(ctx context.Context, measured *rateTrial) error {
	rate, limit := measured.offered, measured.capped
	if measured.overloaded {
		rate, limit = measured.delivered*(1-holdMargin), LimitPath
	}
	// The answer is from held up to below ceiling.
	held, ceiling, collapses := speedtest.Rate(0), rate, measured.foundNoQueue()
	if collapses {
		ceiling = measured.offered
	}
	for step, holds := firstStep, 1; ; holds++ {
		t, err := s.holdOnce(ctx, rate, limit == LimitPath, held > 0, measured)
		if err != nil {
			return err
		}
		if !t.overloaded {
			if held = rate; t.capped != "" {
				held, ceiling, limit = t.offered, t.offered, t.capped
			}
			if t.senderWasLimit() && (!measured.overloaded || measured.senderWasLimit()) {
				held = min(held, t.flow.Rate) // the path has not been seen to deliver more
			}
			s.best = foundRate{held, limit, new(t.losses().share())}
		} else if ceiling, limit = rate, LimitPath; !collapses && !t.senderWasLimit() {
			// A rate above what came out of the path would hold only on a bucket that has refilled.
			ceiling = min(rate, t.delivered/speedtest.Rate(1-s.lossBelow(rate).share()))
		}
		slowEnd := s.slowEnd(measured)
		if holds == 1 && t.overloaded && slowEnd == "" && ceiling < rate*(1-2*resolution) {
			// A long burst may have given out part of the way through, or other traffic come and gone.
			again, err := s.measure(ctx, ceiling, drainFactor)
			if err != nil {
				return err
			}
			if ceiling = rate; again.overloaded && again.delivered < rate {
				measured, ceiling = again, again.delivered
			}
		}
		if held > 0 {
			s.best.limit = cmp.Or(slowEnd, s.best.limit)
		}
		switch {
		case held > 0 && (ceiling <= held*(1+resolution) || holds >= refiningHolds || slowEnd != ""):
			return nil
		case held > 0:
			rate = (held + ceiling) / 2
		case holds >= maxHolds:
			return fmt.Errorf("no rate down to %v crossed the path without a growing queue or loss over %.4g%%", t.offered, 100*s.maxLoss)
		case slowEnd != "":
			rate = ceiling * (1 - slowEndStep)
		default:
			rate, step = min(ceiling*(1-holdMargin), rate*speedtest.Rate(1-step)), min(4*step, maxStep)
		}
	}
}

// holdOnce returns a trial that is overloaded unless the rate held. If the rate fills the path,
// the sender's reports have to be part of it. If a lower one has held, loss does not get
// the benefit of the doubt.
func (s *rateSearch) holdOnce(ctx context.Context, rate speedtest.Rate, fills, lowerHeld bool, measured *rateTrial) (*rateTrial, error) {
	base, window := s.lossBelow(rate), s.window(rate)
	t := &rateTrial{
		trialTerms: s.terms, offered: rate, length: holdTime, window: window, interval: (window / 6).Truncate(time.Millisecond),
		background: base.generousShare(), maxLoss: &s.maxLoss,
	}
	if s.done[len(s.done)-1] == measured {
		left := time.Duration(float64(holdBy)*max(float64(t.rtt)/float64(holdByRTT), 1)) - time.Since(s.done[0].res.Start)
		t.length = min(max(left, shortHold), holdTime)
	}
	if fills {
		t.offered = max(rate-t.reports(), rate/2)
	}
	unwatched := &rateTrial{offered: t.offered, length: t.length, interval: plainInterval, background: t.background}
	if err := s.try(ctx, t); err != nil {
		return nil, err
	}
	// What is seen live cannot tell a late sender from a queue.
	if t.stopped && t.senderWasLimit() {
		s.record(t)
		t = unwatched
		if err := s.try(ctx, t); err != nil {
			return nil, err
		}
	}
	t.overloaded = t.overloaded && !t.senderWasLimit()
	losses, queued := t.losses(), t.queueGrew()
	lossy := losses.share()-base.share() > s.maxLoss
	t.overloaded = t.overloaded || queued || lossy && (lowerHeld || losses.above(base) >= certain || t.receiverFellShort())
	s.record(t)

	doubtful := !t.overloaded && lossy && (base.lost == 0 || losses.above(base) >= significant)
	if doubtful || t.overloaded && !queued && !lowerHeld && losses.share() >= heavyLoss && losses.above(base) < certain {
		control := &rateTrial{offered: t.offered / 2, length: controlTime, interval: plainInterval}
		if err := s.try(ctx, control); err != nil {
			return nil, err
		}
		control.overloaded = false
		s.record(control)
		base = s.lossBelow(rate)
		t.overloaded = t.overloaded || losses.above(base) >= significant
		if t.overloaded && control.losses().share() >= heavyLoss && losses.above(base) < significant {
			s.random = base.plus(losses)
			return nil, errRandomLoss
		}
	}
	// The measurement was of no overload if loss alone explains it.
	if !t.overloaded && lossy && measured.overloaded && !measured.queueGrew() && measured.losses().above(losses) < 1 {
		s.random = losses
		return nil, errRandomLoss
	}
	return t, nil
}

// lossBelow totals the loss that has nothing to do with load. That is in the trials well
// below a rate, but for any that lost clearly more than the slower ones.
func (s *rateSearch) lossBelow(rate speedtest.Rate) lossCount {
	total := s.random
	for _, t := range slices.SortedFunc(slices.Values(s.done), func(a, b *rateTrial) int { return cmp.Compare(a.offered, b.offered) }) {
		if !t.overloaded && t.offered <= 0.7*rate && !t.receiverFellShort() && t.losses().above(total) < significant {
			total = total.plus(t.losses())
		}
	}
	return total
}

// slowEnd returns the end whose processor has been the limit since a measurement, or "".
func (s *rateSearch) slowEnd(measured *rateTrial) CapacityLimit {
	sender, receiver := LimitClientCPU, LimitServerCPU
	if !s.terms.upload {
		sender, receiver = receiver, sender
	}
	var cores float64
	for _, t := range s.done {
		if t.offered >= measured.delivered/2 {
			cores = max(cores, t.senderCores())
		}
		if hasFinding(t.res, speedtest.FindingCPUBound) {
			cores = max(cores, busyCores)
		}
	}
	for _, t := range s.done[slices.Index(s.done, measured):] {
		switch {
		case t.overloaded && t.receiverFellShort():
			return receiver
		case measured.measured && !measured.senderFellShort() && t.offered > keptUp*measured.delivered:
			// The path was seen to be the limit, whatever befell the sender later.
		case t.senderWasLimit() && (cores >= busyCores || t != measured && !t.overloaded):
			return sender
		}
	}
	return ""
}
