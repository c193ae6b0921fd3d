package spt1

import (
	"crypto/ed25519"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// maxHelloRetry is the longest wait before a lossy handshake's frame is repeated.
	maxHelloRetry = 250 * time.Millisecond
	// maxRTT bounds the waits that a peer's word on the round trip can cause.
	maxRTT = 10 * time.Second
)

// NewClient returns the Machine of a line that asks for spec. Its agreement has Plain
// set if the server turns out to be, and has the RTT.
func NewClient(spec measure.Spec, key []byte, clock measure.Clock) *Machine {
	m := newMachine(measure.Client, &greeter{key: key}, clock, spec.MaxDatagram)
	if spec.MaxDatagram > 0 && !spec.Plain {
		public, private, _ := ed25519.GenerateKey(nil) // the system's source does not fail
		spec.MoveKey, m.moveKey = string(public), private
	}
	m.agreement.Spec = spec
	m.wire = framing{
		stream: uint32(spec.Stream), testID: spec.TestID,
		flags: directionFlag(spec.Directions) | flagIf(spec.Lossy, frame.UDPMode) | flagIf(!spec.Lossy, frame.TCPMode) |
			flagIf(spec.Verify, frame.Verify) | flagIf(spec.Summary, frame.JSONSummary) | flagIf(!spec.Plain, frame.Extended),
	}
	m.queue(sayGreeting)
	return m
}

// greeter is a client's handshake: a HELLO, and then an ANSWER to each challenge.
type greeter struct {
	key, cookie []byte
	// helloAt is the timestamp of the newest HELLO, and answerAt that of the first
	// ANSWER with the present cookie, or 0.
	helloAt, answerAt uint64
	sentAt            time.Time
	hasRTT            bool
}

func (g *greeter) advance(m *Machine) {
	if m.spec.Lossy && m.output.flushed() && m.Due(g.sentAt.Add(min(m.spec.Interval, maxHelloRetry))) {
		m.queue(sayGreeting)
	}
}

func (g *greeter) compose(m *Machine, _ message, local *measure.Report) [][]byte {
	switch {
	case m.phase == control.Greeting:
	case g.cookie != nil:
		// The server may have opened the line, and would otherwise wait for it.
		return new(extended).compose(m, sayError, local)
	default:
		return nil
	}
	hello, h := helloBody(m.spec), m.wire.header(frame.Hello, m.wire.flags&directionFlags)
	g.sentAt, h.Time = m.Now, m.stamp()
	if g.cookie != nil {
		if h.Type, h.Flags = frame.Answer, h.Flags|extension.Salted; g.answerAt == 0 {
			g.answerAt = h.Time
		}
		return [][]byte{extension.AppendSealed(nil, h, extension.NewAnswer(&h, g.cookie, hello, m.spec.Options, g.key))}
	}
	g.helloAt, h.Sequence, h.Aux1 = h.Time, uint64(m.spec.Streams), extension.Magic
	if m.spec.Plain {
		h.Aux1, h.Aux2 = uint64(hello.DurationMillis), m.spec.Rate
	}
	return [][]byte{h.Frame(frame.EncodeBody(hello))}
}

func helloBody(spec *measure.Spec) frame.HelloBody {
	millis := func(d time.Duration) uint32 { return uint32((d + time.Millisecond - 1) / time.Millisecond) }
	return frame.HelloBody{
		DurationMillis: max(millis(spec.Duration), 1), WarmupMillis: millis(spec.Warmup), IntervalMillis: millis(spec.Interval),
		PayloadSize: uint32(spec.PayloadSize), Rate: spec.Rate, Streams: uint32(spec.Streams), Stream: uint32(spec.Stream),
	}
}

func (g *greeter) receive(m *Machine, h *frame.Header, whole []byte) error {
	if m.phase != control.Greeting {
		return nil
	}
	var valid bool
	switch {
	case h.Flags&frame.Extended != 0:
		valid = g.extendedReply(m, h, whole)
	case g.cookie == nil || m.maxDatagram == 0:
		valid = g.plainReply(m, h)
	}
	if m.actions.Replied = valid || m.maxDatagram == 0; !valid && m.maxDatagram == 0 {
		m.conclude(measure.ProtocolError.Errorf("the server answered the handshake with an invalid or misplaced %v", h.Type))
	}
	return nil
}

func (g *greeter) extendedReply(m *Machine, h *frame.Header, whole []byte) (valid bool) {
	switch body, intact := extension.Open(whole); {
	case !intact || !m.wire.owns(h):
		return false
	case h.Type == frame.Challenge && len(body) == extension.CookieSize:
		g.measureRTT(m, h.Aux1)
		// Only a challenge to our ANSWER, whose cookie had expired, replaces the
		// first. Two good cookies could start two tests.
		if g.cookie == nil || g.answerAt != 0 && h.Aux1 >= g.answerAt && h.Sequence != 0 {
			g.cookie, g.answerAt, m.wire.peerSalts = slices.Clone(body), 0, h.Flags&extension.Salted != 0
			m.queue(sayGreeting)
		}
	case h.Type == frame.Ack:
		g.measureRTT(m, h.Aux1)
		m.observe(h)
		m.agree()
	case h.Type == frame.Progress && m.spec.Lossy:
		m.agree() // the ACK was lost
	case h.Type == frame.Error:
		status, err := extension.DecodeStatus(body)
		if err != nil {
			return false
		}
		if m.spec.Exchanges() && strings.Contains(status.Reason, extension.NotUnderstood) {
			status.Code, status.Reason = measure.Refused, "the server is of a version that has no exchanges; upgrade it"
		}
		m.peerFailed(status)
	default:
		return false
	}
	return true
}

func (g *greeter) plainReply(m *Machine, h *frame.Header) (valid bool) {
	wire := m.wire
	wire.flags, wire.testID = wire.flags&^frame.Extended, 0
	switch lostAck := h.Type == frame.Data && m.spec.Lossy && m.receives(); {
	case h.Type == frame.Error:
		m.peerFailed(&extension.Status{Code: measure.Refused, Reason: noReason})
	case g.cookie == nil && wire.owns(h) && (h.Type == frame.Ack || lostAck):
		// Which HELLO this answers is unknown. The newest gives the shortest round trip,
		// which never flatters a rate.
		g.measureRTT(m, g.helloAt)
		if m.actions.Reread = lostAck; !lostAck {
			m.observe(h)
		}
		m.wire, m.spec.Plain, m.spec.TestID = wire, true, 0
		m.agree()
	default:
		return false
	}
	return true
}

// measureRTT keeps the shortest round trip: the first may include a proxy's dial.
func (g *greeter) measureRTT(m *Machine, stamp uint64) {
	if rtt := min(max(m.clock.At(m.arrived)-stampTime(stamp), 0), maxRTT); !g.hasRTT || rtt < m.spec.RTT {
		m.spec.RTT, g.hasRTT = rtt, true
	}
}
