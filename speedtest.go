// Package speedtest measures any path that a Go program can open: throughput,
// loss, jitter, latency, and whether the bytes arrive intact.
//
// A test runs over lines. A line is one open connection between a client and a
// server, and can be any [io.ReadWriteCloser]. A [Server] answers on a
// [net.Listener], a [net.PacketConn] or a single line. A [Client] opens its lines
// with a [transport.Dialer], so the path may be TCP, UDP, TLS, QUIC, a proxy, or
// your own tunnel:
//
//	client, err := speedtest.NewClient(speedtest.Config{Verify: true}, transport.TCP(addr))
//	if err != nil {
//		return err
//	}
//	res, err := client.Run(ctx)
//	fmt.Println(res.Upload.Rate)
//
// The rates in a [Result] are measured by the receiver. A test ends when the last
// data has arrived, however deep the buffers on the way. A figure that could not
// be measured is absent, never zero. [Ping] measures latency without load.
//
// The protocol is SPT1, the speed-test protocol of the WaterWall tunnel, so
// WaterWall can be the other end. When both ends use this package, they use an
// extension that supports more kinds of test. A peer without the extension is
// called a plain peer.
package speedtest

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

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
