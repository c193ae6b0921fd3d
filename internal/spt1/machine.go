// Package spt1 is the control side of WaterWall's speed-test protocol and of our
// extension to it, as a [control.Machine] for each role. docs/protocol.md specifies
// both.
package spt1

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

// Name is the protocol's, in a result.
const Name = "spt1"

const (
	// flushGrace is how long a closing line waits for its last frame to be written.
	flushGrace = 100 * time.Millisecond
	// errorLinger is how long a server waits for a client to take its reason.
	errorLinger = time.Second
	// reasonGrace is how long, after a failed write, the reader has to find the
	// peer's reason for it.
	reasonGrace = 100 * time.Millisecond
	// minRepeat is the least time between repeats of a frame that may have been lost.
	minRepeat = 50 * time.Millisecond
	// lastWordCopies is how often a frame that nobody will acknowledge is sent on a
	// lossy line.
	lastWordCopies = 3
)

// A dialect gives control frames their meaning: first a role's handshake, and then
// plain SPT1 or the extension. It keeps its own state, and acts through the Machine.
type dialect interface {
	// receive takes a frame. An error means that it has no place here.
	receive(m *Machine, h *frame.Header, whole []byte) error
	// advance does what is due. It is not called from Closing on.
	advance(m *Machine)
	// compose returns the frames that the queued messages stand for.
	compose(m *Machine, queued message, local *measure.Report) [][]byte
}

// A message is a set of things to be said.
type message uint16

const (
	sayGreeting message = 1 << iota
	sayAck
	sayError
	sayStatus
	sayEnd
	saySenderReport
	sayReceiverReport
	sayEchoes
	sayMove
)

// A Machine is one end of one line. It has what the dialects share: the phase, the
// timeouts, and the way that a line closes.
type Machine struct {
	role      measure.Role
	phase     control.Phase
	dialect   dialect
	agreement control.Agreement
	spec      *measure.Spec // the agreement's
	wire      framing
	// maxDatagram is the line's limit, or 0 on a stream.
	maxDatagram int
	// moveKey signs a client's proof of a new address. It is nil if the line cannot move.
	moveKey ed25519.PrivateKey

	clock    measure.Clock
	watchdog control.Watchdog
	peer     measure.Report
	transit  measure.Transit
	// peerTotal is the peer's final count of what it sent, once that has come.
	peerTotal *measure.Sending
	// request is the frame that opened a server's line.
	request struct {
		header  frame.Header
		arrived time.Time
	}

	output  output
	closing closing

	// The event in hand.
	control.Alarm
	arrived time.Time
	header  frame.Header
	traffic *control.Traffic
	actions control.Actions
}

// output is the state of a Machine's writing, and of the line under it.
type output struct {
	queued  message
	writing bool
	// reported is set once the final figures have been handed over to be written.
	reported          bool
	readErr, writeErr error
	brokeAt           time.Time
}

func (o *output) flushed() bool { return o.queued == 0 && !o.writing }

// closing is the state of the phase of that name.
type closing struct {
	since, repeatedAt time.Time
	err               error
	// lingers is set if the peer is to be given time to take the reason, and answered
	// once it has sent an ERROR of its own.
	lingers, answered bool
	// repeatsOnce is set until the reason has been sent a second time.
	repeatsOnce bool
}

func newMachine(role measure.Role, d dialect, clock measure.Clock, maxDatagram int) *Machine {
	m := &Machine{role: role, dialect: d, clock: clock, maxDatagram: maxDatagram}
	m.spec = &m.agreement.Spec
	return m
}

// Agreement implements [control.Machine].
func (m *Machine) Agreement() *control.Agreement { return &m.agreement }

// Peer implements [control.Machine].
func (m *Machine) Peer() (measure.Report, measure.Transit) { return m.peer, m.transit }

// Delimit implements [control.Machine]. Of DATA, and of what is no frame at all, the
// handshake needs only as much as a header.
func (m *Machine) Delimit(b []byte) int {
	var h frame.Header
	if m.role == measure.Client && answersAsIPerf3(b) {
		return len(b)
	}
	if len(b) < frame.HeaderSize || h.Decode(b) != nil || h.Type == frame.Data {
		return frame.HeaderSize
	}
	return frame.HeaderSize + h.Length
}

// ErrIPerf3 is part of the error of a client whose server answers as iperf3 does.
var ErrIPerf3 = errors.New("it answers as an iperf3 server does")

// answersAsIPerf3 reports whether a peer's first byte asks for parameters, or says that it is busy.
func answersAsIPerf3(b []byte) bool { return len(b) > 0 && (b[0] == 9 || b[0] == 0xff) }

// Handle implements [control.Machine].
func (m *Machine) Handle(now time.Time, event *control.Event, traffic *control.Traffic) control.Actions {
	m.Alarm, m.traffic, m.actions = control.NewAlarm(now), traffic, control.Actions{}
	switch out := &m.output; event.Kind {
	case control.Receive:
		m.arrived = event.Arrived
		m.actions.Invalid = m.receive(event.Frame)
	case control.Accept:
		m.accept(*event.Terms)
	case control.Start:
		m.start()
	case control.Marks:
		m.dialect.(*extended).addMarks(event.Marks)
	case control.Writable:
		m.actions.Frames = m.dialect.compose(m, out.queued, event.Report)
		out.queued, out.writing, out.reported = 0, true, out.reported || m.phase == control.Reporting
	case control.Written:
		out.writing = false
	case control.ReadFailed, control.WriteFailed:
		if out.readErr == nil && out.writeErr == nil {
			out.brokeAt = now
		}
		if event.Kind == control.ReadFailed {
			out.readErr = event.Err
		} else {
			out.writeErr = event.Err
		}
	case control.Fail:
		m.conclude(event.Err)
	case control.Cancel:
		m.conclude(m.unlessReported(event.Err))
		m.closing.lingers = false
	}
	m.advance()
	m.actions.Phase, m.actions.Err, m.actions.Wake, m.actions.Write = m.phase, m.closing.err, m.Next, m.output.queued != 0
	return m.actions
}

func (m *Machine) receive(b []byte) error {
	h := &m.header
	err := h.Decode(b)
	if err == nil && h.Type != frame.Data {
		_, err = h.DecodeDatagram(b)
		b = b[:min(len(b), frame.HeaderSize+h.Length)]
	}
	if err != nil {
		if m.phase == control.Greeting && m.maxDatagram == 0 {
			if m.role == measure.Client && answersAsIPerf3(b) {
				err = ErrIPerf3
			}
			m.endHandshake(measure.ProtocolError.Errorf("the peer does not speak SPT1: %w", err))
		}
		return err
	}
	if err := m.dialect.receive(m, h, b); err != nil {
		return fmt.Errorf("%v: %w", h.Type, err)
	}
	return nil
}

// endHandshake fails a client's line. A server has a reason to give, and so refuses.
func (m *Machine) endHandshake(err error) {
	if m.role == measure.Server {
		m.agreeTo(invalidRequest(err))
	} else {
		m.conclude(fmt.Errorf("handshake: %w", err))
	}
}

// agree ends the handshake, once the spec and the framing are settled.
func (m *Machine) agree() {
	a, spec := &m.agreement, m.spec
	spec.OverStream = spec.Lossy && m.maxDatagram == 0
	m.wire.inbound, m.wire.outbound = directionFlag(m.role.Inbound()), directionFlag(m.role.Outbound())
	if m.wire.payloadSize = 0; spec.Carries(m.role.Inbound()) {
		m.wire.payloadSize = spec.PayloadSize
	}
	m.wire.flags |= flagIf(spec.Workload == measure.Probes, extension.OfProbes)
	a.Framing, a.Expects = &m.wire, payloadOf(spec, m.wire.peerSalts)
	a.Sends = a.Expects
	m.phase, m.output.queued = control.Agreed, 0
	switch {
	case !spec.Plain:
		m.dialect = new(extended)
		a.Proven, a.GivesMarks, a.GetsMarks = true, m.role == measure.Server, m.role == measure.Client
	case m.role == measure.Server:
		// WaterWall 1.46.9 checks the pattern without asking for it. Later versions that
		// do not ask do not look.
		m.dialect, a.Sends.Content = new(plain), frame.Pattern
	default:
		m.dialect = new(plain)
	}
}

func (m *Machine) accept(terms control.Terms) {
	if m.phase != control.Agreed {
		return
	}
	m.phase, m.watchdog = control.Ready, control.NewWatchdog(m.spec, m.role, terms, m.Now)
	if m.role == measure.Client {
		return
	}
	m.clock, m.arrived = terms.Clock, m.request.arrived
	m.observe(&m.request.header)
	if m.queue(sayAck); m.spec.Plain {
		m.start()
	}
}

func (m *Machine) start() {
	if m.phase == control.Ready {
		m.phase = control.Running
		m.watchdog.Start(m.Now)
	}
}

// accepted reports whether the line has been accepted, and is not closing.
func (m *Machine) accepted() bool { return m.phase >= control.Ready && m.phase < control.Closing }

func (m *Machine) sends() bool    { return m.spec.Carries(m.role.Outbound()) }
func (m *Machine) receives() bool { return m.spec.Carries(m.role.Inbound()) }

func (m *Machine) queue(say message) { m.output.queued |= say }

// observe learns of the peer's clock from the frame in hand.
func (m *Machine) observe(h *frame.Header) {
	m.transit.Observe(stampTime(h.Time), frame.HeaderSize+h.Length, m.arrived, m.clock)
}

func (m *Machine) stamp() uint64 { return uint64(m.clock.At(m.Now) / time.Microsecond) }

func (m *Machine) advance() {
	if m.phase < control.Closing && m.phase != control.Agreed && m.believes(m.checkArrivals()) {
		m.dialect.advance(m)
		if err := m.broken(); err != nil {
			m.conclude(err)
		}
	}
	if m.accepted() {
		if err := m.watchdog.Overdue(&m.Alarm, m.traffic); err != nil {
			m.conclude(m.unlessReported(err))
		}
	}
	if m.phase == control.Closing && m.woundDown() {
		m.phase = control.Closed
	}
}

// broken returns the line's failure, once it is known that no better reason will come.
func (m *Machine) broken() error {
	out, doing, err := &m.output, "reading", m.output.readErr
	switch {
	case err == nil && out.writeErr != nil && m.Due(out.brokeAt.Add(reasonGrace)):
		doing, err = "writing", out.writeErr
	case err == nil:
		return nil
	case m.phase == control.Ready && m.peer.SentAll && !m.sends():
		return nil // a plain download that ended before its other lines were ready
	case m.phase >= control.Running && m.traffic.Ending && !m.traffic.Over():
		return nil // the engine is about to say so, and the test may have succeeded
	case m.role == measure.Server && m.traffic.Over() && !out.flushed() && out.writeErr == nil:
		return nil // a client may close its own half, and still read the report
	}
	switch closed := errors.Is(out.readErr, io.EOF); {
	case m.phase == control.Greeting && closed && m.role == measure.Client:
		return measure.ProtocolError.Errorf("the line closed during the handshake, as it does if the server expects TLS or is another service: %w", io.ErrUnexpectedEOF)
	case m.phase == control.Greeting:
		return fmt.Errorf("handshake: %w", err)
	case closed:
		return measure.ProtocolError.Errorf("the line closed %s: %w", m.watchdog.Position(m.traffic), io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("%s failed %s: %w", doing, m.watchdog.Position(m.traffic), err)
}

// unlessReported spares a server's line whose final figures have gone: its test succeeded.
func (m *Machine) unlessReported(err error) error {
	if m.role == measure.Server && m.output.reported {
		return nil
	}
	return err
}

// peerFailed takes the peer's ERROR.
func (m *Machine) peerFailed(status *extension.Status) {
	m.closing.answered = true
	m.conclude(&measure.Failure{Code: status.Code, Remote: true, Err: errors.New(status.Reason), Objection: m.credible(status.Objection)})
}

// conclude begins Closing. With a nil error, the line has done its part.
func (m *Machine) conclude(err error) {
	if m.phase >= control.Closing {
		return
	}
	c := &m.closing
	m.phase, c.since, c.repeatedAt, c.err = control.Closing, m.Now, m.Now, err
	if err == nil || m.role == measure.Server && c.answered {
		return
	}
	m.queue(sayError)
	switch measure.CodeOf(err) {
	case measure.Stopped:
		// An upload that is losing datagrams may have filled a queue, which then drops every
		// copy. The server would keep the test's place until it timed out.
		got := m.peer.Receiving
		c.repeatsOnce = m.role == measure.Client && m.maxDatagram > 0 && !c.answered && got != nil && got.Lost > 0
	case measure.Refused, measure.Busy, measure.ProtocolError:
		// A plain client never answers, but on a stream it closes.
		c.lingers = m.role == measure.Server && (!m.spec.Plain || m.maxDatagram == 0)
	}
}

// woundDown reports whether the line may now be closed.
func (m *Machine) woundDown() bool {
	c, out := &m.closing, &m.output
	if c.repeatsOnce && out.readErr == nil && out.writeErr == nil {
		if !m.Due(c.since.Add(minRepeat)) {
			return false
		}
		c.repeatsOnce = false
		m.queue(sayError)
	}
	if !c.lingers || c.answered || out.readErr != nil {
		return out.flushed() || out.writeErr != nil || m.Due(c.since.Add(flushGrace))
	}
	if m.maxDatagram > 0 && m.repeatDue(&c.repeatedAt) {
		m.queue(sayError)
	}
	return m.Due(c.since.Add(errorLinger))
}

// repeatDue reports whether what was sent at *last has had time to be answered,
// and if so starts that time again.
func (m *Machine) repeatDue(last *time.Time) bool {
	wait := min(max(2*m.spec.RTT, minRepeat), time.Second)
	if !m.Due(last.Add(wait)) {
		return false
	}
	*last = m.Now
	m.Due(m.Now.Add(wait))
	return true
}
