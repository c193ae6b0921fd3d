// Package control is the contract between a protocol and the engine that runs it.
// A protocol is a [Machine]: it performs no I/O, holds no lock and reads no clock.
package control

import (
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

// A Phase is where a line is in its life. It only grows, and a failure skips to Closing.
type Phase uint8

const (
	// Greeting is the handshake. It is left when both ends know what is asked.
	Greeting Phase = iota
	// Agreed sends nothing. It is left by [Accept], or by [Fail] as a refusal.
	Agreed
	// Ready waits for the test's other lines. A client leaves it by [Start], and a
	// server when the client does.
	Ready
	// Running sends and counts the traffic, until this end has done both.
	Running
	// Reporting sends the final figures, until the peer is known to have them.
	Reporting
	// Closing writes what is left, and gives the peer a moment to take a reason.
	Closing
	// Closed is the end. The line may be closed.
	Closed
)

// A Machine is the control side of one end of one line.
type Machine interface {
	// Handle takes an event, the time and the traffic so far, and says what to do.
	Handle(now time.Time, event *Event, traffic *Traffic) Actions
	// Delimit returns the size of the frame that begins b, on a stream line in
	// [Greeting]. It is called again while that is more than b holds.
	Delimit(b []byte) int
	// Agreement is valid from [Agreed] on, unless the handshake failed.
	Agreement() *Agreement
	// Peer returns what the other end has reported, and how its clock relates to ours.
	Peer() (measure.Report, measure.Transit)
}

// An Agreement is the outcome of a handshake.
type Agreement struct {
	Spec measure.Spec
	// Refusal is set at a server if the request was invalid, or lacked the key.
	Refusal error
	// Proven is set if the client has shown that it receives at its address.
	Proven bool

	Framing flow.Framing
	// Sends and Expects are the payload of this end's flows.
	Sends, Expects flow.Payload
	// GivesMarks is set if the peer wants [Marks] of what this end receives, and
	// GetsMarks if it gives those of what this end sends.
	GivesMarks, GetsMarks bool
}

// An Event is something that happened to a line. Its Kind says which fields are set.
type Event struct {
	Kind    Kind
	Frame   []byte
	Arrived time.Time
	Terms   *Terms
	Marks   []measure.Mark
	Report  *measure.Report
	Phase   Phase
	Err     error
}

// A Kind is a kind of [Event].
type Kind uint8

const (
	// Tick says that time has passed, or the traffic has changed.
	Tick Kind = iota
	// Receive gives a Frame that Arrived, and is not data.
	Receive
	// Accept admits the line, on some Terms.
	Accept
	// Start tells a client that every line of its test is ready.
	Start
	// Enter moves a line to the Phase that its test's control connection has reached.
	Enter
	// Marks gives the Marks of intervals that have ended.
	Marks
	// Writable asks for the frames to write, given this end's Report.
	Writable
	// Written says that they have gone. So nothing piles up behind a blocked line.
	Written
	// ReadFailed gives the line's own Err.
	ReadFailed
	// WriteFailed does too.
	WriteFailed
	// Fail ends the line with Err.
	Fail
	// Cancel does too, and waits for no answer.
	Cancel
)

// Terms are what a line runs under.
type Terms struct {
	Clock measure.Clock
	// Deadline, if set, replaces the default timeouts.
	Deadline time.Time
	Caps     measure.Caps
}

// Traffic is what the engine has seen of a line's data.
type Traffic struct {
	Sent measure.Sending
	// Written counts all payload sent, warm-up too. Up to Writing more frames may be
	// on their way that neither counts yet.
	Written, Writing int64
	Received         measure.Progress
	// SentAll and Counted are set once this end has no more to send, and to count.
	SentAll, Counted bool
	// Ending is set once the sender has stopped and the receiver has the peer's count.
	// If reading has failed, the traffic is then over at the next Tick.
	Ending bool

	// HeardAt is when any byte of the test last came, and DataAt when data did, if
	// HasData. Both begin as the time when the line was accepted.
	HeardAt, DataAt time.Time
	HasData         bool
	// On a line of requests and replies, SpokeAt is when this end last sent one, and Requested is
	// set once any has come.
	SpokeAt   time.Time
	Requested bool
	// MinRTT is the transport's own shortest round trip, or 0.
	MinRTT time.Duration
	// Unproven is set while the peer's address may be forged.
	Unproven bool
	// Refusal is set if the peer's host has been saying for seconds that nothing listens,
	// most recently at RefusedAt.
	Refusal   error
	RefusedAt time.Time
}

// Over reports whether this end has sent and counted all its data.
func (t *Traffic) Over() bool { return t.SentAll && t.Counted }

// Actions are a [Machine]'s answer to an event.
type Actions struct {
	Phase Phase
	// Err is why the line failed. It is final from Closing on.
	Err error
	// Wake is when to give a Tick, if nothing else happens first.
	Wake time.Time
	// Write asks for a Writable event, whose answer is Frames.
	Write  bool
	Frames [][]byte
	// Silent is set while the peer has been silent for so long that it may be gone.
	Silent bool

	// The rest answer Receive.

	// Invalid is set if the frame has no place here.
	Invalid error
	// Reread is set if the frame ended the handshake, and belongs to what follows.
	Reread bool
	// Replied is set if it was the server's answer to a greeting.
	Replied bool
	// PeerEnded is the peer's final count, for the receiver.
	PeerEnded *measure.Sending
	// EndSending is set if this end only answers, and the peer has asked its last.
	EndSending bool
	// Marks are the peer's, of what this end sends, and Hop is of what it receives.
	Marks []measure.Mark
	Hop   measure.HopSample
	// Load is the payload that the frame carried, to be held to a server's limits.
	Load int
	// Backlog asks that reading wait for the next Writable, or frames will be dropped.
	Backlog bool
	// Echo is the reply to a probe of some Round. It is valid until the next event.
	Echo  *meter.ProbeReply
	Round int
}

// An Alarm collects the times that something is waiting for.
type Alarm struct{ Now, Next time.Time }

// NewAlarm returns an Alarm that is not set.
func NewAlarm(now time.Time) Alarm { return Alarm{now, now.Add(24 * time.Hour)} }

// Due reports whether t has come, and otherwise sets the Alarm for then.
func (a *Alarm) Due(t time.Time) bool {
	if !t.After(a.Now) {
		return true
	}
	if t.Before(a.Next) {
		a.Next = t
	}
	return false
}
