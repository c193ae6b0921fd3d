package iperf

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/measure"
)

// A UDP stream opens with these. Either end takes any four bytes, as their order and value
// have changed between versions.
var (
	greeting = []byte("9876")
	answer   = []byte("6789")
)

// minRepeat is the least wait before a greeting is sent again. A stock server that did get
// the first takes the second for data.
const minRepeat = time.Second

// A machine is the [control.Machine] of a stream. The control connection decides all but a
// UDP stream's greeting, so it has little to do.
type machine struct {
	role      measure.Role
	agreement control.Agreement
	phase     control.Phase
	err       error

	// A client sends its greeting again at repeatAt. due is set while that, or a server's
	// answer to it, is to be written.
	repeatAt time.Time
	due      bool
}

// newMachine returns one whose spec may change until its line is accepted.
func newMachine(role measure.Role, spec measure.Spec, wideCounters bool) *machine {
	m := &machine{role: role, phase: control.Agreed, agreement: control.Agreement{Spec: spec, Framing: unframed{}, Proven: true}}
	if m.agreement.Sends.Content = frame.Zeros; spec.Random {
		m.agreement.Sends.Content, m.agreement.Sends.Salted = frame.Random, true
	}
	if spec.Lossy {
		m.agreement.Framing = &datagrams{length: spec.PayloadSize, wide: wideCounters}
	}
	if spec.Lossy && role == measure.Client {
		m.phase = control.Greeting
	}
	return m
}

func (m *machine) Agreement() *control.Agreement         { return &m.agreement }
func (*machine) Peer() (measure.Report, measure.Transit) { return measure.Report{}, measure.Transit{} }
func (*machine) Delimit(b []byte) int                    { return len(b) }

func (m *machine) Handle(now time.Time, event *control.Event, traffic *control.Traffic) (actions control.Actions) {
	alarm := control.NewAlarm(now)
	switch event.Kind {
	case control.Receive:
		if m.phase == control.Greeting {
			// Data shows that the answer is late, or lost.
			m.phase, m.due, actions.Replied, actions.Reread = control.Agreed, false, true, len(event.Frame) != len(answer)
		} else if m.role == measure.Server {
			m.due = true
		}
	case control.Accept:
		m.phase = max(m.phase, control.Ready)
	case control.Start:
		m.phase = max(m.phase, control.Running)
	case control.Enter:
		m.phase = max(m.phase, event.Phase)
	case control.Writable:
		if m.due {
			m.due, actions.Frames = false, [][]byte{[...][]byte{measure.Client: greeting, measure.Server: answer}[m.role]}
		}
	case control.ReadFailed, control.WriteFailed:
		// Once a test is ending, a stock server closes its streams as they are.
		if m.phase < control.Reporting {
			m.fail(broken(event.Err, traffic))
		}
	case control.Fail, control.Cancel:
		m.fail(event.Err)
	}
	if m.phase == control.Greeting && alarm.Due(m.repeatAt) {
		m.due, m.repeatAt = true, now.Add(max(minRepeat, 4*m.agreement.Spec.RTT))
		alarm.Due(m.repeatAt)
	}
	actions.Phase, actions.Err, actions.Wake, actions.Write = m.phase, m.err, alarm.Next, m.due
	return actions
}

func (m *machine) fail(err error) {
	if m.phase < control.Closed {
		m.phase, m.err = control.Closed, err
	}
}

// A brokenError is a failure of a stream's own line, for which the peer may have a better reason.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

func broken(err error, traffic *control.Traffic) error {
	moved := traffic.Sent.Bytes + traffic.Received.Bytes
	if errors.Is(err, io.EOF) {
		return brokenError{measure.ProtocolError.Errorf("a stream closed after %d bytes: %w", moved, io.ErrUnexpectedEOF)}
	}
	return brokenError{fmt.Errorf("a stream failed after %d bytes: %w", moved, err)}
}
