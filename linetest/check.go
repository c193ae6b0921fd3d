package linetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/transport"
)

const (
	// checkStreams run at once, to expose state that a tunnel's lines share.
	checkStreams  = 4
	checkDuration = 500 * time.Millisecond
	// streamBytes is twice the largest send buffer that Linux gives a socket by
	// default, so that a relay whose reader holds back must block.
	streamBytes = 8 << 20
	// timedBytes leaves little to drain within a caller's own timeout.
	timedBytes = 4 << 20
	// fillTime lets a busy machine fill such buffers. On any other, the bytes run
	// out long before.
	fillTime = 3 * time.Second
	// boundedBytes is for a test whose figures matter. It still needs a limit,
	// since virtual time stands still on a line with no delay.
	boundedBytes = 256 << 20
	// checkExchanges is such a limit for requests.
	checkExchanges = 10_000
	// checkTimeout ends a trickle, which is no stall. It lets a tunnel of 600 kbit/s
	// drain the 17 MB that the kernel's buffers take from four streams.
	checkTimeout = 4 * time.Minute
	// defaultMaxLoss allows for a busy machine. A relay that is kept waiting for a
	// tenth of a second drops nearly this much of a default test.
	defaultMaxLoss = 0.2
)

// Options adjust a [Check]. The zero value suits most tunnels.
type Options struct {
	// Config describes the traffic, with other defaults than a client's: both
	// directions on 4 streams, in datagrams of at most 1,200 bytes. With neither
	// Duration nor Bytes, each stream sends 8 MiB each way, or all send 256 MiB under
	// a bound on rate or latency, or 4 MiB under a Timeout. They stop after 500 ms, or
	// 3 s on a stream socket that is held as [Check] describes. Verify is always on. So
	// is Incompressible, unless Duration alone, Plain or Zeros is set. Exchanges stop after
	// 500 ms, or 10,000.
	Config speedtest.Config
	// Bounds are what the result must meet. MaxP99 turns [speedtest.Config.Latency]
	// on for bulk data. Without MaxLoss, a datagram line may lose 20% in each direction,
	// or of the exchanges. On a stream line, none may fail.
	Bounds speedtest.Bounds
	// Patience is how long a dial may take, or no data may arrive, before the test
	// fails. It defaults to 5 s.
	Patience time.Duration
}

// Check sends verified traffic over d's lines, and returns the result. It ends
// the test as failed if a byte is damaged, a stream is cut short, the tunnel stalls
// or a bound is missed. It works inside [testing/synctest].
//
// To expose shared buffers, each stream line leaves its download unread for
// 400 ms or more, so the result's rates say little. Setting Duration, Bytes, Rate,
// Latency, MinRate or MaxP99 turns that off.
func Check(tb testing.TB, d transport.Dialer, options Options) *speedtest.Result {
	tb.Helper()
	res, err := check(tb.Context(), d, options)
	if err != nil {
		tb.Fatalf("linetest: %v%s", err, progress(res))
	}
	return res
}

func check(ctx context.Context, d transport.Dialer, o Options) (*speedtest.Result, error) {
	if err := o.Bounds.Validate(speedtest.Settings{Workload: o.Config.Workload, Mode: o.Config.Mode}); err != nil {
		return nil, err
	}
	res, datagrams, err := o.send(ctx, d)
	if err != nil {
		return res, err
	}
	err = res.Check(o.Bounds)
	maxLoss := 0.0
	if datagrams {
		maxLoss = defaultMaxLoss
	}
	if (datagrams || res.Exchanges != nil) && o.Bounds.MaxLoss == nil {
		if lost := res.Check(speedtest.Bounds{MaxLoss: &maxLoss}); lost != nil {
			err = errors.Join(err, fmt.Errorf("%w; Bounds.MaxLoss replaces that default", lost))
		}
	}
	return res, err
}

// send runs the test, and reports whether d's lines carry datagrams.
func (o *Options) send(ctx context.Context, d transport.Dialer) (res *speedtest.Result, datagrams bool, err error) {
	if o.Patience < 0 {
		return nil, false, &speedtest.ConfigError{Field: "Patience", Problem: fmt.Sprintf("%v is negative", o.Patience)}
	}
	config, patience := o.config(), cmp.Or(o.Patience, defaultPatience)
	if o.holds() {
		d = versus.WrapLines(d, func(line transport.Line) transport.Line {
			return holdBack(line, min(o.duration(line)*4/5, patience/2)) // while data still flows
		})
	}
	res, err = run(ctx, d, config, patience, func(c *speedtest.Config, first transport.Line) {
		c.PayloadSize, datagrams = payloadOf(c, versus.DatagramPayload(first)), lineconn.IsDatagram(first)
		if o.holds() {
			c.Duration = o.duration(first)
		}
	})
	return res, datagrams, err
}

// holds reports whether stream lines are to be [heldLine] values. That would spoil
// the figures of a caller who has shown an interest in rate or latency.
func (o *Options) holds() bool {
	c := &o.Config
	return c.Workload == speedtest.Bulk && c.Mode != speedtest.UDP && c.Duration == 0 && c.Bytes == 0 && c.Rate == 0 &&
		!c.Latency && o.Bounds.MaxP99 == 0 && o.Bounds.MinRate == 0
}

// duration returns the longest that a test which holds sends on such a line.
func (o *Options) duration(line transport.Line) time.Duration {
	if sock.Find(line) == nil || lineconn.IsDatagram(line) || o.Config.Plain || o.Config.Timeout != 0 {
		return checkDuration
	}
	return fillTime
}

func (o *Options) config() speedtest.Config {
	c := o.Config
	c.Verify = true
	if c.Workload == speedtest.Bulk {
		c.Latency = c.Latency || o.Bounds.MaxP99 != 0
		c.Direction = cmp.Or(c.Direction, speedtest.Bidirectional)
	}
	c.Streams = cmp.Or(c.Streams, checkStreams)
	if c.Duration == 0 && c.Bytes == 0 {
		o.limit(&c)
	}
	// Bytes that never repeat show whose they are, wherever they turn up. Like a byte
	// limit, they need the extension.
	c.Incompressible = c.Incompressible || c.Bytes != 0 && !c.Plain && !c.Zeros
	return c
}

// limit gives a test that has no end the default one.
func (o *Options) limit(c *speedtest.Config) {
	switch {
	case c.Plain: // which has no byte limits
	case c.Workload != speedtest.Bulk:
		c.Bytes = checkExchanges * int64(payloadOf(c, 0))
	case c.Latency || o.Bounds.MinRate != 0:
		c.Bytes = boundedBytes
	case c.Timeout != 0:
		c.Bytes = timedBytes
	default:
		c.Bytes = min(int64(c.Streams)*streamBytes, boundedBytes)
	}
	c.Duration, c.Timeout = checkDuration, cmp.Or(c.Timeout, c.Warmup+checkTimeout+o.Patience)
}
