package survey

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/stats"
)

const (
	// A path is overloaded if it delivers less than keptUp of what it should.
	keptUp = 0.93
	// maxExcess is how far a trial may get ahead of the path before it is stopped, however
	// little it has measured. It bounds the queue that a trial builds.
	maxExcess = 300 * time.Millisecond
	// steadyShare is how closely the halves of a measurement must agree, beyond the error of counting.
	steadyShare = 0.01
	// maxGrowth is the most that the delay may rise in a trial that holds. It is RFC 9097's
	// lower threshold.
	maxGrowth = 30 * time.Millisecond
	// statusBytes is about the size of the reports that a sender puts between its data.
	statusBytes = 95
	// minCurve is the fewest points that are judged by their halves.
	minCurve = 5
)

// errOverloaded stops a trial. The server's log shows it.
var errOverloaded = errors.New("the capacity search has seen the path's limit")

// A rateTrial is one test at one rate.
type rateTrial struct {
	offered speedtest.Rate
	length  time.Duration
	// If window is set, the trial is watched at each interval, and stops once it has seen
	// so long an overload.
	interval, window time.Duration
	// background is the share of datagrams that the path is expected to lose anyway.
	background float64
	upload     bool
	payload    int // in each datagram, or 0 until a first trial has shown the default
	// capped is set if that limit lowered the offered rate.
	capped CapacityLimit

	curve   arrivalCurve
	jitter  time.Duration
	stopped bool
	res     *speedtest.Result
	flow    *speedtest.Flow

	// delivered is the rate of arrivals. If measured is set, it is from a whole window of
	// steady overload.
	delivered            speedtest.Rate
	overloaded, measured bool
}

// run runs the trial and judges it.
func (t *rateTrial) run(ctx context.Context, r *trialRunner) (err error) {
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	config := r.base
	config.Rate, config.Duration, config.Interval = t.offered, t.length, t.interval
	config.OnInterval = func(_ speedtest.Direction, interval stats.Interval) {
		// A plain server does not say when an upload arrives.
		if t.window > 0 && !t.stopped && !interval.Offered && interval.End <= t.length && interval.End%t.interval == 0 {
			if t.watch(interval); t.stopped {
				stop(errOverloaded)
			}
		}
	}
	if t.res, err = r.run(watched, config, true); err != nil && (!t.stopped || ctx.Err() != nil) {
		return err
	}
	t.flow, t.payload = cmp.Or(t.res.Upload, t.res.Download), t.res.Settings.PayloadSize
	if !t.overloaded {
		t.judgeTotals()
	}
	return nil
}

// watch judges the trial so far.
func (t *rateTrial) watch(interval stats.Interval) {
	t.curve, t.jitter = t.curve.add(interval), *cmp.Or(interval.Jitter, &t.jitter)
	expected := t.datagrams(t.offered) * (1 - t.background)
	behind := t.curve.behindSince(expected, 1+t.countError())
	if t.overloaded, t.measured = false, false; len(behind) < 3 {
		return
	}
	recent := behind.tail(t.window.Seconds())
	first, second := recent.halves()
	early, late, rate := first.slope(arrived), second.slope(arrived), recent.rate()
	if t.overloaded = max(early, late) < keptUp*expected; !t.overloaded {
		return
	}
	steady := math.Abs(early-late) <= steadyShare*rate+t.countError()/second.seconds()
	if !steady && early > late && len(recent) >= minCurve && recent.seconds() < t.window.Seconds() {
		rate = late // a burst is giving out
	}
	t.delivered = t.bits(rate) + t.reports()
	t.measured = steady && recent.seconds() >= t.window.Seconds()
	// Silence is an outage, which says nothing of the rate, and which the sender deals with itself.
	if t.overloaded = late > 0; t.overloaded {
		t.stopped = t.measured || expected*t.curve.last().at-t.curve.last().arrived > maxExcess.Seconds()*rate
	}
}

// judgeTotals is for a trial that ran to its end, with no sign of overload in its intervals.
func (t *rateTrial) judgeTotals() {
	t.delivered, t.jitter = t.flow.Rate, *cmp.Or(t.flow.Receiver.Jitter, new(time.Duration))
	if t.flow.Timing == speedtest.TimedByRoundTrip && t.flow.Receiver.Lost > 0 && t.flow.Elapsed > t.length+time.Second {
		// A plain server's report was asked for again, which takes a second.
		t.delivered = stats.RateOf(t.flow.Receiver.Bytes, t.length)
	}
	// The time of a few arrivals can be a round trip too long, and their intervals bound it.
	for _, last := range slices.Backward(t.flow.Intervals) {
		if last.Bytes > 0 && !last.Offered && t.flow.Timing == speedtest.TimedFromFirstWrite {
			t.delivered = max(t.delivered, stats.RateOf(t.flow.Receiver.Bytes, max(last.Start+t.res.Settings.Interval, t.length)))
			break
		}
	}
	if len(t.curve) == 0 {
		t.overloaded = t.delivered < keptUp*t.offered*speedtest.Rate(1-t.background)
		t.measured = t.overloaded
	}
}

// queueGrew reports whether the delay rose by much, or was still rising at the end.
func (t *rateTrial) queueGrew() bool {
	if len(t.curve) < minCurve {
		return t.flow.Elapsed-t.flow.Sender.Elapsed > maxGrowth+3*t.jitter || t.senderFellShort()
	}
	offered := t.datagrams(t.offered)
	rising := func(c arrivalCurve) bool { return c.slope(passed) < (1-steadyShare)*offered-t.countError()/c.seconds() }
	end := t.curve.last()
	return offered*end.at-passed(end) > offered*maxGrowth.Seconds()+t.countError() ||
		rising(t.curve.tail(end.at/2)) && rising(t.curve.tail(end.at/4))
}

func (t *rateTrial) senderFellShort() bool { return hasFinding(t.res, speedtest.FindingSenderShort) }

// losses returns how many datagrams were lost, and of how many.
func (t *rateTrial) losses() lossCount {
	r := &t.flow.Receiver
	return lossCount{float64(r.Lost), float64(r.Packets + r.Lost)}
}

// countError is by how many datagrams a count at one instant may be off. Jitter moves
// some across the instant, and random loss takes an uneven number.
func (t *rateTrial) countError() float64 {
	perSecond := t.datagrams(t.offered)
	return 1.5 + 2*math.Sqrt(perSecond*(t.jitter.Seconds()+t.background*t.window.Seconds()/2))
}

// reports returns the payload rate that the sender's own reports take from the path. It
// sends a keepalive in each interval, 100 ms apart at least, and a client answers each
// interval of an upload.
func (t *rateTrial) reports() speedtest.Rate {
	perSecond := 1 / max(t.interval.Seconds(), 0.1)
	if t.upload {
		perSecond += 1 / t.interval.Seconds()
	}
	return t.bits(perSecond * statusBytes / float64(frame.HeaderSize+t.payload))
}

func (t *rateTrial) datagrams(rate speedtest.Rate) float64 {
	return float64(rate) / 8 / float64(t.payload)
}

func (t *rateTrial) bits(datagrams float64) speedtest.Rate {
	return speedtest.Rate(datagrams * 8 * float64(t.payload))
}

// A lossCount is so many datagrams lost of so many sent.
type lossCount struct{ lost, sent float64 }

func (c lossCount) share() float64 { return c.lost / max(c.sent, 1) }

// generousShare allows for the loss that a few datagrams may have been spared.
func (c lossCount) generousShare() float64 { return (c.lost + 2) / (c.sent + 20) }

// above returns by how many standard errors c's share exceeds that of base by more than bound.
func (c lossCount) above(base lossCount, bound float64) float64 {
	excess := c.share() - base.share() - bound
	if excess <= 0 || base.sent == 0 {
		return 0
	}
	both := lossCount{c.lost + base.lost, c.sent + base.sent}.share()
	return excess / math.Sqrt(both*(1-both)*(1/c.sent+1/base.sent))
}
