package eyeballs

import (
	"context"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/sock"
)

// delay is an attempt's head start on the next, as in package net.
const delay = 300 * time.Millisecond

// Race returns the first success of n attempts, where n is at least 1. Each
// attempt starts when one fails, or 300 ms after the one before. Race cancels
// the losers, waits for them, and gives their late successes to discard. What
// try returns must outlive its context.
//
// If all fail, the error is that of the first attempt that had a route.
func Race[T any](ctx context.Context, n int, try func(ctx context.Context, i int) (T, error), discard func(T)) (T, error) {
	if n == 1 {
		return try(ctx, 0)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	values, errs := make([]T, n), make([]error, n)
	finished := make(chan int)
	started, running, winner := 0, 0, -1
	var next <-chan time.Time
	start := func() {
		go func(i int) {
			values[i], errs[i] = try(ctx, i)
			finished <- i
		}(started)
		started++
		running++
		next = time.After(delay)
	}
	for start(); running > 0; {
		select {
		case <-next:
		case i := <-finished:
			running--
			if errs[i] == nil && winner >= 0 {
				discard(values[i])
			} else if errs[i] == nil {
				winner = i
				cancel()
			}
		}
		if started < n && ctx.Err() == nil {
			start()
		}
	}
	if winner >= 0 {
		return values[winner], nil
	}
	var none T
	return none, errs[max(0, slices.IndexFunc(errs[:started], hadRoute))]
}

// hadRoute reports whether err says more than that this host cannot reach an
// address, or lacks its family.
func hadRoute(err error) bool { return !sock.IsUnreachable(err) }
