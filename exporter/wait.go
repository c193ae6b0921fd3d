package exporter

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"
)

// turns holds a token for each test that is running. Its capacity is how many may.
type turns chan struct{}

// take waits for as long as a test of this length could still finish by ctx's deadline.
func (t turns) take(ctx context.Context, length time.Duration) error {
	left := spare(ctx, length)
	if ctx.Err() != nil || left <= 0 {
		return cmp.Or(ctx.Err(), errTooLong)
	}
	select {
	case t <- struct{}{}:
		return nil
	default:
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-time.After(left - setUpTime):
		return errNoTurn
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turns) release() { <-t }

// spare is the time that a test of this length, begun now, would leave before ctx's deadline.
func spare(ctx context.Context, length time.Duration) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) - length
}

func randomUpTo(most time.Duration) time.Duration { return rand.N(max(most, 1)) }
