package engine

import (
	"context"
	"errors"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// freeFrames a second cover a line's milestones, and its answers to the server's.
	freeFrames = 30
	// A path that stalls delivers its frames in a burst afterwards.
	maxSavedFrames = time.Minute
)

// chatter counts the frames other than data that a client sends. A ping does not declare how
// many probes will come, so a line's grant grows with them.
type chatter struct {
	granted  int64 // a second
	tokens   float64
	filledAt time.Time
}

func newChatter(granted int64, now time.Time) chatter {
	return chatter{granted, float64(2*granted + freeFrames), now}
}

// add counts one, which is worth half a report unless it is a probe: a report draws an
// answer, and may be repeated.
func (c *chatter) add(probe bool) {
	if c.tokens -= 0.5; probe {
		c.tokens -= 0.5
	}
}

// shortfall returns how many more a second the line needs, and takes them as granted.
func (c *chatter) shortfall(now time.Time) (more int64) {
	if c.tokens >= 0 {
		return 0
	}
	rate := float64(c.granted + freeFrames)
	c.tokens, c.filledAt = c.tokens+min(max(now.Sub(c.filledAt), 0), maxSavedFrames).Seconds()*rate, now
	if c.tokens < 0 {
		more = int64(max(rate/8, -c.tokens))
		c.granted, c.tokens = c.granted+more, c.tokens+float64(more)
	}
	return more
}

// reasonWait is how long a server's reason has to get past the data that is ahead of it.
const reasonWait = 500 * time.Millisecond

// drain keeps a server's socket from holding data once it has closed, where no limit counts it.
// A line can succeed with data queued, since a plain client acknowledges nothing.
func (e *Endpoint) drain(ctx context.Context, err error) {
	if spec := e.flows.spec; spec != nil && spec.Controlled {
		e.line.ResetOnClose() // nobody counts the rest
		return
	}
	if e.role != measure.Server || err == nil && e.line.Drain(ctx, control.Slack) {
		return
	}
	patience := reasonWait
	if failure, ok := errors.AsType[*measure.Failure](err); ok && failure.Remote {
		patience = 0 // the client needs no reason, and its next test needs the place
	}
	if !e.line.Drain(context.WithoutCancel(ctx), patience) {
		e.line.Reset()
	}
}
