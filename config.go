package speedtest

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// A Rate is a number of bits per second.
type Rate = stats.Rate

// Common rates.
const (
	KbitPerSecond = stats.KbitPerSecond
	MbitPerSecond = stats.MbitPerSecond
	GbitPerSecond = stats.GbitPerSecond
	// Unlimited sends as fast as the line takes data.
	Unlimited = stats.Unlimited
)

// A Direction says which way data flows, as the client sees it.
type Direction string

// The directions of a test.
const (
	Upload        Direction = "upload"
	Download      Direction = "download"
	Bidirectional Direction = "bidirectional"
)

// A Mode says what a test expects of its line.
type Mode string

// The modes of a test.
const (
	// TCP expects every frame, in order. It needs a stream line.
	TCP Mode = "tcp"
	// UDP counts loss, duplicates and reordering. It runs on any line.
	UDP Mode = "udp"
)

// A Workload is the kind of traffic that a test sends.
type Workload string

// The workloads. The last two are exchanges: a request, and a reply to it.
const (
	// Bulk is a flow of data.
	Bulk Workload = ""
	// RequestResponse makes each stream's exchanges on one line.
	RequestResponse Workload = "request_response"
	// Connections dials a new line for each exchange, and one more that controls them.
	Connections Workload = "connections"
)

// Limits of a [Config].
const (
	MaxStreams = 65535
	// maxTime keeps every time within the protocol's 32 bits of milliseconds.
	maxTime = math.MaxInt32 * time.Millisecond
)

// DefaultDuration is the length of a test that sets neither Duration nor Bytes.
const DefaultDuration = 10 * time.Second

// Endless is the Duration of a bulk test that runs until its context ends, which is then no
// failure. A server's limit on time still holds.
const Endless time.Duration = math.MaxInt64

// DefaultRequestSize is that of an exchange, in bytes.
const DefaultRequestSize = 64

// Config describes a test. The zero value is a ten-second upload on one stream.
type Config struct {
	// Workload defaults to [Bulk]. Exchanges have no Direction, Rate or Latency.
	Workload Workload
	// Direction defaults to [Upload].
	Direction Direction
	// Mode defaults to [UDP] on a datagram line and [TCP] on any other.
	Mode Mode
	// Streams is the number of parallel lines. It defaults to 1.
	Streams int

	// Duration is the measured sending time. It defaults to 10 s, or to no limit
	// if Bytes is set. It may be [Endless].
	Duration time.Duration
	// Bytes limits the payload of each direction, over all streams. Given with
	// Duration, the first one reached ends the test. For exchanges, it counts the requests'.
	Bytes int64
	// Warmup is sending time before the measured part. It touches no figure.
	Warmup time.Duration
	// Interval is the length of the interval reports, 1 ms or more. It defaults
	// to 1 s.
	Interval time.Duration
	// StartDelay is a wait before the lines are dialled.
	StartDelay time.Duration

	// Rate is the payload rate of each stream in each direction. It defaults to
	// [Unlimited] in TCP mode and to 10 Mbit/s in UDP mode.
	Rate Rate
	// PayloadSize is the number of bytes in a frame after its 48-byte header: up
	// to 16 MiB, or 64,952 in UDP mode. It defaults to 128 KiB, or in UDP mode to
	// 1,152, which makes a datagram of 1,200 bytes. The default shrinks if need be
	// to suit a low rate or the line's datagram limit, and a timed test in TCP mode
	// begins with shorter frames, and keeps to them on a slow path.
	//
	// For exchanges it is the size of a request, and defaults to 64 bytes.
	PayloadSize int
	// ReplySize is that of an exchange's reply. It defaults to the request's.
	ReplySize int
	// PerSecond has each stream send so many requests a second, on schedule, from 0.001 up.
	// Their latency counts from when they were due. By default, each follows the last reply.
	PerSecond float64
	// Verify checks every byte that arrives. Any damage fails the run.
	Verify bool
	// The payload is random bytes, which a fast test repeats at a distance that no
	// compressor sees. Incompressible never repeats them, for paths that
	// deduplicate. Zeros sends SPT1's own payload, which compresses: zeros, or with
	// Verify its pattern.
	Incompressible, Zeros bool
	// Latency probes the path on one more line, while idle and then under load.
	Latency bool
	// IdleTime is how long Latency probes before the load, up to a minute. It defaults to
	// 1 s, and adds to the time that a test takes.
	IdleTime time.Duration
	// ProbeInterval is the time between those probes, idle and under load, from 1 ms to 1 s.
	// It defaults to 10 ms. A path that is too slow for so many gets fewer.
	ProbeInterval time.Duration

	// Timeout fails a stream that has not finished this long after its dial. It
	// must exceed Warmup + Duration. The default is 30 s more than those, put
	// off for as long as data is still arriving.
	Timeout time.Duration
	// ConnectTimeout bounds each line's dial and handshake, or under [Connections] its
	// dial and exchange. It defaults to 10 s.
	ConnectTimeout time.Duration

	// Key is the secret that a server may require. It admits the client, and
	// does not protect the traffic.
	Key []byte

	// Congestion names a TCP congestion control, such as "cubic". SocketBuffer
	// sets the send and receive buffers in bytes, and DSCP (0 to 63) marks the
	// packets. They apply to the kernel socket under each line, at both ends;
	// one that cannot be applied fails the run.
	Congestion   string
	SocketBuffer int
	DSCP         int

	// NoFastPaths moves all data, at both ends, by one ordinary read or write at
	// a time.
	NoFastPaths bool
	// Plain speaks SPT1 exactly as WaterWall does, without offering the
	// extension. A plain server is detected without it.
	Plain bool
	// ServerSummary asks the server to print a JSON summary, as WaterWall's
	// json-summary setting does.
	ServerSummary bool
	// Trial tells the server that the test is one of the many in a search, and may be
	// stopped or lose all its data on purpose. A server's log can then sum them up.
	Trial bool

	// OnStart is called when every line is ready, just before data flows.
	// OnInterval is called with each interval of each direction once the peer's
	// figures for it have come, and OnExchanges with each interval of exchanges. All are
	// called from the goroutine that called [Client.Run]. With Latency, each interval has
	// its round trips.
	OnStart     func()
	OnInterval  func(Direction, stats.Interval)
	OnExchanges func(stats.ExchangeInterval)
	// Logger receives debug records. Nothing is logged if it is nil.
	Logger *slog.Logger
}

// Validate returns the [*ConfigError] that [NewClient] would. A setting that does not
// suit the line shows only when the test runs.
func (c Config) Validate() error {
	c = c.withDefaults()
	return c.check()
}

// PingConfig describes a run of latency probes. The zero value sends one a second
// until the context ends.
type PingConfig struct {
	// Interval is the time between probes. It defaults to 1 s.
	Interval time.Duration
	// Duration bounds the sending. Zero means until the context ends.
	Duration time.Duration
	// Length is the size of each probe and its reply, from 92 to 9,000 bytes.
	// It defaults to the least.
	Length int
	// DSCP, Key, ConnectTimeout and NoFastPaths are as in [Config].
	DSCP           int
	Key            []byte
	ConnectTimeout time.Duration
	NoFastPaths    bool
	// OnProbe is called with what became of each probe, from the goroutine that
	// called [Ping].
	OnProbe func(stats.Probe)
}

// A ConfigError reports a field whose value cannot be used.
type ConfigError struct {
	// Field is the name of the Go field.
	Field string
	// Problem gives the value and what is allowed.
	Problem string
}

func (e *ConfigError) Error() string { return "invalid " + e.Field + ": " + e.Problem }

func badField(field, format string, args ...any) error {
	return &ConfigError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// inRange checks a field for which zero means the default.
func inRange[T int | int64 | time.Duration](field string, value, low, high T) error {
	if value != 0 && (value < low || value > high) {
		return badField(field, "%v is not between %v and %v", value, low, high)
	}
	return nil
}

// withDefaults fills in the defaults that do not depend on the line.
func (c Config) withDefaults() Config {
	if c.Workload == Bulk {
		c.Direction = cmp.Or(c.Direction, Upload)
	}
	c.Streams = cmp.Or(c.Streams, 1)
	c.Interval = cmp.Or(c.Interval, time.Second)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second)
	if c.Duration == Endless && c.Workload == Bulk {
		// Every server with the extension takes a limit on bytes in place of a time.
		c.Duration, c.Bytes = 0, cmp.Or(c.Bytes, measure.Endless)
	} else if c.Bytes == 0 {
		c.Duration = cmp.Or(c.Duration, DefaultDuration)
	}
	if c.Latency {
		c.IdleTime, c.ProbeInterval = cmp.Or(c.IdleTime, defaultIdleTime), cmp.Or(c.ProbeInterval, defaultProbeInterval)
	}
	c.Logger = orDiscard(c.Logger)
	return c
}

func orDiscard(logger *slog.Logger) *slog.Logger {
	return cmp.Or(logger, slog.New(slog.DiscardHandler))
}
