package linetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// defaultPatience outlasts the pauses of a busy build machine.
	defaultPatience = 5 * time.Second
)

// run runs a test, and stops it once no data has arrived for patience. First fit
// completes the config, given the first line. The Result is nil if no test began.
func run(ctx context.Context, d transport.Dialer, config speedtest.Config, patience time.Duration,
	fit func(config *speedtest.Config, first transport.Line),
) (*speedtest.Result, error) {
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, patience)
	primed, err := prime(ctx, d, config, patience)
	if err != nil {
		return nil, err
	}
	defer primed.discard()
	fit(&config, primed.first.Line)

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stalled := fmt.Errorf("the tunnel stalled: no data arrived for %v", patience)
	watchdog := time.AfterFunc(patience, func() {
		// The first line is that of the probes, if there are any. No data is due
		// while it alone waits for its last replies.
		if !config.Latency || primed.laterLines.Load() > 0 {
			stop(stalled)
		}
	})
	watchdog.Stop() // until the start: handshakes and idle probes have their own limits
	defer watchdog.Stop()
	client, err := speedtest.NewClient(watched(config, watchdog, patience), primed.Dialer)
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
	config.OnExchanges = func(interval stats.ExchangeInterval) {
		if interval.Count > 0 {
			watchdog.Reset(patience)
		}
		if inner.OnExchanges != nil {
			inner.OnExchanges(interval)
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
		// In a test that failed, the sender's last word may be older than the receiver's.
		if sent.Source != "" && sent.Bytes >= received.Bytes {
			fmt.Fprintf(&text, ", %d known to have been sent", sent.Bytes)
		}
		if flow.Timing != "" {
			fmt.Fprintf(&text, ", %v", flow.Rate)
		}
		if received.Lost > 0 || received.Stray > 0 {
			fmt.Fprintf(&text, ", %d packets lost, %d unrecognisable", received.Lost, received.Stray)
		}
	}
	if e := res.Exchanges; e != nil {
		fmt.Fprintf(&text, "\nexchanges: %d answered, %d failed", e.Count, e.Failed)
	}
	for _, finding := range res.Findings {
		fmt.Fprintf(&text, "\n%s: %s", cmp.Or(string(finding.Direction), "note"), finding.Message)
	}
	return text.String()
}
