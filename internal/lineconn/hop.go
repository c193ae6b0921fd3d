package lineconn

import "context"

type hopWatcher struct{}

// WatchHops returns a context whose dials tell note what [Awaiting] is told.
func WatchHops(ctx context.Context, note func(error)) context.Context {
	return context.WithValue(ctx, hopWatcher{}, note)
}

// Awaiting says which hop of a route is at fault if the line's time to open runs out
// now, or with nil that none is. A caller that gives up does not wait for the dial's error.
func Awaiting(ctx context.Context, hop error) {
	if note, ok := ctx.Value(hopWatcher{}).(func(error)); ok {
		note(hop)
	}
}
