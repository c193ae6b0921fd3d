package spt1

import (
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

const maxHelloTime = math.MaxUint32 * time.Millisecond

// NewServer returns the Machine of a line that a server has to itself. If key is not
// empty, a request without it is refused.
func NewServer(key []byte, maxDatagram int, now time.Time) *Machine {
	return newMachine(measure.Server, &listener{screen: Screen{Key: key}}, measure.NewClock(now), maxDatagram)
}

// listener is a server's handshake on such a line.
type listener struct {
	screen Screen
	reply  []byte
}

func (l *listener) receive(m *Machine, h *frame.Header, whole []byte) error {
	if m.phase != control.Greeting {
		return nil
	}
	switch reply, r := l.screen.take(h, whole, nil, m.arrived); {
	case r != nil:
		m.agreeTo(r)
	case reply != nil:
		l.reply = reply
		m.queue(sayGreeting)
	case m.maxDatagram == 0:
		m.endHandshake(measure.ProtocolError.Errorf("an invalid or misplaced %v in the handshake", h.Type))
	}
	return nil
}

func (*listener) advance(*Machine) {}

func (l *listener) compose(_ *Machine, queued message, _ *measure.Report) [][]byte {
	if queued&sayGreeting == 0 {
		return nil
	}
	return [][]byte{l.reply}
}

// A request is a client's wish for a line, from a complete handshake.
type request struct {
	spec measure.Spec
	// wire is good for a refusal even if the spec is not.
	wire    framing
	refusal error
	header  frame.Header
	arrived time.Time
}

// invalidRequest gives the ERROR the form that WaterWall's has for an invalid HELLO.
func invalidRequest(err error) *request {
	return &request{spec: measure.Spec{Plain: true}, wire: framing{flags: frame.TCPMode}, refusal: err}
}

// parseRequest reads a HELLO's body. The options are nil for a plain client.
func parseRequest(h *frame.Header, helloBody []byte, options *measure.Options, arrived time.Time) *request {
	hello, err := frame.DecodeBody[frame.HelloBody](helloBody)
	r := &request{header: *h, arrived: arrived, wire: framing{flags: h.Flags & (commonFlags | directionFlags) &^ frame.Extended, stream: h.Stream}}
	r.spec = measure.Spec{
		Stream: int(h.Stream), Streams: int(int32(hello.Streams)), Directions: directionOf(h.Flags),
		PayloadSize: int(int32(hello.PayloadSize)), Rate: hello.Rate, Plain: options == nil,
		Lossy: h.Flags&frame.UDPMode != 0, Verify: h.Flags&frame.Verify != 0, Summary: h.Flags&frame.JSONSummary != 0,
	}
	s, millis := &r.spec, func(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }
	if s.Plain {
		s.Duration, s.Warmup, s.Interval = millis(hello.DurationMillis), millis(hello.WarmupMillis), millis(hello.IntervalMillis)
	} else {
		r.wire.flags, r.wire.testID, r.wire.peerSalts = r.wire.flags|frame.Extended, h.Aux2, h.Flags&extension.Salted != 0
		s.TestID, s.Options = h.Aux2, *options
		s.RTT = min(s.RTT, maxRTT)
	}
	maxPayload, invalid := MaxPayload(s.Lossy), measure.ProtocolError.Errorf
	switch {
	case err != nil:
		r.refusal = invalid("%w", err)
	case s.Directions == 0 || (h.Flags&frame.TCPMode != 0) == s.Lossy:
		r.refusal = invalid("HELLO has flags %#04x, and needs a direction and one mode", uint16(h.Flags))
	case s.Streams < 1 || hello.Stream >= hello.Streams || hello.Stream != h.Stream:
		r.refusal = invalid("HELLO on stream %d is for stream %d of %d", h.Stream, hello.Stream, hello.Streams)
	case s.PayloadSize < 1 || s.PayloadSize > maxPayload:
		r.refusal = invalid("payload size %d is not between 1 and %d", hello.PayloadSize, maxPayload)
	case s.Exchanges() && (s.ReplySize < 1 || s.ReplySize > maxPayload || s.PerKilosecond > 1000*measure.MaxPerSecond):
		r.refusal = invalid("a reply of %d bytes, or %d exchanges in 1,000 s, is out of range", s.ReplySize, s.PerKilosecond)
	case s.Exchanges() && (s.Directions != measure.Upload|measure.Download || s.Workload == measure.Connections && s.Stream != 0 || s.TestID == 0):
		r.refusal = invalid("exchanges need both directions and a test id, and new connections are controlled by stream 0")
	case s.Duration == 0 && s.Bytes == 0 && s.Workload != measure.Probes:
		r.refusal = invalid("the test has neither a duration nor a byte limit")
	case s.Interval < time.Millisecond || max(s.Duration, s.Warmup, s.Interval) > maxHelloTime:
		r.refusal = invalid("duration %v, warm-up %v or interval %v is out of range", s.Duration, s.Warmup, s.Interval)
	case s.DSCP > 63:
		r.refusal = invalid("DSCP %d is not between 0 and 63", s.DSCP)
	}
	return r
}

// MaxPayload returns the largest body of a DATA frame in either mode.
func MaxPayload(lossy bool) int {
	if lossy {
		return frame.MaxUDPPayload
	}
	return frame.MaxPayload
}

// agreeTo ends a server's handshake. It refuses a request that the line cannot carry.
func (m *Machine) agreeTo(r *request) {
	switch {
	case r.refusal != nil || m.maxDatagram == 0:
	case !r.spec.Lossy:
		r.refusal = measure.Refused.Errorf("TCP mode cannot run over a datagram line: if the client's line carries datagrams too, declare that with transport.Datagrams")
	case frame.HeaderSize+r.spec.Load().PayloadSize > m.maxDatagram:
		r.refusal = measure.PayloadSetting.Over(int64(max(m.maxDatagram-frame.HeaderSize, 0))).Errorf(
			"a payload of %d bytes and its header exceed the server's datagram limit of %d", r.spec.Load().PayloadSize, m.maxDatagram)
	}
	m.agreement.Spec, m.agreement.Refusal, m.wire = r.spec, r.refusal, r.wire
	m.request.header, m.request.arrived = r.header, r.arrived
	m.agree()
}
