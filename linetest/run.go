package linetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// defaultPatience outlasts the pauses of a busy build machine.
	defaultPatience = 5 * time.Second
	// safeDatagram is what QUIC requires of a path (RFC 9000, section 14), and so
	// what nearly every tunnel carries.
	safeDatagram = 1200
)

// run runs a test, and stops it once no data has arrived for patience. First fit
// completes the config, given the payload that suits the dialer's datagrams, or 0
// if its lines are streams. The Result is nil if no test began.
func run(ctx context.Context, d transport.Dialer, config speedtest.Config, patience time.Duration,
	fit func(config *speedtest.Config, datagramPayload int),
) (*speedtest.Result, error) {
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, patience)
	// A bad setting is refused before anything is dialled.
	if _, err := speedtest.NewClient(config, d); err != nil {
		return nil, err
	}
	lifetime, release := context.WithCancel(ctx)
	defer release()
	if config.Direction != speedtest.Download {
		lifetime = lineconn.WithCongestion(lifetime, d, config.Congestion)
	}
	first, err := within(config.ConnectTimeout, func() (transport.Line, error) { return dialOwned(lifetime, d) })
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	primed := &primedDialer{Dialer: d, first: first}
	defer primed.discard()
	fit(&config, datagramPayload(first))

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stalled := fmt.Errorf("the tunnel stalled: no data arrived for %v", patience)
	// Until the start there are the handshakes, and any idle latency probes.
	watchdog := time.AfterFunc(config.StartDelay+2*config.ConnectTimeout+patience, func() { stop(stalled) })
	defer watchdog.Stop()
	client, err := speedtest.NewClient(watched(config, watchdog, patience), primed)
	if err != nil {
		return nil, err
	}
	res, err := client.Run(ctx)
	if errors.Is(err, stalled) && !errors.Is(err, speedtest.ErrCorrupt) {
		err = stalled
	}
	return res, err
}

// watched returns a config whose test puts watchdog off while data arrives.
func watched(config speedtest.Config, watchdog *time.Timer, patience time.Duration) speedtest.Config {
	inner := config
	config.Interval = min(cmp.Or(config.Interval, time.Second), max(patience/4, time.Millisecond))
	config.OnStart = func() {
		watchdog.Reset(inner.Warmup + patience)
		if inner.OnStart != nil {
			inner.OnStart()
		}
	}
	config.OnInterval = func(direction speedtest.Direction, interval stats.Interval) {
		if interval.Bytes > 0 {
			watchdog.Reset(patience)
		}
		if inner.OnInterval != nil {
			inner.OnInterval(direction, interval)
		}
	}
	return config
}

// within returns what f does, unless that takes longer than limit.
func within[T any](limit time.Duration, f func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(limit):
		return *new(T), fmt.Errorf("still blocked after %v", limit)
	}
}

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
}

func (d *primedDialer) Dial(ctx context.Context) (transport.Line, error) {
	if d.taken.Swap(true) {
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

// progress says how far a test got, in lines to follow an error.
func progress(res *speedtest.Result) string {
	if res == nil {
		return ""
	}
	var text strings.Builder
	for direction, flow := range res.Flows {
		sent, received := flow.Sender, flow.Receiver
		if received.Source == "" {
			fmt.Fprintf(&text, "\n%s: no word from the receiver", direction)
		} else {
			fmt.Fprintf(&text, "\n%s: %d bytes known to have arrived", direction, received.Bytes)
		}
		if sent.Source != "" {
			fmt.Fprintf(&text, ", %d known to have been sent", sent.Bytes)
		}
		if flow.Timing != "" {
			fmt.Fprintf(&text, ", %v", flow.Rate)
		}
		if received.Lost > 0 || received.Stray > 0 {
			fmt.Fprintf(&text, ", %d packets lost, %d unrecognisable", received.Lost, received.Stray)
		}
	}
	for _, finding := range res.Findings {
		fmt.Fprintf(&text, "\n%s: %s", cmp.Or(string(finding.Direction), "note"), finding.Message)
	}
	return text.String()
}
