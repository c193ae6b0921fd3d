package main

import (
	"cmp"
	"time"

	"github.com/speedtest/speedtest"
)

// testFlags describe a test, with iperf3's letters and long names where it has
// them. A pointer is nil if its flag was not given.
type testFlags struct {
	UDP      bool            `short:"u" field:"Mode" help:"Send datagrams, and count loss and jitter."`
	Reverse  bool            `short:"R" xor:"direction" field:"Direction" help:"Download instead of upload."`
	Bidir    bool            `xor:"direction" help:"Upload and download at once."`
	Time     *time.Duration  `short:"t" aliases:"duration" placeholder:"TIME" field:"Duration" help:"Send for this long (default 10, or no limit with -n); 0 is until Ctrl-C."`
	Bytes    *byteSize       `short:"n" placeholder:"SIZE" field:"Bytes" help:"Send this much in each direction, over all streams."`
	Parallel *int            `short:"P" aliases:"streams" placeholder:"N" field:"Streams" help:"Number of streams (default 1)."`
	Bitrate  *speedtest.Rate `short:"b" aliases:"rate" placeholder:"RATE" field:"Rate" help:"Bits per second for each stream; 0 is unlimited (default 0, or 10M with -u)."`
	Length   *byteSize       `short:"l" placeholder:"SIZE" field:"PayloadSize" help:"Payload of each frame or request (default 128K, 1152 with -u, 64 for exchanges)."`
	Omit     time.Duration   `short:"O" aliases:"warmup" placeholder:"TIME" field:"Warmup" help:"Warm up for this long before measuring."`
	Interval *time.Duration  `short:"i" placeholder:"TIME" field:"Interval" help:"Time between reports (default 1); 0 prints none."`

	RR        bool      `name:"rr" xor:"workload" help:"Count exchanges: requests and replies on open lines."`
	CRR       bool      `name:"crr" xor:"workload" help:"Count exchanges, each on a new connection."`
	Reply     *byteSize `placeholder:"SIZE" field:"ReplySize" help:"Size of each reply (default that of -l)."`
	PerSecond *float64  `placeholder:"N" field:"PerSecond" help:"Requests a second for each stream, on schedule (default one after another)."`

	Latency       bool           `field:"Latency" help:"Measure latency, idle and under load."`
	IdleTime      *time.Duration `placeholder:"TIME" field:"IdleTime" help:"Probe for this long before the load (default 1). It turns on --latency."`
	ProbeInterval *time.Duration `placeholder:"TIME" field:"ProbeInterval" help:"Time between latency probes (default 10ms). It turns on --latency."`

	Verify         bool `field:"Verify" help:"Check every byte that arrives."`
	Incompressible bool `xor:"payload" field:"Incompressible" help:"Never repeat the random payload, for paths that deduplicate."`
	Zeros          bool `xor:"payload" field:"Zeros" help:"Send a payload that compresses, not random bytes."`

	Congestion string   `short:"C" placeholder:"NAME" field:"Congestion" help:"TCP congestion control at both ends (Linux)."`
	Window     byteSize `short:"w" placeholder:"SIZE" field:"SocketBuffer" help:"Socket buffers at both ends."`
	DSCP       dscp     `placeholder:"CODE" field:"DSCP" help:"Mark packets at both ends: 0 to 63, EF, AF11, CS1..."`

	StartDelay     time.Duration `placeholder:"TIME" field:"StartDelay" help:"Wait this long before dialling."`
	ConnectTimeout timeout       `placeholder:"TIME" field:"ConnectTimeout" help:"Limit on each dial and handshake (default 10)."`
	Timeout        timeout       `placeholder:"TIME" field:"Timeout" help:"Fail a stream that is not done this long after its dial."`

	NoFastPaths   bool `field:"NoFastPaths" help:"Use only ordinary reads and writes, at both ends."`
	Plain         bool `field:"Plain" help:"Speak as WaterWall does, without the extension."`
	ServerSummary bool `field:"ServerSummary" help:"Ask the server to print its JSON summary."`
	keyFlags
}

// config turns the flags into a Config, which NewClient checks. It refuses only
// the zeros that a Config would take to mean the default.
func (f testFlags) config() (cfg speedtest.Config, err error) {
	switch {
	case isZero(f.Parallel):
		return cfg, usagef("--parallel: 0 is not between 1 and %d", speedtest.MaxStreams)
	case isZero(f.Length):
		return cfg, usagef("--length: a payload has at least 1 byte")
	case isZero(f.Reply):
		return cfg, usagef("--reply: a reply has at least 1 byte")
	case f.workload() == speedtest.Bulk && (f.Reply != nil || f.PerSecond != nil):
		return cfg, usagef("--reply and --per-second are for exchanges: add --rr or --crr")
	case f.workload() != speedtest.Bulk && (f.Reverse || f.Bidir):
		return cfg, usagef("exchanges go both ways, so -R and --bidir do not apply: -l and --reply set the sizes")
	case f.workload() != speedtest.Bulk && f.Bitrate != nil:
		return cfg, usagef("--bitrate: exchanges are paced by --per-second")
	case isZero(f.IdleTime):
		return cfg, usagef("--idle-time: the least is 1ms, which sends one probe")
	case isZero(f.ProbeInterval):
		return cfg, usagef("--probe-interval: the least is 1ms")
	case isZero(f.Bytes):
		return cfg, usagef("--bytes: a test sends at least 1 byte")
	case f.endless() && f.workload() != speedtest.Bulk:
		return cfg, usagef("--time: a test of exchanges needs an end; give a long time, such as 1h, and stop it with Ctrl-C")
	}
	cfg = speedtest.Config{
		Workload: f.workload(), ReplySize: orZero(f.Reply).int(), PerSecond: orZero(f.PerSecond),
		Mode: speedtest.TCP, Streams: orZero(f.Parallel),
		Duration: orZero(f.Time), Bytes: int64(orZero(f.Bytes)), Warmup: f.Omit, Interval: orZero(f.Interval),
		Rate: orZero(f.Bitrate), PayloadSize: orZero(f.Length).int(),
		Latency: f.Latency || f.IdleTime != nil || f.ProbeInterval != nil, IdleTime: orZero(f.IdleTime), ProbeInterval: orZero(f.ProbeInterval),
		Verify: f.Verify, Incompressible: f.Incompressible, Zeros: f.Zeros,
		Congestion: f.Congestion, SocketBuffer: f.Window.int(), DSCP: int(f.DSCP),
		StartDelay: f.StartDelay, ConnectTimeout: f.ConnectTimeout.Duration, Timeout: f.Timeout.Duration,
		NoFastPaths: f.NoFastPaths, Plain: f.Plain, ServerSummary: f.ServerSummary,
	}
	if f.UDP {
		cfg.Mode = speedtest.UDP
	}
	switch {
	case f.Reverse:
		cfg.Direction = speedtest.Download
	case f.Bidir:
		cfg.Direction = speedtest.Bidirectional
	case cfg.Workload == speedtest.Bulk:
		cfg.Direction = speedtest.Upload
	default:
		cfg.PayloadSize = cmp.Or(cfg.PayloadSize, speedtest.DefaultRequestSize) // the progress bar needs to know
	}
	if f.Time == nil && f.Bytes == nil {
		cfg.Duration = speedtest.DefaultDuration // the progress bar needs to know
	}
	if isZero(f.Bitrate) {
		cfg.Rate = speedtest.Unlimited
	}
	err = f.ConnectTimeout.check("--connect-timeout", 0)
	if err == nil && cfg.Duration > 0 { // a number of bytes may take any time
		err = f.Timeout.check("--timeout", cfg.Warmup+cfg.Duration)
	}
	if err == nil {
		cfg.Key, err = f.key()
	}
	if f.endless() {
		cfg.Duration = speedtest.Endless
	}
	return cfg, err
}

func (f testFlags) endless() bool { return isZero(f.Time) && f.Bytes == nil }

func (f testFlags) workload() speedtest.Workload {
	switch {
	case f.RR:
		return speedtest.RequestResponse
	case f.CRR:
		return speedtest.Connections
	}
	return speedtest.Bulk
}

// isZero reports whether a flag was given as zero.
func isZero[T comparable](flag *T) bool { return flag != nil && *flag == *new(T) }

func orZero[T any](flag *T) (value T) {
	if flag != nil {
		value = *flag
	}
	return value
}
