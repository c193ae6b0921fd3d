// Package measure says what a test asked for and what it counted, in plain types
// that belong to no wire format. It performs no I/O.
package measure

import (
	"math"
	"math/bits"
	"time"
)

// A Direction is the way that data flows as the client sees it, or a set of both.
type Direction uint8

// The directions.
const (
	Upload Direction = 1 << iota
	Download
)

// A Role says which end of a line this is. The client asks for the test.
type Role uint8

// The roles.
const (
	Client Role = iota
	Server
)

// Outbound is the direction in which the role sends.
func (r Role) Outbound() Direction { return Upload << r }

// Inbound is the direction in which it receives.
func (r Role) Inbound() Direction { return Download >> r }

// A Workload is the kind of traffic on a line.
type Workload uint8

// The workloads.
const (
	// Bulk is a flow of data in one direction or both.
	Bulk Workload = iota
	// Probes are small requests on a schedule, which the server echoes.
	Probes
	// RequestResponse and Connections are exchanges: requests that each draw a reply, on
	// lines that stay open or on a new one each. The line that asks for Connections only controls them.
	RequestResponse
	Connections
)

// Endless is the limit on bytes of a test that has no end.
const Endless = math.MaxInt64

// MaxPerSecond bounds the pace of a stream's exchanges.
const MaxPerSecond = 10_000_000

// A Spec is what was asked of one line of a test.
type Spec struct {
	// TestID is shared by all the lines of a test. It is 0 if Plain is set.
	TestID          uint64
	Stream, Streams int
	Directions      Direction
	PayloadSize     int
	// Rate is in payload bits per second, or 0 for no limit.
	Rate uint64
	// Burst, if it is over 1, is how many paced frames go together.
	Burst int
	// Lossy is set if frames may be lost, repeated or reordered, and OverStream if the
	// line is nevertheless a stream at this end.
	Lossy, OverStream bool
	Verify            bool
	// Summary asks the server to print one.
	Summary bool
	// Plain is set if the peer can be told no more than a duration, a warm-up and an
	// interval of the Options, and sends no keepalives.
	Plain bool
	// Controlled is set if a connection of its own controls the test, and each direction of
	// a stream has a line that carries only data. A receiver then times the warm-up
	// itself, and stops counting when it is told to, whatever is still on its way.
	Controlled bool
	Options
}

// Options are the part of a [Spec] that our own peers can be told in full.
type Options struct {
	Workload Workload
	// A Duration of zero sets no limit.
	Duration, Warmup, Interval time.Duration
	// Bytes limits each direction of the whole test, or is zero.
	Bytes int64
	// RTT is the shortest round trip of the handshake.
	RTT time.Duration
	// Random asks for a random payload, and Pooled lets it repeat at a long distance.
	Random, Pooled bool
	NoFastPaths    bool
	Congestion     string
	SocketBuffer   int
	DSCP           int
	// LoadFollows is set on a line of probes if its test also has a load.
	LoadFollows bool
	// ProbeInterval is then the least time between its probes, or 0 if the client did not say.
	ProbeInterval time.Duration
	// MaxDatagram is the limit of the client's line, or 0 if it has none.
	MaxDatagram int
	// ShortFrames lets a sender on a slow stream use frames below the payload size.
	ShortFrames bool
	// MoveKey is the public key with which the client proves a new address, or empty.
	MoveKey string
	// ReplySize is that of an exchange. PerKilosecond paces a stream's requests, or is 0.
	ReplySize     int
	PerKilosecond int64
	// Trial marks one of the many tests of a search.
	Trial bool
}

// Caps are a server's limits on the real traffic of one direction of a test. Zero
// means none.
type Caps struct {
	Duration time.Duration
	// Rate is in payload bits per second.
	Rate  float64
	Bytes int64
}

// Carries reports whether bulk data flows in a direction.
func (s *Spec) Carries(d Direction) bool { return s.Workload == Bulk && s.Directions&d != 0 }

// HasKeepalives reports whether the peer goes on speaking on the line, whatever its data does.
func (s *Spec) HasKeepalives() bool { return !s.Plain && !s.Controlled }

// Loads reports whether the line's test puts a load on the path.
func (s *Spec) Loads() bool { return s.Workload != Probes || s.LoadFollows }

// Exchanges reports whether the line's test is of requests and replies.
func (s *Spec) Exchanges() bool { return s.Workload >= RequestResponse }

// Load returns what a server's limits go by. For exchanges, that is a bulk test with as
// many frames, each the larger of a request and a reply.
func (s *Spec) Load() *Spec {
	if !s.Exchanges() {
		return s
	}
	load := *s
	load.Workload, load.PayloadSize = Bulk, max(s.PayloadSize, s.ReplySize)
	load.Rate = uint64(math.Ceil(float64(s.PerKilosecond) * float64(load.PayloadSize) * 8 / 1000))
	if size := int64(load.PayloadSize); s.Bytes > 0 {
		load.Bytes = min((s.Bytes-1)/int64(s.PayloadSize)+1, math.MaxInt64/size) * size
	}
	return &load
}

// MaxEchoBytes bounds the echoes that wait for a server's writer: about 500 of the smallest.
func (s *Spec) MaxEchoBytes() int { return min(1024*s.PayloadSize, 128<<10) }

// Share returns this stream's part of a number of bytes that all the streams
// move together. Whole frames are dealt in turn, so only the last is short.
func (s *Spec) Share(total int64) int64 {
	size, streams, stream := int64(s.PayloadSize), int64(s.Streams), int64(s.Stream)
	frames := total / size
	share := frames / streams * size
	switch turn := frames % streams; {
	case stream < turn:
		share += size
	case stream == turn:
		share += total % size
	}
	return share
}

// FramesDue counts the frames that a paced stream sends before length has passed. It
// is exact, so that rounding in the pacer can never add one.
func (s *Spec) FramesDue(length time.Duration) int64 {
	perFrame := uint64(s.PayloadSize) * 8 * uint64(time.Second)
	high, low := bits.Mul64(uint64(length), s.Rate)
	if high >= perFrame/4 {
		return math.MaxInt64
	}
	frames, rest := bits.Div64(high, low, perFrame)
	return int64(frames + min(rest, 1))
}

// DeclaredBytes returns the payload that each direction of the test will carry, or 0
// if that depends on the path.
func (s *Spec) DeclaredBytes() float64 {
	if s.Rate == 0 {
		return float64(s.Bytes)
	}
	paced := func(d time.Duration) float64 {
		return float64(s.FramesDue(d)) * float64(s.PayloadSize) * float64(s.Streams)
	}
	measured := paced(s.Duration)
	if s.Bytes > 0 && (s.Duration == 0 || float64(s.Bytes) < measured) {
		measured = float64(s.Bytes)
	}
	return paced(s.Warmup) + measured
}
