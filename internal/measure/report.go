package measure

import (
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A Report is all that one end knows of its line.
type Report struct {
	// Each is nil if the end has no such part, or has not said.
	Sending   *Sending
	Receiving *Receiving
	Path      *stats.Path
	Evidence
	// Fallback says why a fast path had to be given up.
	Fallback string
	// Trouble is the latest error that the line outlasted.
	Trouble string
	// Moves counts the times that a server has followed its client to another address.
	Moves int64
	// Probes counts the distinct probes that a server got in each round, and ProbeDrops
	// those, or the requests, that it had no room for. Limit is how long it lets a line
	// of probes run.
	Probes     [Rounds]int64
	ProbeDrops int64
	Limit      time.Duration
	// Damage is the first that the end found in exchanges. Answers is a server's, and stays with it.
	Damage  *Damage
	Answers Answers
	Completion
}

// Answers is a server's account of the measured requests of exchanges.
type Answers struct {
	Count, Dropped int64
	// The Span runs from the first to the last.
	Span
}

// Completion says how much of a [Report] is final.
type Completion struct {
	// SentAll is set once the end has sent its last data, and SawEnd once it knows
	// the other's final count. Final is set when nothing more will change.
	SentAll, SawEnd, Final bool
}

// The rounds of probes on a line. Each numbers its own from 0.
const (
	Idle = iota
	Loaded
	Rounds
)

// A Span is a time on the clock of whichever end measured it.
type Span struct {
	From, To time.Duration
	// Offset names that clock: added to its readings, it gives about those of the end
	// that holds the record. It is 0 for that end's own.
	Offset time.Duration
}

// Sending is a sender's account of the measured part.
type Sending struct {
	Bytes, Packets int64
	// The Span runs from the first write to the end of the last, or when paced to the
	// next frame's due time if that is later.
	Span
	Forgiven time.Duration
	// Paused is the time for which it sent only a trickle, as the peer was silent.
	Paused     time.Duration
	LocalDrops int64
	// MaxDatagram is the largest UDP payload that the path takes whole, or 0.
	MaxDatagram int
}

// Receiving is a receiver's account of the measured part.
type Receiving struct {
	stats.Received
	// The Span bounds the time in which the bytes arrived. FromFirstWrite is set if
	// the arrivals alone could not give its start.
	Span
	FromFirstWrite bool
	// Heard counts all payload, warm-up and repeats too. It shows progress.
	Heard int64
	// Stall is the longest in which no line of the test got any, or zero if none came.
	Stall stats.Stall
	// Damage is the first that was found.
	Damage *Damage
	// Stamped is set if the arrival times are the kernel's.
	Stamped bool
	// MaxDatagram is the UDP payload of a packet as large as the largest fragment,
	// or 0 if no datagram came in fragments.
	MaxDatagram int
}

// Progress is how far a receiver has got.
type Progress struct {
	Bytes, Packets int64
	// Frame is the number of the frame that is arriving, Offset bytes of which have
	// come, or else of the one that is expected.
	Frame    uint64
	Offset   int
	MidFrame bool
	// Omitted counts the frames of a controlled test's warm-up, lost ones too.
	Omitted int64
	// SentOver is the time between the timestamps of the first frame and the last.
	SentOver time.Duration
	// SawEnd is set once the sender's final count has come.
	SawEnd bool
}

// Damage locates a wrong byte.
type Damage struct {
	// Stream is set only for exchanges, since one report may cover many lines.
	Stream   int
	Sequence int64
	// Offset counts from the start of the body; a header lies before 0.
	Offset int
	Warmup bool
	// Found is the start of what came instead.
	Found []byte
}

// Evidence is what an end knows of the circumstances of its traffic.
type Evidence struct {
	// CPU and CPULimit are what the whole process used and may use, in thousandths
	// of a core. Process is equal at both ends if they share one.
	CPU               *int64
	CPULimit, Process int64
	// Stalled is the longest time for which the process is known not to have run.
	Stalled time.Duration
	// OtherTraffic is the payload that a server's other tests moved meanwhile, and
	// OtherBefore what they moved from the test's first line until this one.
	OtherTraffic, OtherBefore int64
	// BuffersHeld is set if a server's budget has stopped a socket buffer from growing.
	BuffersHeld bool
	// Ports are a TCP line's, and are equal at both ends if nothing forwards it.
	Ports int64
}

// A Line is the record of one line of a test, as far as it got.
type Line struct {
	Role   Role
	Stream int
	// Spec is nil, and the reports are empty, unless the line was accepted.
	Spec        *Spec
	Local, Peer Report
	// LocalDrops counts the overflows of this end's socket, or is nil.
	LocalDrops *int64
	Err        error
	// Silence is how long the peer had not been heard, if the line ended for that or during it.
	Silence time.Duration
	// Dial and FirstReply count from the start of a client's dial.
	Dial, FirstReply *time.Duration
}

// Ends returns the client's report and the server's.
func (l *Line) Ends() (client, server *Report) {
	if l.Role == Server {
		return &l.Peer, &l.Local
	}
	return &l.Local, &l.Peer
}

// A Leg is one direction of one line.
type Leg struct {
	// Either account is nil if it is unknown.
	Sent                         *Sending
	Received                     *Receiving
	SenderSource, ReceiverSource stats.Source
	Path                         *stats.Path
	// Whole is set if both accounts cover the whole transfer.
	Whole bool
}

// Leg returns one direction.
func (l *Line) Leg(d Direction) Leg {
	peerSource := stats.Peer
	if l.Spec != nil && l.Spec.Plain {
		peerSource = stats.PlainPeer
	} else if l.Spec != nil && l.Spec.Controlled {
		peerSource = stats.IPerf3Peer
	}
	sender, receiver, senderSource, receiverSource := &l.Local, &l.Peer, stats.Local, peerSource
	if d == l.Role.Inbound() {
		sender, receiver, senderSource, receiverSource = receiver, sender, receiverSource, senderSource
	}
	return Leg{sender.Sending, receiver.Receiving, senderSource, receiverSource, sender.Path, sender.SentAll && (receiver.SawEnd || receiver.Final)}
}

// Cover is the time from the earliest start to the latest end of several spans,
// which may be on different clocks. The zero value is empty.
type Cover struct {
	span Span
	rtt  time.Duration
	set  bool
}

// Include adds the span of a line with the given round trip, and reports whether the
// cover now begins with it. An offset is known only to within a round trip, so those
// that are so close are taken for one clock's, and their spans left exact.
func (c *Cover) Include(s Span, rtt time.Duration) (earliest bool) {
	if !c.set {
		*c = Cover{s, rtt, true}
	}
	if shift := s.Offset - c.span.Offset; shift.Abs() > max(rtt, c.rtt)+time.Millisecond {
		s.From, s.To = s.From+shift, s.To+shift
	}
	c.span.From, c.span.To = min(c.span.From, s.From), max(c.span.To, s.To)
	return c.span.From == s.From
}

// Length returns the time covered.
func (c *Cover) Length() time.Duration { return max(c.span.To-c.span.From, 0) }
