package speedtest

import (
	"cmp"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
)

// Limits bound what clients may ask of a [Server]. A request over one is refused
// with the reason, never trimmed. A field left zero has its default.
type Limits struct {
	// MaxDuration bounds a test's warm-up and duration together. It defaults to
	// one hour.
	MaxDuration time.Duration
	// MaxTests bounds the tests that send load at once; 1 makes clients take turns.
	// Probes are no load. By default there is no bound.
	MaxTests int
	// MaxLines bounds the lines that are running tests. It defaults to 4,096.
	MaxLines int
	// MaxLinesPerAddress bounds those from one IPv4 address or IPv6 /64. It
	// defaults to 1,024.
	MaxLinesPerAddress int
	// MaxSocketBuffers bounds the bytes of send and receive buffer that clients
	// ask for, over all lines. It defaults to 256 MiB.
	MaxSocketBuffers int64
	// MaxRate and MaxBytes bound each direction of a test, over all its streams,
	// warm-up included. A client that sends more than it declared is cut off.
	// By default there is no bound.
	MaxRate  Rate
	MaxBytes int64
}

func (l Limits) withDefaults() Limits {
	l.MaxDuration = cmp.Or(l.MaxDuration, time.Hour)
	l.MaxLines = cmp.Or(l.MaxLines, 4096)
	l.MaxLinesPerAddress = cmp.Or(l.MaxLinesPerAddress, 1024)
	l.MaxSocketBuffers = cmp.Or(l.MaxSocketBuffers, 256<<20)
	if l.MaxRate == Unlimited {
		l.MaxRate = 0
	}
	// No request is longer, and adding to this cannot overflow.
	l.MaxDuration = min(l.MaxDuration, 4*maxTime)
	return l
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
		inRange("MaxBytes", l.MaxBytes, 1, math.MaxInt64),
	)
}

// refuse returns why a request could never run here, however idle the server.
func (l *Limits) refuse(p *engine.Params, hasAddress bool) error {
	over := func(format string, args ...any) error { return engine.Fail(extension.Refused, format, args...) }
	rate, maxStreams := Rate(p.Rate)*Rate(p.Streams), l.MaxLines
	if hasAddress {
		maxStreams = min(maxStreams, l.MaxLinesPerAddress)
	}
	switch length := p.Warmup + p.Duration; {
	case length > l.MaxDuration:
		return over("a test of %v is over the server's limit of %v", length, l.MaxDuration)
	case p.Streams > maxStreams:
		return over("%d streams are over the server's limit of %d lines", p.Streams, maxStreams)
	case int64(p.SocketBuffer) > l.MaxSocketBuffers/2/int64(p.Streams):
		return over("two socket buffers of %d bytes for each of %d streams are over the server's limit of %d bytes", p.SocketBuffer, p.Streams, l.MaxSocketBuffers)
	case p.Probe:
	case l.MaxRate > 0 && rate == 0:
		return over("an unlimited rate is over the server's limit of %v", l.MaxRate)
	case l.MaxRate > 0 && rate > l.MaxRate:
		return over("%v over all streams is over the server's limit of %v", rate, l.MaxRate)
	case l.MaxBytes > 0 && declaredBytes(p) > float64(l.MaxBytes):
		return over("%.0f bytes are over the server's limit of %d", declaredBytes(p), l.MaxBytes)
	}
	return nil
}

// declaredBytes returns the payload that a request says each direction will
// carry, or 0 if that depends on the path.
func declaredBytes(p *engine.Params) float64 {
	if p.Rate == 0 {
		return float64(p.Bytes)
	}
	paced := func(d time.Duration) float64 {
		return float64(engine.FramesDue(d, p.Rate, p.PayloadSize)) * float64(p.PayloadSize) * float64(p.Streams)
	}
	measured := paced(p.Duration)
	if p.Bytes > 0 && (p.Duration == 0 || float64(p.Bytes) < measured) {
		measured = float64(p.Bytes)
	}
	return paced(p.Warmup) + measured
}
