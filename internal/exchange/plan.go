package exchange

import (
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

// A plan says which requests a client makes. Times count from the start of the warm-up.
type plan struct {
	spec *measure.Spec
	// Requests are numbered from 0, and dealt to the streams in turn. So many are measured, at
	// most. In a paced test so many come before them, and all are a step apart.
	warm, measured int64
	step           float64
}

func newPlan(spec *measure.Spec) *plan {
	p := &plan{spec: spec, measured: math.MaxInt64 / 2}
	if spec.Bytes > 0 {
		p.measured = (spec.Bytes-1)/int64(spec.PayloadSize) + 1
	}
	if !p.paced() {
		return p
	}
	perKilosecond := spec.PerKilosecond * int64(spec.Streams)
	requests := measure.Spec{PayloadSize: 1000, Rate: 8 * uint64(perKilosecond)}
	if p.warm, p.step = requests.FramesDue(spec.Warmup), 1e12/float64(perKilosecond); spec.Duration > 0 {
		p.measured = min(p.measured, requests.FramesDue(spec.Duration))
	}
	return p
}

func (p *plan) paced() bool { return p.spec.PerKilosecond > 0 }

// due returns the time of a paced request.
func (p *plan) due(number int64) time.Duration {
	var from time.Duration
	if number >= p.warm {
		from, number = p.spec.Warmup, number-p.warm
	}
	return from + time.Duration(min(float64(number)*p.step, math.MaxInt64/4))
}

// end returns when the last request is due, or that the time is not known.
func (p *plan) end() time.Duration {
	switch {
	case p.paced():
		return p.due(p.warm + p.measured - 1)
	case p.spec.Duration > 0:
		return p.spec.Warmup + p.spec.Duration
	}
	return measure.Never
}

// share returns how many of the first n requests are a stream's.
func (p *plan) share(n int64, stream int) int64 {
	return (n + int64(p.spec.Streams-1-stream)) / int64(p.spec.Streams)
}

// allows reports whether an unpaced stream that has made so many measured requests may begin another.
func (p *plan) allows(stream int, made int64, now time.Duration) bool {
	return now < p.spec.Warmup || now < p.end() && made < p.share(p.measured, stream)
}

// A patience is how long to wait for a reply that may be lost. It is TCP's estimate
// (RFC 6298), and doubles while none comes.
type patience struct{ mean, deviation, wait time.Duration }

const (
	// A reply that comes after all still counts, so minPatience can be short.
	minPatience = 10 * time.Millisecond
	// maxBackoff keeps a stream quick to resume after an outage.
	maxBackoff = time.Second
)

func newPatience(rtt time.Duration) patience { return patience{rtt, rtt / 2, max(minPatience, 3*rtt)} }

func (p *patience) answered(rtt time.Duration) {
	p.deviation += ((rtt - p.mean).Abs() - p.deviation) / 4
	p.mean += (rtt - p.mean) / 8
	p.wait = max(minPatience, p.mean+max(4*p.deviation, p.mean/2))
}

func (p *patience) expired() { p.wait = max(p.wait, min(2*p.wait, maxBackoff)) }
