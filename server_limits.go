package speedtest

import (
	"cmp"
	"math"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/measure"
)

// DefaultMaxMemory is the default of [Limits.MaxMemory]. With the other defaults, it suits
// a host with 1 GiB.
const DefaultMaxMemory = 320 << 20

// Limits bound what clients may ask of a [Server]. A request over one is refused
// with the reason, never trimmed. A field left zero has its default.
type Limits struct {
	// MaxDuration bounds a test's warm-up and duration together. It defaults to
	// one hour.
	MaxDuration time.Duration
	// MaxTests bounds the tests that send load at once; 1 makes clients take turns.
	// [Ping] is no load. By default there is no bound.
	MaxTests int
	// MaxLines bounds the lines that are running tests. It defaults to 4,096.
	MaxLines int
	// MaxLinesPerAddress bounds those from one IPv4 address or IPv6 /64, or one
	// peer of [Server.ServeLineFrom]. Lines with no address count as one peer's. It
	// defaults to 1,024.
	MaxLinesPerAddress int
	// The next three are budgets for all lines together. One address may have seven
	// eighths of each.
	//
	// MaxMemory bounds the bytes that running lines cannot do without, in the process and
	// the kernel. It defaults to [DefaultMaxMemory], and is at least 1 MiB.
	MaxMemory int64
	// MaxSocketBuffers bounds the bytes of socket buffer beyond that, whether a client asks
	// for them or the kernel grows them. It defaults to 128 MiB.
	MaxSocketBuffers int64
	// MaxReports bounds the interval reports and latency probes in a second. It defaults
	// to 16,000.
	MaxReports int
	// MaxRate and MaxBytes bound each direction of a test, over all its streams,
	// warm-up included. A client that sends more than it declared is cut off.
	// By default there is no bound.
	MaxRate  Rate
	MaxBytes int64
}

func (l Limits) withDefaults() admit.Limits {
	if l.MaxRate == Unlimited {
		l.MaxRate = 0
	}
	return admit.Limits{
		// No request is longer than 4*maxTime, and adding to that cannot overflow.
		MaxDuration: min(cmp.Or(l.MaxDuration, time.Hour), 4*maxTime),
		MaxTests:    l.MaxTests, MaxRate: l.MaxRate, MaxBytes: l.MaxBytes,
		MaxLines: cmp.Or(l.MaxLines, 4096), MaxLinesPerAddress: cmp.Or(l.MaxLinesPerAddress, 1024),
		Budget: admit.Cost{
			Memory: cmp.Or(l.MaxMemory, DefaultMaxMemory), Buffers: cmp.Or(l.MaxSocketBuffers, 128<<20), Reports: int64(cmp.Or(l.MaxReports, 16_000)),
		},
	}
}

func (l *Limits) check() error {
	if !(l.MaxRate >= 0) {
		return badField("MaxRate", "%g bit/s is not 0 or more", float64(l.MaxRate))
	}
	return cmp.Or(
		inRange("MaxDuration", l.MaxDuration, 1, math.MaxInt64),
		inRange("MaxTests", l.MaxTests, 1, math.MaxInt),
		inRange("MaxLines", l.MaxLines, 1, math.MaxInt),
		inRange("MaxLinesPerAddress", l.MaxLinesPerAddress, 1, math.MaxInt),
		inRange("MaxSocketBuffers", l.MaxSocketBuffers, 1, math.MaxInt64),
		inRange("MaxMemory", l.MaxMemory, admit.MinMemory, math.MaxInt64),
		inRange("MaxReports", l.MaxReports, 1, math.MaxInt),
		inRange("MaxBytes", l.MaxBytes, 1, math.MaxInt64),
	)
}

// A Request is a client's wish for one line of a test.
type Request struct {
	// Addr is the client's address, or nil if the line has none. That of a plain
	// client on a datagram line may be forged.
	Addr net.Addr
	// Peer is the name given to [Server.ServeLineFrom], or else Addr as text.
	Peer string
	// Protocol is as in a [Result]. An iperf3 client makes one request for all its streams.
	Protocol string
	// TestID is the same for all the lines of a test, and empty if Plain is set.
	TestID string
	Stream int
	// Settings has no zero for "no limit", so that comparing with a maximum is safe.
	// Rate is then [Unlimited]. Duration is what Bytes take at Rate, or else what
	// [Limits.MaxDuration] leaves, and the test lasts Warmup more. Bytes is what Rate
	// sends in that time, or else the largest int64. A probe line has no rate or bytes.
	// For exchanges, Rate and Bytes are those of the larger direction.
	Settings Settings
	// Plain is set for a client without the protocol extension.
	Plain bool
	// Probe is set for a line that carries latency probes, and no load.
	Probe bool
	// WantsSummary is the client's [Config.ServerSummary].
	WantsSummary bool
}

func newRequest(spec measure.Spec, addr net.Addr, peer string, maxDuration time.Duration) *Request {
	r := &Request{
		Addr: addr, Peer: peer, Protocol: protocolOf(&spec), TestID: testIDText(&spec), Stream: spec.Stream, Settings: settingsOf(&spec),
		Plain: spec.Plain, Probe: spec.Workload == measure.Probes, WantsSummary: spec.Summary,
	}
	spec = *spec.Load()
	s, longest := &r.Settings, float64(max(maxDuration-spec.Warmup, 1))
	if spec.Stream = 0; spec.Rate > 0 && spec.Bytes > 0 && spec.Streams > 0 && spec.PayloadSize > 0 {
		longest = min(longest, math.Ceil(float64(spec.Share(spec.Bytes))*8e9/float64(spec.Rate)))
	}
	if s.Duration = cmp.Or(s.Duration, time.Duration(longest)); r.Probe {
		return r
	}
	s.Rate, s.Bytes = cmp.Or(Rate(spec.Rate), Unlimited), spec.Bytes
	if declared := spec.DeclaredBytes(); s.Bytes == 0 && declared > 0 && declared < math.MaxInt64 {
		s.Bytes = int64(declared)
	}
	s.Bytes = cmp.Or(s.Bytes, math.MaxInt64)
	return r
}
