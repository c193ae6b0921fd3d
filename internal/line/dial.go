package line

import (
	"context"
	"net"
	"time"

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
	d, began := lineconn.DialerOf(dialer), time.Now()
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
	return &Dialled{o.conn, d.Private, time.Since(began), release}, nil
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
