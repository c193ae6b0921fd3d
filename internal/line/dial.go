package line

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/eyeballs"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// A Dialled is what a dialer gave, not yet put to use. A dialer may itself return
// one, to pass on a line that was dialled ahead.
type Dialled struct {
	transport.Line
	// Private is [lineconn.Dialer.Private].
	Private bool

	took    time.Duration
	release context.CancelFunc // ends the context that the dialer was given
}

// Dial returns when ctx ends, with its cause, even if the dialer does not. The
// dialer's own context lasts until the line is closed, so that a test that was
// cancelled can still tell its peer.
func Dial(ctx context.Context, dialer transport.Dialer, preset lineconn.Preset) (*Dialled, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	d, began := lineconn.DialerOf(dialer), finetime.Now()
	lifetime, release := context.WithCancel(context.WithoutCancel(ctx))
	type outcome struct {
		conn transport.Line
		err  error
	}
	done := make(chan outcome)
	go func() {
		conn, err := d.Open(lifetime, preset)
		select {
		case done <- outcome{conn, err}:
		case <-lifetime.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		o.err = context.Cause(ctx)
	}
	if ahead, ok := o.conn.(*Dialled); ok || o.err != nil {
		release()
		return ahead, o.err
	}
	return &Dialled{o.conn, d.Private, finetime.Since(began), release}, nil
}

// Close closes a line that will not be used.
func (d *Dialled) Close() error {
	defer d.release()
	return lineconn.Abort(lineconn.Of(d.Line))
}

// Use makes the Line, which takes over closing. A private UDP socket leaves the
// runtime's poller, and then takes up to four descriptors.
func (d *Dialled) Use(o Options) *Line {
	if socket, ok := d.Line.(*net.UDPConn); ok && d.Private {
		d.Line = &udp.Exclusive{UDPConn: socket}
	}
	l := New(d.Line, o)
	l.DialTime, l.hangUp = d.took, func() { _ = d.Close() }
	return l
}

// A Route remembers which of a name's addresses last answered. The zero value is ready.
type Route struct {
	answered atomic.Pointer[netip.AddrPort]
}

// Reach calls open, which dials and waits for an answer, for each of a dialer's addresses
// until one succeeds. They overlap, as in [eyeballs.Race]. For most dialers there is one
// call, with the zero address.
func Reach[T any](ctx context.Context, dialer transport.Dialer, route *Route, open func(context.Context, netip.AddrPort) (T, error), discard func(T)) (T, error) {
	var addrs []netip.AddrPort
	if resolve := lineconn.DialerOf(dialer).Resolve; resolve != nil {
		addrs, _ = resolve(ctx) // the dial then gives the error, as it words it
	}
	if len(addrs) == 0 {
		return open(ctx, netip.AddrPort{})
	}
	if last := route.answered.Load(); last != nil {
		if i := slices.Index(addrs, *last); i > 0 {
			addrs[0], addrs[i] = addrs[i], addrs[0]
		}
	}
	return eyeballs.Race(ctx, len(addrs), func(ctx context.Context, i int) (T, error) {
		opened, err := open(ctx, addrs[i])
		if err == nil {
			route.answered.Store(&addrs[i])
		}
		return opened, err
	}, discard)
}
