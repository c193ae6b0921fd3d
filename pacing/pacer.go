// Package pacing spaces a sender's frames evenly in time. A [Pacer] is a token
// bucket that says how many frames are due. A [Sleeper] waits for the next frame
// more precisely than Go's timers do. A [Yielder] keeps a sender that never blocks
// from starving goroutines that wait for the network.
//
// Package speedtest uses these to send data and latency probes. You do not need
// this package to pace a test: set the Rate of the test's Config.
package pacing

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxDebt is the lateness that is repaid. The rest is forgiven.
	maxDebt = 50 * time.Millisecond
	// maxOversleep is the lateness that is repaid at once, because ordinary
	// timers are that coarse.
	maxOversleep = 2 * time.Millisecond
	// catchUp is the speed of repayment. With maxOversleep, it puts at most 1.2
	// times the target in any 100 ms.
	catchUp = 1.18
	// maxBatch is the most traffic that one write may hold: a batch is a burst.
	maxBatch = 100 * time.Microsecond
)

// A Pacer schedules frames at a steady rate. It reads no clock, and is not safe
// for concurrent use.
type Pacer struct {
	target, peak *rate.Limiter
	cost         int // tokens for one frame
	batch        int
	perSecond    float64
	start        time.Time
	taken        int64
}

// NewPacer returns a Pacer whose first frame is due at start. The rate must be
// positive.
func NewPacer(framesPerSecond float64, start time.Time) *Pacer {
	// A bucket's size is a whole number of tokens. A token worth about a
	// microsecond keeps it exact at low rates, and within 32 bits at high ones.
	cost := int(min(max(1e6/framesPerSecond, 1), 1e6))
	tokensPerSecond := framesPerSecond * float64(cost)
	bucket := func(speed float64, slack time.Duration) *rate.Limiter {
		spare := int(min(tokensPerSecond*slack.Seconds(), 1<<30))
		limiter := rate.NewLimiter(rate.Limit(tokensPerSecond*speed), cost+spare)
		limiter.AllowN(start, spare) // it starts full, and only one frame is due
		return limiter
	}
	return &Pacer{
		target:    bucket(1, maxDebt),
		peak:      bucket(catchUp, maxOversleep),
		cost:      cost,
		batch:     int(min(max(framesPerSecond*maxBatch.Seconds(), 1), 1<<20)),
		perSecond: framesPerSecond,
		start:     start,
	}
}

// Take returns how many frames, up to limit, are to be sent now in one batch,
// and counts them as sent. If none is due, it returns when one will be.
func (p *Pacer) Take(now time.Time, limit int) (n int, next time.Time) {
	tokens := min(p.target.TokensAt(now), p.peak.TokensAt(now))
	n = min(int(tokens)/p.cost, p.batch, limit)
	if n <= 0 {
		return 0, now.Add(max(p.wait(p.target, now), p.wait(p.peak, now), 1))
	}
	p.target.AllowN(now, n*p.cost)
	p.peak.AllowN(now, n*p.cost)
	p.taken += int64(n)
	return n, now
}

func (p *Pacer) wait(bucket *rate.Limiter, now time.Time) time.Duration {
	return duration((float64(p.cost) - bucket.TokensAt(now)) / float64(bucket.Limit()))
}

// Scheduled returns how long the frames taken so far last at the target rate.
func (p *Pacer) Scheduled() time.Duration { return duration(float64(p.taken) / p.perSecond) }

// Forgiven returns the lateness up to now that will never be repaid.
func (p *Pacer) Forgiven(now time.Time) time.Duration {
	late := now.Sub(p.start) - p.Scheduled()
	owed := -p.wait(p.target, now)
	return max(late-owed, 0).Round(time.Microsecond)
}

// duration converts seconds, rounding up so that a frame is never early.
func duration(seconds float64) time.Duration {
	return time.Duration(min(math.Ceil(seconds*1e9), 1<<62))
}
