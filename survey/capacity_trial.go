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
	// minExcess takes its place on a very slow path, in datagrams.
	minExcess = 20
	// steadyShare is how closely two rates must agree, beyond the error of counting.
	steadyShare = 0.01
	// maxGrowth is the most that the delay may rise in a trial that holds. It is RFC 9097's
	// lower threshold.
	maxGrowth = 30 * time.Millisecond
	// lateBurst is the most lateness that a sender makes up for, and so queues.
	lateBurst = 50 * time.Millisecond
	// statusBytes is about the size of each of the sender's own reports.
	statusBytes = 80
	// fewDatagrams in an interval give its rate to about a twentieth.
	fewDatagrams = 20
	// minCurve is the fewest points that are judged by their parts.
	minCurve = 5
	// plainInterval is the longest that a HELLO waits to be repeated. A plain server's
	// answer does not say which it is for, so a repeat spoils the round trip.
	plainInterval = 250 * time.Millisecond
)

// errOverloaded stops a trial.
var errOverloaded = errors.New("the capacity search has seen the path's limit")

// A rateTrial is one test at one rate.
type rateTrial struct {
	trialTerms
	offered          speedtest.Rate
	length, interval time.Duration
	// If window is set, the trial is watched at each interval, and stops once it has seen
	// so long an overload.
	window time.Duration
	// background is the share of datagrams that the path is expected to lose anyway.
	background float64
	// maxLoss, if set, stops a watched trial once it is sure to lose more than that besides.
	maxLoss *float64
	// capped is set if that limit lowered the offered rate.
	capped CapacityLimit

	curve   arrivalCurve
	jitter  time.Duration
	stopped bool
	res     *speedtest.Result
	flow    *speedtest.Flow

	// delivered is the rate of arrivals, at the end if there is a curve. If measured is set,
	// it is from about a window of steady overload.
	delivered            speedtest.Rate
	overloaded, measured bool
}

// trialTerms are the same for all the trials of a search. The first finds out all but upload.
type trialTerms struct {
	upload, plain bool
	payload       int
	headers       int // round each datagram, on a real network
	rtt           time.Duration
}

// run runs the trial and judges it.
func (t *rateTrial) run(ctx context.Context, r *trialRunner, limits serverLimits) (err error) {
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	config := r.base
	config.Rate, config.Duration, config.Interval, config.PayloadSize = t.offered, t.length, t.interval, t.payload
	if t.plain && t.upload {
		config.Interval = plainInterval
	}
	config.OnInterval = func(_ speedtest.Direction, interval stats.Interval) {
		switch {
		case t.stopped || interval.Offered: // a plain server does not say when an upload arrives
		case t.window > 0 && interval.End <= t.length && interval.End%t.interval == 0:
			// Nor can its download be stopped.
			t.stopped = t.watch(interval) && !t.plain
		case t.window == 0 && !t.plain && interval.End == t.interval && t.interval > t.length && interval.Packets >= fewDatagrams:
			// Most of a brief trial is overdue, so its reports are not worth the wait.
			if t.stopped = interval.Rate < t.offered*speedtest.Rate(1-t.background)/3; t.stopped {
				t.delivered, t.overloaded = interval.Rate, true
			}
		case t.plain && interval.Packets == 0 && interval.Start > t.length+plainInterval:
			t.stopped = true // a full queue has dropped its END, which it does not repeat
		}
		if t.stopped {
			stop(errOverloaded)
		}
	}
	if t.res, err = r.run(watched, config, limits, true); err != nil && (!t.stopped || ctx.Err() != nil) {
		return err
	}
	t.flow = cmp.Or(t.res.Upload, t.res.Download)
	t.plain, t.payload, t.rtt = t.res.PlainPeer, t.res.Settings.PayloadSize, *cmp.Or(t.res.Streams[0].RTT, &t.rtt)
	if _, _, facts := r.state(); facts.hasSocket {
		t.headers = cmp.Or(facts.ipHeaders, udpOverIPv4)
	}
	switch {
	case t.overloaded:
	case len(t.curve) >= minCurve:
		t.delivered = t.bits(t.curve.tail(t.length.Seconds()/3).rate()) + t.reports()
	default:
		t.judgeTotals()
	}
	return nil
}

// watch judges the trial so far, and reports whether to stop it.
func (t *rateTrial) watch(interval stats.Interval) (stop bool) {
	t.curve, t.jitter = t.curve.add(interval), *cmp.Or(interval.Jitter, &t.jitter)
	end, offered := t.curve.last(), t.datagrams(t.offered)
	expected := offered * (1 - t.background)
	t.overloaded, t.measured = false, false
	tooFarAhead := func() bool {
		return expected*end.at-end.arrived > max(maxExcess.Seconds()*t.datagrams(t.delivered), minExcess)
	}
	var steadyFor time.Duration
	if behind := t.curve.behindSince(expected, 1+t.countError(t.background)); len(behind) >= 3 {
		steadyFor = t.judgeRate(behind.tail(t.window.Seconds()), expected)
	}
	if t.overloaded {
		t.measured = steadyFor > t.window-t.interval/2 || steadyFor > t.window*3/4 && tooFarAhead()
		return t.measured || tooFarAhead()
	}
	// An overload that has only begun is left to be measured.
	if t.maxLoss == nil || len(t.curve) < minCurve || float64(interval.Packets) < keptUp*expected*t.interval.Seconds() {
		return false
	}
	// Jitter makes some look lost that are only late.
	allowed := offered * ((*t.maxLoss+t.background)*t.length.Seconds() + 4*t.jitter.Seconds())
	if t.overloaded = end.lost > allowed+4*math.Sqrt(allowed)+1; t.overloaded {
		t.delivered = t.bits(t.curve.tail(end.at/3).rate()) + t.reports()
	}
	return t.overloaded
}

// judgeRate takes the end of the curve, in which fewer datagrams have arrived than the expected
// number each second. It returns for how long that has been a steady overload.
func (t *rateTrial) judgeRate(recent arrivalCurve, expected float64) time.Duration {
	first, second := recent.halves()
	early, late, rate := first.slope(arrived), second.slope(arrived), recent.rate()
	// Silence is an outage, which says nothing of the rate, and which the sender deals with itself.
	if t.overloaded = max(early, late) < keptUp*expected && min(late, rate) > 0; !t.overloaded {
		return 0
	}
	lasted := time.Duration(recent.seconds() * 1e9)
	steady := math.Abs(early-late) <= steadyShare*rate+t.countError(t.background)/second.seconds()
	if !steady && lasted < t.window-t.interval/2 && early > late && len(recent) >= minCurve {
		rate = late // a burst is giving out
	}
	if t.delivered = t.bits(rate) + t.reports(); !steady {
		return 0
	}
	return lasted
}

// judgeTotals is for a trial that has no curve to speak of.
func (t *rateTrial) judgeTotals() {
	got := &t.flow.Receiver
	t.delivered, t.jitter = t.flow.Rate, *cmp.Or(got.Jitter, new(time.Duration))
	switch {
	case t.flow.Timing == speedtest.TimedByRoundTrip && got.Lost > 0 && t.arrivalTime() > t.length+plainInterval/2:
		// A plain server's report may have been asked for again. This bounds the rate from above.
		t.delivered = stats.RateOf(got.Bytes, t.length)
	case t.flow.Timing == speedtest.TimedByRoundTrip:
		t.delivered = stats.RateOf(got.Bytes, t.arrivalTime())
	case t.flow.Timing == speedtest.TimedFromFirstWrite || t.stopped:
		// The time of a few arrivals can be a round trip too long. Their intervals bound it.
		for _, last := range slices.Backward(t.flow.Intervals) {
			if last.Bytes > 0 {
				t.delivered = max(t.delivered, stats.RateOf(got.Bytes, max(last.Start+t.res.Settings.Interval, t.length)))
				break
			}
		}
	}
	t.overloaded = t.delivered < keptUp*t.offered*speedtest.Rate(1-t.background)
	t.measured = t.overloaded
}

// arrivalTime returns how long the data took to arrive. A result whose time includes a plain
// server's report has only a twentieth of it taken off for the round trip.
func (t *rateTrial) arrivalTime() time.Duration {
	if t.flow.Timing != speedtest.TimedByRoundTrip {
		return t.flow.Elapsed
	}
	return max(t.flow.Elapsed-max(t.rtt-t.flow.Elapsed/19, 0), t.flow.Sender.Elapsed)
}

// queueGrew reports whether the delay rose by much, or was still rising at the end. A curve
// also falls behind if the sender is late, which a whole trial's times tell apart.
func (t *rateTrial) queueGrew() bool {
	offered := t.datagrams(t.offered)
	allowed := time.Duration(steadyShare*float64(t.length)+1e9/offered) + 3*t.jitter
	if t.senderWasLimit() {
		allowed += lateBurst
	}
	if queued := t.stopped || t.arrivalTime()-t.flow.Sender.Elapsed > allowed; !queued || len(t.curve) < minCurve {
		return queued
	}
	slack, end := t.countError(0), t.curve.last()
	rising := func(c arrivalCurve) bool { return c.slope(passed) < (1-steadyShare)*offered-slack/c.seconds() }
	return offered*end.at-passed(end) > offered*maxGrowth.Seconds()+slack ||
		rising(t.curve.tail(end.at/2)) && rising(t.curve.tail(end.at/4))
}

// foundNoQueue reports whether an overloaded path had no room for a second datagram. It then
// idles after each drop, and so delivers less than it can. Only a slow path can be seen to.
func (t *rateTrial) foundNoQueue() bool {
	offered := t.datagrams(t.offered + t.reports())
	return t.overloaded && len(t.curve) > 0 && !t.senderWasLimit() && offered < 5000 && t.curve.absorbed(offered, t.datagrams(t.delivered)) < 1.5
}

func (t *rateTrial) senderFellShort() bool {
	return t.flow.Sender.Rate > 0 && t.flow.Sender.Rate < (1-2*steadyShare)*t.offered
}

// senderWasLimit reports whether the sender fell short of the rate, and the path delivered
// about all that it did send. It lacked CPU, or waited for its own interface.
func (t *rateTrial) senderWasLimit() bool {
	sent, delivered := t.flow.Sender.Rate, max(t.delivered, t.flow.Rate)
	return t.senderFellShort() && t.losses().share() < t.background+1-keptUp && rampKeptUp*sent*speedtest.Rate(1-t.background) < delivered
}

// receiverFellShort reports whether datagrams were lost to the receiver's own socket.
func (t *rateTrial) receiverFellShort() bool {
	return t.flow.Receiver.Lost > 0 && *cmp.Or(t.flow.Receiver.LocalDrops, new(int64)) > 0
}

// senderCores is 0 for a trial that was stopped.
func (t *rateTrial) senderCores() float64 {
	if t.upload {
		return *cmp.Or(t.res.ClientCPU, new(0.0))
	}
	return *cmp.Or(t.res.ServerCPU, new(0.0))
}

func (t *rateTrial) losses() lossCount {
	r := &t.flow.Receiver
	return lossCount{float64(r.Lost), float64(r.Packets + r.Lost)}
}

// countError is by how many datagrams a count at one instant may be off. Jitter moves
// some across the instant, and random loss takes an uneven number.
func (t *rateTrial) countError(loss float64) float64 {
	return 1.5 + 2*math.Sqrt(t.datagrams(t.offered)*(t.jitter.Seconds()+loss*t.window.Seconds()/2))
}

// reports returns the payload rate that the sender's own reports take from the path, which is
// 1 or 2% of a slow one. docs/protocol.md says when they are sent.
func (t *rateTrial) reports() speedtest.Rate {
	if t.plain {
		return 0
	}
	interval := t.interval.Seconds()
	perSecond := 1 / max(interval, 0.1)
	if t.upload {
		// The client answers each interval's report, and its repeats while the answer is queued.
		answered := t.rtt.Seconds()
		if len(t.curve) > 0 {
			middle := t.curve[len(t.curve)/2]
			answered += middle.at - passed(middle)/t.datagrams(t.offered)
		}
		perSecond += max(math.Ceil(min(answered, interval)/max(2*t.rtt.Seconds(), 0.05)), 1) / interval
	}
	return t.bits(perSecond * float64(t.headers+statusBytes) / float64(t.headers+frame.HeaderSize+t.payload))
}

func (t trialTerms) datagrams(rate speedtest.Rate) float64 {
	return float64(rate) / 8 / float64(t.payload)
}

func (t trialTerms) bits(datagrams float64) speedtest.Rate {
	return speedtest.Rate(datagrams * 8 * float64(t.payload))
}

// A lossCount is so many datagrams lost of so many sent.
type lossCount struct{ lost, sent float64 }

func (c lossCount) plus(other lossCount) lossCount {
	return lossCount{c.lost + other.lost, c.sent + other.sent}
}

func (c lossCount) share() float64 { return c.lost / max(c.sent, 1) }

// generousShare allows for the loss that a few datagrams may have been spared.
func (c lossCount) generousShare() float64 {
	return min(max(c.share(), (c.lost+2+2*math.Sqrt(c.lost))/(c.sent+20)), 0.9)
}

// above returns by how many standard errors c's share exceeds that of base, or 0.
func (c lossCount) above(base lossCount) float64 {
	excess := c.share() - base.share()
	if excess <= 0 || base.sent == 0 {
		return 0
	}
	both := c.plus(base).share()
	return excess / math.Sqrt(both*(1-both)*(1/c.sent+1/base.sent))
}
