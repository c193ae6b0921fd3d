package measure

import (
	"context"
	"time"
)

// Sleep waits for d, and returns [Ended] if ctx has ended by then. With nothing to wait
// for it sets no timer: under -race, a select on a timer that is already due can crash
// the runtime in a testing/synctest bubble.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return Ended(ctx)
	}
	return nil
}
