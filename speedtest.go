package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// This file has the entry points, and the errors that they return.

// A Client runs one kind of test against one server. It may be run again, and
// concurrently.
type Client struct {
	config Config
	dialer transport.Dialer
}

// NewClient returns a Client that opens its lines with dialer. A bad setting
// gives a [*ConfigError].
func NewClient(config Config, dialer transport.Dialer) (*Client, error) {
	config = config.withDefaults()
	config.Key = slices.Clone(config.Key)
	if err := config.check(); err != nil {
		return nil, err
	}
	if dialer == nil {
		return nil, badField("Dialer", "it is nil")
	}
	if _, foreign := dialer.(*iperf.Client); foreign {
		if err := config.checkIPerf3(); err != nil {
			return nil, err
		}
	}
	return &Client{config, dialer}, nil
}

// Run runs a test. It always returns a Result, which after an error holds what
// was measured until then. A setting that does not suit the line gives a
// [*ConfigError].
//
// If a line cannot be opened, the test does not begin. Once it has, a stream that
// fails leaves the others running. Run closes the lines that it dialled, and
// returns soon after ctx ends, or a callback panics, even if they stay blocked.
func (c *Client) Run(ctx context.Context) (*Result, error) {
	r := newRunner(c)
	res := &Result{Start: time.Now(), Peer: r.peer}
	res.Client, _ = os.Hostname() // if that fails, it is unknown
	if dialers, foreign := c.dialer.(*iperf.Client); foreign {
		load := newIPerf3(r, *dialers)
		return res, load.report(res, r.run(ctx, load))
	}
	if c.config.Workload != Bulk {
		x := newExchanges(r)
		return res, x.report(res, r.run(ctx, x))
	}
	if !c.config.Latency {
		load := newBulk(r, c.config.OnInterval)
		return res, load.report(res, r.run(ctx, load))
	}
	probes := newLatency(r)
	load := newBulk(r, probes.onInterval)
	err := load.report(res, r.run(ctx, probes, load))
	res.Settings.Latency = true
	probes.report(res, &load.lines[0].record)
	return res, err
}

// Ping measures latency and loss to a [Server], with no load, on a line of any kind.
// Once a probe has been answered, an outage is counted as loss, and a line that fails
// is dialled again. After an error, such as that of a context that ended, the figures
// are those so far.
func Ping(ctx context.Context, config PingConfig, dialer transport.Dialer) (stats.Latency, error) {
	if err := config.Validate(); err != nil {
		return stats.Latency{}, err
	}
	client, err := NewClient(config.ofLine(), dialer)
	if err != nil {
		return stats.Latency{}, err
	}
	r := newRunner(client)
	probes := &ping{runner: r, PingConfig: config}
	err = r.run(ctx, probes)
	return probes.summary, err
}

// Validate returns the [*ConfigError] that [Ping] would. A Length that does not suit
// the line shows only when it runs.
func (c PingConfig) Validate() error {
	return cmp.Or(
		inRange("Interval", c.Interval, time.Microsecond, maxTime),
		inRange("Duration", c.Duration, 1, maxTime),
		inRange("Length", c.Length, spt1.MinProbeSize, frame.MaxControlSize),
		c.ofLine().Validate(),
	)
}

// ofLine returns the settings that a ping's line shares with any other.
func (c PingConfig) ofLine() Config {
	return Config{Latency: true, DSCP: c.DSCP, Key: c.Key, ConnectTimeout: c.ConnectTimeout, NoFastPaths: c.NoFastPaths}
}

// Serve answers tests on ln with a zero [Server], until ln is closed.
func Serve(ln net.Listener) error { return new(Server).Serve(ln) }

// The kinds of failure, for [errors.Is].
var (
	// ErrRefused means that nothing listens at the address, or that the server
	// will not run this test.
	ErrRefused = errors.New("refused")
	// ErrBusy means that the server has no room now, and may have later.
	ErrBusy = errors.New("server busy")
	// ErrTimeout means that a timeout of the test passed. The end of a context
	// gives the context's error.
	ErrTimeout = errors.New("timed out")
	// ErrProtocol means that the peer, or the path, broke the protocol.
	ErrProtocol = errors.New("protocol error")
	// ErrCorrupt means that bytes arrived damaged. See [CorruptionError].
	ErrCorrupt = errors.New("corrupt data")
	// ErrNoData means that a direction delivered nothing.
	ErrNoData = errors.New("nothing arrived")
	// ErrPlainPeer means that the test needs the protocol extension, and the
	// server lacks it.
	ErrPlainPeer = errors.New("the server is a plain SPT1 peer")
	// ErrServerClosed is returned by a [Server] after Shutdown or Close.
	ErrServerClosed = errors.New("speedtest: server closed")
)

// A PeerError is a failure that the other end reported. It matches the kind of
// failure that the peer named.
type PeerError struct {
	// Reason is the peer's own text, with control characters replaced.
	Reason string
	// Field names the field of [Config] that a server would not take. It is empty if there is
	// none, or the server did not say, as release 0.1.0 never does.
	Field string
	// Limit is the most that the server allows of it, or 0 if it named none. It is below what
	// was asked. For Duration it is in nanoseconds, with the warm-up. For Rate and Bytes it
	// covers one direction of all the streams together.
	Limit int64
	code  measure.Code
}

func (e *PeerError) Error() string {
	switch e.code {
	case measure.Refused:
		return "refused by the peer: " + e.Reason
	case measure.Busy:
		// An Admit hook that wraps ErrBusy sends its words too.
		return strings.TrimSuffix("the server is busy: "+strings.TrimPrefix(strings.TrimPrefix(e.Reason, ErrBusy.Error()), ": "), ": ")
	case measure.Stopped:
		return "stopped by the peer: " + e.Reason
	}
	return "the peer reports: " + e.Reason
}

// Unwrap returns the kind of failure, or nil.
func (e *PeerError) Unwrap() error { return kindOf(e.code) }

// A CorruptionError locates the first damage in a stream. It matches [ErrCorrupt].
type CorruptionError struct {
	Direction Direction
	Stream    int
	// Sequence numbers the frame. Warm-up frames are numbered apart.
	Sequence int64
	Warmup   bool
	// Offset is that of the first wrong byte in the frame's payload. It is
	// negative if something else stood where the frame's header should have.
	Offset int
}

func (e *CorruptionError) Error() string {
	phase, place := "", fmt.Sprintf("offset %d", e.Offset)
	if e.Warmup {
		phase = "warm-up "
	}
	if e.Offset < 0 {
		place += " (the frame's header)"
	}
	return fmt.Sprintf("corrupt %s: stream %d, %ssequence %d, %s", e.Direction, e.Stream, phase, e.Sequence, place)
}

// Unwrap returns [ErrCorrupt].
func (e *CorruptionError) Unwrap() error { return ErrCorrupt }

func kindOf(code measure.Code) error {
	switch code {
	case measure.Refused:
		return ErrRefused
	case measure.Busy:
		return ErrBusy
	case measure.TimedOut:
		return ErrTimeout
	case measure.ProtocolError:
		return ErrProtocol
	}
	return nil
}

// A kindError is an error that also matches a kind of failure.
type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return e.err.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }

// publicError gives an error from the engine the types that callers match.
func publicError(err error) error {
	if errors.As(err, new(*kindError)) {
		return err
	}
	if failure, ok := errors.AsType[*measure.Failure](err); ok {
		if failure.Remote {
			return &PeerError{Reason: inert.Text(failure.Err.Error()), Field: failure.Setting.Field(), Limit: failure.Limit, code: failure.Code}
		}
		if kind := kindOf(failure.Code); kind != nil {
			return &kindError{kind, err}
		}
	}
	if sock.IsRefused(err) {
		return &kindError{ErrRefused, err}
	}
	return err
}

// isStop reports whether the peer chose to end the test.
func isStop(err error) bool {
	peer, ok := errors.AsType[*PeerError](err)
	return ok && peer.code == measure.Stopped
}
