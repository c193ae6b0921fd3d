package lab

import (
	"cmp"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/internal/unitjson"
)

// A Policy holds the tolerances that a user can change. Shares are from 0 to 1.
type Policy struct {
	// The two clients' mean RTTs may differ by the greater of a time and a share
	// of the link's RTT. A link with jitter has a pair of its own.
	Mean            time.Duration `json:"mean_us"`
	MeanShare       float64       `json:"mean_share"`
	JitterMean      time.Duration `json:"jitter_mean_us"`
	JitterMeanShare float64       `json:"jitter_mean_share"`
	// UnexpectedLoss is the most that a client may lose on a link without loss.
	UnexpectedLoss float64 `json:"unexpected_loss_share"`
	// LossWarning is how far apart the clients' losses may be without a warning.
	LossWarning float64 `json:"loss_warning_share"`
	// Link is what the two hosts and the emulation may add to the link's RTT.
	Link time.Duration `json:"link_us"`
	// RateShare is how far a rate may fall short of the link's. The scenarios
	// that test the programs' defaults have a share of their own.
	RateShare        float64 `json:"rate_share"`
	UntunedRateShare float64 `json:"untuned_rate_share"`
}

// DefaultPolicy returns the tolerances that apply unless a user changes them.
func DefaultPolicy() Policy {
	return Policy{
		Mean: 2 * ms, MeanShare: 0.05, JitterMean: 8 * ms, JitterMeanShare: 0.10,
		UnexpectedLoss: 0.005, LossWarning: 0.10, Link: 4 * ms, RateShare: 0.05, UntunedRateShare: 0.03,
	}
}

// MarshalJSON implements [json.Marshaler].
func (p Policy) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&p) }

// clockSlack covers rounding, and the comparison of two clocks of one host.
const clockSlack = 50 * time.Microsecond

var millis = artifact.Millis

func scale(d time.Duration, share float64) time.Duration { return time.Duration(float64(d) * share) }

// judgeComparison judges two clients against the link, and against each other.
func (p Policy) judgeComparison(s Scenario, c *compare.Comparison, link testbed.Counts) Checks {
	checks := p.judgeProbes(s, link, c.Upstream, c.Ours)
	if c.MeanDelta == nil {
		return checks
	}
	if s.lossy() {
		checks.prefer(math.Abs(*c.LossDelta) <= 100*p.LossWarning, "loss-delta",
			"the clients' losses differ by %.2f points; at most %.4g", math.Abs(*c.LossDelta), 100*p.LossWarning)
		return checks
	}
	limit := max(p.Mean, scale(s.rtt(), p.MeanShare))
	if s.jitter() > 0 {
		limit = max(p.JitterMean, scale(s.rtt(), p.JitterMeanShare))
	}
	checks.require(c.MeanDelta.Abs() <= limit, "mean-delta",
		"the clients' mean RTTs differ by %s; at most %s", millis(c.MeanDelta.Abs()), millis(limit))
	return checks
}

// judgeProbes judges against the link the clients that shared it.
func (p Policy) judgeProbes(s Scenario, link testbed.Counts, runs ...compare.Run) (checks Checks) {
	var sent, received int64
	complete := true
	for _, run := range runs {
		if !checks.require(run.Problem() == "", "run", "%s: %s", run.Client, cmp.Or(run.Problem(), "finished with figures")) {
			complete = false
			continue
		}
		f := run.Figures
		sent, received = sent+f.Sent, received+f.Received
		if !s.lossy() && s.jitter() == 0 {
			checks.require(f.Loss() <= p.UnexpectedLoss, "unexpected-loss",
				"%s lost %.2f%%; at most %.4g%%", run.Client, 100*f.Loss(), 100*p.UnexpectedLoss)
		}
		p.judgeRTT(&checks, s, run.Client, f)
	}
	if complete {
		// Each client's session shows that one packet got through each way.
		others := link.Up.Sent() - sent + link.Down.Delivered - received - 2*int64(len(runs))
		both := testbed.Count{
			Delivered:  link.Up.Delivered + link.Down.Delivered,
			Lost:       link.Up.Lost + link.Down.Lost,
			QueueDrops: link.Up.QueueDrops + link.Down.QueueDrops,
		}
		judgeLossCount(&checks, sent-received, others, both)
	}
	judgeLinkLoss(&checks, s, link)
	return checks
}

func (p Policy) judgeRTT(checks *Checks, s Scenario, client string, f *compare.Figures) {
	// The other rules read the samples, so the summary must be theirs.
	rtt, n := f.RTT(), len(f.Samples)
	if !checks.require(rtt != nil && int64(n) == f.Received && (rtt.Mean-*f.MeanRTT).Abs() <= clockSlack, "samples",
		"%s reported %d replies with a mean of %s, which its %d samples must bear out", client, f.Received, millis(*f.MeanRTT), n) {
		return
	}
	p.judgeIdleRTT(checks, s, client, rtt.Min, rtt.P50, int64(n))

	const enough = 30 // samples, for a deviation that is not half wrong by chance
	if s.jitter() > 0 && n >= enough {
		checks.require(rtt.Deviation >= s.deviation()/3, "link-jitter",
			"%s's RTTs deviate by %s; the link's jitter gives %s", client, millis(rtt.Deviation), millis(s.deviation()))
	}
	if f.MinUp != nil && f.MinDown != nil {
		// Only a warning, since these come from the wall clock, which can be set.
		up, down := s.Up.Delay-s.Up.Jitter, s.Down.Delay-s.Down.Jitter
		checks.prefer(*f.MinUp >= up-clockSlack && *f.MinDown >= down-clockSlack, "one-way",
			"%s's least delays are %s up and %s down; the link's are %s and %s", client, millis(*f.MinUp), millis(*f.MinDown), millis(up), millis(down))
	}
}

// judgeIdleRTT uses the least and the median, which a busy host's stalls do not move.
func (p Policy) judgeIdleRTT(checks *Checks, s Scenario, client string, least, median time.Duration, samples int64) {
	floor := s.rtt() - s.jitter()
	checks.require(least >= floor-clockSlack, "rtt-floor",
		"%s's least RTT is %s; the link cannot be faster than %s", client, millis(least), millis(floor))

	// A median is known to 1%, and its standard error is about 1.25 σ/√n.
	margin := scale(s.rtt(), 0.01) + scale(s.deviation(), 5*1.25/math.Sqrt(float64(samples)))
	low, high := s.rtt()-margin, s.rtt()+s.probeTime()+margin+p.Link
	checks.require(median >= low-clockSlack && median <= high, "rtt-median",
		"%s's median RTT is %s; the link gives %s to %s", client, millis(median), millis(low), millis(high))
}

// deviation is the standard deviation of a round trip: each way is uniform.
func (s Scenario) deviation() time.Duration {
	return time.Duration(math.Hypot(float64(s.Up.Jitter), float64(s.Down.Jitter)) / math.Sqrt(3))
}

// probeTime is the most that rates add to an idle round trip: the sending time
// of a probe, behind the other client's.
func (s Scenario) probeTime() (d time.Duration) {
	const probeBits = 8 * 128
	for _, link := range []testbed.Link{s.Up, s.Down} {
		if link.Rate > 0 {
			d += scale(time.Second, 2*probeBits/float64(link.Rate))
		}
	}
	return d
}

// judgeLossCount compares reported loss with the link's drops. The link also
// carried some others, such as handshakes, and may have dropped its share of those.
func judgeLossCount(checks *Checks, lost, others int64, link testbed.Count) {
	_, slack := plausible(others, float64(link.Dropped())/float64(max(link.Sent(), 1)))
	checks.require(others >= 0 && lost <= link.Dropped() && lost >= link.Dropped()-slack, "loss-count",
		"%d reported lost; the link dropped %d, up to %d of them among its %d other packets", lost, link.Dropped(), slack, others)
}

// judgeLinkLoss checks that the link lost what it was set to.
func judgeLinkLoss(checks *Checks, s Scenario, link testbed.Counts) {
	judge := func(direction string, loss float64, count testbed.Count) {
		if loss > 0 || count.Lost > 0 {
			fewest, most := plausible(count.Sent(), loss)
			checks.require(count.Lost >= fewest && count.Lost <= most, "link-loss",
				"the link lost %d of %d packets %s; %.4g%% gives %d to %d", count.Lost, count.Sent(), direction, 100*loss, fewest, most)
		}
	}
	judge("up", s.Up.Loss, link.Up)
	judge("down", s.Down.Loss, link.Down)
}
