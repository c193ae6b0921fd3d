package measure

import (
	"errors"
	"time"
)

const (
	// A policed line may run this much over its rate, and save up this much time:
	// a path that stalls delivers in a burst afterwards.
	rateTolerance = 1.05
	maxSaved      = 10 * time.Second
	// FirstAllowance is the time that it has saved when it begins.
	FirstAllowance = 250 * time.Millisecond
	// controlAllowance is bytes per second for control frames, beside the rate.
	controlAllowance = 32 << 10
)

// ByteLimitReached ends a test that has reached a server's limit.
func ByteLimitReached(limit int64) error {
	return BytesSetting.Over(limit).Errorf("the test reached the server's limit on bytes")
}

// ErrTimeLimit and ErrRateLimit stand in a refusal's sentence, for a protocol that can tell
// its client only which limit it was.
var (
	ErrTimeLimit = errors.New("the server's limit")
	ErrRateLimit = errors.New("the server's limit")
)

var errTooFast = Refused.Errorf("the client sent faster than %w on rate", ErrRateLimit)

// A Police holds a line's input to a server's limits. The zero value allows anything.
type Police struct {
	payload, maxPayload, testBytes int64
	// A token bucket on all bytes received. It may be in debt for no time at all,
	// and is filled by arrival times, so rate.Limiter would not serve.
	bytesPerSecond, tokens, depth float64
	filledAt                      time.Time
}

// NewPolice returns that of one stream of a test, whose frames have a header of some size.
func NewPolice(spec *Spec, header int, caps Caps, now time.Time) Police {
	p := Police{testBytes: caps.Bytes, filledAt: now}
	if caps.Bytes > 0 {
		if p.maxPayload = max(spec.Share(caps.Bytes), 1); spec.Lossy {
			p.maxPayload += p.maxPayload / 100 // the path's own duplicates
		}
	}
	if caps.Rate > 0 {
		size := float64(header + spec.PayloadSize)
		p.bytesPerSecond = caps.Rate/8/float64(spec.Streams)*size/float64(spec.PayloadSize)*rateTolerance + controlAllowance
		p.tokens, p.depth = p.bytesPerSecond*FirstAllowance.Seconds()+2*size, p.bytesPerSecond*maxSaved.Seconds()+2*size
	}
	return p
}

// Allow takes input of so many bytes, of which some are payload.
func (p *Police) Allow(bytes int, payload int64, at time.Time) error {
	if p.payload += payload; p.maxPayload > 0 && p.payload > p.maxPayload {
		return ByteLimitReached(p.testBytes)
	}
	if p.bytesPerSecond == 0 {
		return nil
	}
	if elapsed := at.Sub(p.filledAt); elapsed > 0 {
		p.tokens, p.filledAt = min(p.tokens+elapsed.Seconds()*p.bytesPerSecond, p.depth), at
	}
	if p.tokens -= float64(bytes); p.tokens < 0 {
		return errTooFast
	}
	return nil
}
