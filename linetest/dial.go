package linetest

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// abort closes a line as a test does, with a past deadline first.
func abort(conn transport.Line) { _ = lineconn.Abort(lineconn.Of(conn)) }

// payloadOf returns a test's payload size, given the default for bulk data.
func payloadOf(c *speedtest.Config, bulk int) int {
	if c.Workload != speedtest.Bulk {
		return cmp.Or(c.PayloadSize, speedtest.DefaultRequestSize)
	}
	return cmp.Or(c.PayloadSize, bulk)
}

// maxDatagram returns the largest datagram that a line is sure to carry. That of
// a kernel socket depends on the system and the route.
func maxDatagram(conn transport.Line) int {
	if declared, ok := conn.(transport.DatagramLine); ok {
		return declared.MaxDatagramSize()
	}
	return udp.SafePayload
}

// A primedDialer yields a line that was dialled ahead, to learn its kind, before
// it dials more. So a tunnel sees only the lines that the test needs.
type primedDialer struct {
	transport.Dialer
	first *line.Dialled
	taken atomic.Bool
	// laterLines counts the other lines that are in use.
	laterLines atomic.Int64
}

// prime dials the first line of a test.
func prime(ctx context.Context, d transport.Dialer, config speedtest.Config, patience time.Duration) (*primedDialer, error) {
	// A bad setting is refused before anything is dialled.
	if _, err := speedtest.NewClient(config, d); err != nil {
		return nil, err
	}
	limit := cmp.Or(config.ConnectTimeout, patience)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("still blocked after %v", limit))
	defer cancel()
	first, err := line.Dial(ctx, d, lineconn.Preset{Congestion: config.Congestion, Buffer: config.SocketBuffer})
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	p := &primedDialer{first: first}
	p.Dialer = lineconn.DialerOf(d).Over("", p.open)
	return p, nil
}

func (p *primedDialer) open(ctx context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
	if !p.taken.Swap(true) {
		return p.first, nil
	}
	p.laterLines.Add(1)
	context.AfterFunc(ctx, func() { p.laterLines.Add(-1) }) // a test ends ctx with the line
	return dial()
}

func (p *primedDialer) discard() {
	if !p.taken.Swap(true) {
		go p.first.Close()
	}
}
