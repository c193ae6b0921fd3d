package linetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// dialOwned dials for a caller that may have given up by the time the line comes.
func dialOwned(ctx context.Context, d transport.Dialer) (transport.Line, error) {
	line, err := d.Dial(ctx)
	switch {
	case err != nil:
		return nil, err
	case line == nil:
		return nil, errors.New("the dialer returned neither a line nor an error")
	case ctx.Err() != nil:
		abort(line)
		return nil, ctx.Err()
	}
	return line, nil
}

// abort closes a line as a test does, with a past deadline first.
func abort(line transport.Line) { _ = lineconn.Abort(lineconn.Of(line)) }

// datagramPayload returns the default payload for a datagram line, and 0 for a
// stream.
func datagramPayload(line transport.Line) int {
	if !lineconn.IsDatagram(line) {
		return 0
	}
	return max(min(maxDatagram(line), safeDatagram)-frame.HeaderSize, 1)
}

// maxDatagram returns the largest datagram that a line is sure to carry. That of
// a kernel socket depends on the system and the route.
func maxDatagram(line transport.Line) int {
	if declared, ok := line.(transport.DatagramLine); ok {
		return declared.MaxDatagramSize()
	}
	return safeDatagram
}

// A primedDialer yields a line that was dialled ahead, to learn its kind, before
// it dials more. So a tunnel sees only the lines that the test needs.
type primedDialer struct {
	transport.Dialer
	first transport.Line
	taken atomic.Bool
	// laterLines counts the other lines that are in use.
	laterLines atomic.Int64
}

// prime dials the first line of a test, which lasts no longer than ctx.
func prime(ctx context.Context, d transport.Dialer, config speedtest.Config, patience time.Duration) (*primedDialer, error) {
	// A bad setting is refused before anything is dialled.
	if _, err := speedtest.NewClient(config, d); err != nil {
		return nil, err
	}
	if config.Direction != speedtest.Download {
		ctx = lineconn.WithCongestion(ctx, d, config.Congestion)
	}
	first, err := within(cmp.Or(config.ConnectTimeout, patience), func() (transport.Line, error) { return dialOwned(ctx, d) })
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	return &primedDialer{Dialer: d, first: first}, nil
}

func (d *primedDialer) Dial(ctx context.Context) (transport.Line, error) {
	if d.taken.Swap(true) {
		d.laterLines.Add(1)
		context.AfterFunc(ctx, func() { d.laterLines.Add(-1) }) // a test ends ctx with the line
		return d.Dialer.Dial(ctx)
	}
	return d.first, nil
}

func (d *primedDialer) String() string { return lineconn.DialerName(d.Dialer) }

func (d *primedDialer) Privacy() lineconn.Privacy {
	return lineconn.Privacy(lineconn.IsPrivate(d.Dialer))
}

func (d *primedDialer) discard() {
	if !d.taken.Swap(true) {
		go abort(d.first)
	}
}

// A wrappedDialer passes each of its lines through wrap.
type wrappedDialer struct {
	transport.Dialer
	wrap    func(transport.Line) transport.Line
	private bool // its [lineconn.Privacy]
}

// wrapLines leaves a nil dialer nil, for the test to refuse.
func wrapLines(d transport.Dialer, private bool, wrap func(transport.Line) transport.Line) transport.Dialer {
	if d == nil {
		return nil
	}
	return &wrappedDialer{d, wrap, private}
}

func (d *wrappedDialer) Dial(ctx context.Context) (transport.Line, error) {
	line, err := dialOwned(ctx, d.Dialer)
	if err != nil {
		return nil, err
	}
	return d.wrap(line), nil
}

func (d *wrappedDialer) String() string { return lineconn.DialerName(d.Dialer) }

func (d *wrappedDialer) Privacy() lineconn.Privacy { return lineconn.Privacy(d.private) }
