package iperf

import (
	"cmp"
	"encoding/json"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
)

// The protocol's limits.
const (
	MaxStreams   = 128
	MaxTCPLength = 1 << 20
	MinUDPLength = 16
	MaxUDPLength = udp.MaxPayload
	MaxBurst     = 1000
	MaxWindow    = 512 << 20
	// MaxTime is that of a test, and of what it omits.
	MaxTime = 24 * time.Hour
)

// DefaultTCPLength is iperf3's block size.
const DefaultTCPLength = 128 << 10

// Params are a client's request, as it is sent.
type Params struct {
	TCP   Switch `json:"tcp,omitzero"`
	UDP   Switch `json:"udp,omitzero"`
	SCTP  Switch `json:"sctp,omitzero"`
	MPTCP Switch `json:"mptcp,omitzero"`

	// Omit and Time are in seconds. With no Time, Bytes or Blocks, a test has no end.
	Omit   int64 `json:"omit"`
	Time   int64 `json:"time"`
	Bytes  int64 `json:"num"`
	Blocks int64 `json:"blockcount"`

	// Parallel counts the streams of each direction.
	Parallel      int    `json:"parallel"`
	Reverse       Switch `json:"reverse,omitzero"`
	Bidirectional Switch `json:"bidirectional,omitzero"`

	// Length is the size of a block, which over UDP is the whole datagram. A client
	// that leaves it 0 gets iperf3's default.
	Length int `json:"len"`
	// Rate and KernelRate are bits per second for each stream. Burst is in blocks.
	Rate        uint64 `json:"bandwidth,omitzero"`
	KernelRate  uint64 `json:"fqrate,omitzero"`
	Burst       int    `json:"burst,omitzero"`
	PacingTimer int    `json:"pacing_timer,omitzero"`

	Window       int    `json:"window,omitzero"`
	MSS          int    `json:"MSS,omitzero"`
	TOS          int    `json:"TOS,omitzero"`
	FlowLabel    int    `json:"flowlabel,omitzero"`
	Congestion   string `json:"congestion,omitempty"`
	NoDelay      Switch `json:"nodelay,omitzero"`
	DontFragment int    `json:"dont_fragment,omitzero"`
	Affinity     *int   `json:"server_affinity,omitempty"`

	// These are on unless they are 0.
	ServerOutput     int `json:"get_server_output,omitzero"`
	WideCounters     int `json:"udp_counters_64bit,omitzero"`
	RepeatingPayload int `json:"repeating_payload,omitzero"`

	// These only ask a server to be faster, which ours is unasked.
	ZeroCopy   int `json:"zerocopy,omitzero"`
	SkipRxCopy int `json:"skip_rx_copy,omitzero"`

	Title         string `json:"title,omitempty"`
	ExtraData     string `json:"extra_data,omitempty"`
	ClientVersion string `json:"client_version,omitempty"`
}

// A Switch is on if its key is present, whatever the value.
type Switch bool

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Switch) UnmarshalJSON([]byte) error {
	*s = true
	return nil
}

func parseParams(text []byte) (*Params, error) {
	p := &Params{Parallel: 1}
	if err := json.Unmarshal(text, p); err != nil {
		return nil, refusal(errBadParams, "its parameters cannot be read: %w", err)
	}
	if p.Length == 0 {
		p.Length = p.defaultLength(0)
	}
	return p, p.check()
}

// defaultLength goes by the control connection's segment size, which may be 0 for unknown.
func (p *Params) defaultLength(mss int) int {
	if p.UDP {
		return min(cmp.Or(mss, 1460), MaxUDPLength)
	}
	return DefaultTCPLength
}

// check returns why a request cannot be run.
func (p *Params) check() error {
	const maxSeconds = int64(MaxTime / time.Second)
	outside := func(n, low, high int) bool { return n < low || n > high }
	switch downloads := p.directions()&measure.Download != 0; {
	case bool(p.SCTP):
		return refusal(errNoSCTP, "SCTP is not supported")
	case bool(p.MPTCP):
		return refusal(errUnimplemented, "Multipath TCP is not supported")
	case p.Affinity != nil:
		return refusal(errAffinity, "setting the server's CPU affinity is not supported")
	case p.FlowLabel != 0 && downloads:
		return refusal(errFlowLabel, "setting the server's flow label is not supported")
	case min(p.Time, p.Omit) < 0 || max(p.Time, p.Omit) > maxSeconds:
		return refusal(errDuration, "a time of %d s, after %d s omitted, is not between 0 and %d", p.Time, p.Omit, maxSeconds)
	case outside(p.Parallel, 1, MaxStreams):
		return refusal(errStreams, "%d streams are not between 1 and %d", p.Parallel, MaxStreams)
	case bool(p.UDP) && outside(p.Length, MinUDPLength, MaxUDPLength):
		return refusal(errUDPLength, "datagrams of %d bytes are not between %d and %d", p.Length, MinUDPLength, MaxUDPLength)
	case outside(p.Length, 1, MaxTCPLength):
		return refusal(errLength, "blocks of %d bytes are not between 1 and %d", p.Length, MaxTCPLength)
	case outside(p.Burst, 0, MaxBurst):
		return refusal(errBurst, "bursts of %d blocks are over %d", p.Burst, MaxBurst)
	case outside(p.Window, 0, MaxWindow):
		return refusal(errWindow, "a window of %d bytes is not between 0 and %d", p.Window, MaxWindow)
	case outside(p.TOS, 0, math.MaxUint8):
		return refusal(errTOS, "a TOS of %d is not between 0 and 255", p.TOS)
	case p.Bytes < 0 || p.Blocks < 0 || max(p.Bytes/int64(p.Length), p.Blocks) >= math.MaxInt64/int64(p.Length):
		return refusal(errBadParams, "a limit of %d bytes or %d blocks is out of range", p.Bytes, p.Blocks)
	}
	return nil
}

func (p *Params) directions() measure.Direction {
	switch {
	case bool(p.Bidirectional):
		return measure.Upload | measure.Download
	case bool(p.Reverse):
		return measure.Download
	}
	return measure.Upload
}

// Spec returns what a valid request asks of its streams.
func (p *Params) Spec() measure.Spec {
	length := int64(p.Length)
	s := measure.Spec{
		Controlled: true, Streams: p.Parallel, Directions: p.directions(), PayloadSize: p.Length, Rate: p.Rate, Burst: p.Burst, Lossy: bool(p.UDP),
		Options: measure.Options{
			Duration: time.Duration(p.Time) * time.Second, Warmup: time.Duration(p.Omit) * time.Second, Interval: time.Second,
			// Only whole blocks are sent, or counted.
			Bytes:  cmp.Or(p.Blocks, (p.Bytes+length-1)/length) * length,
			Random: p.RepeatingPayload == 0, Pooled: p.RepeatingPayload == 0,
			SocketBuffer: p.Window, DSCP: p.TOS >> 2,
		},
	}
	switch {
	case !s.Lossy:
		s.Congestion = p.Congestion
	case p.KernelRate > 0: // a server's streams share one socket, so the kernel cannot pace each
		s.Rate = min(cmp.Or(s.Rate, p.KernelRate), p.KernelRate)
	}
	return s
}

// tuning returns the socket options of a stream at either end.
func (p *Params) tuning(spec *measure.Spec) line.Tuning {
	t := line.Tuning{Congestion: spec.Congestion, SocketBuffer: p.Window, TOS: byte(p.TOS), NoFastPaths: spec.NoFastPaths}
	if !spec.Lossy {
		t.Nagle, t.KernelRate = !bool(p.NoDelay), p.KernelRate
	}
	return t
}
