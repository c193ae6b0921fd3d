package engine

import (
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/pacing"
)

// maxPreciseStreams bounds the streams that each get a kernel timer. Their frames
// fall due together, so more wait longer for one another than the runtime's own
// timers are late.
const maxPreciseStreams = 64

// flows are an accepted line's data. The zero value is that of a line that was not
// accepted, and a part is nil if this end lacks it.
type flows struct {
	spec  *measure.Spec
	lease *flow.Lease

	sender  *flow.Sender
	sleeper *pacing.Sleeper // the writer's, if it has a sender
	// offered is set if the intervals of what this end sends are its own.
	offered bool

	receiver *flow.Receiver
	// What the reader needs for the receiver, made before the test's clock runs.
	// discards is set if bodies, being unchecked, can stay in the kernel.
	readBuffer  []byte
	batchReader *line.Reader
	discards    bool
	// ownMarks feeds Env.Inbound, and peerMarks the machine.
	ownMarks, peerMarks *measure.Marker
}

func newFlows(l *line.Line, role measure.Role, a *control.Agreement, env *Env, transit func() measure.Transit) flows {
	// A server's own intervals are each line's, and a client's the whole test's.
	spec, alone := &a.Spec, role == measure.Server
	f := flows{spec: spec, lease: flow.NewLease(env.Group, env.Shared, spec.Streams)}
	if spec.Carries(role.Inbound()) {
		f.receiver = flow.NewReceiver(flow.Config{Spec: spec, Direction: role.Inbound(), Framing: a.Framing, Payload: a.Expects, Lease: f.lease}, transit)
		f.prepareReading(l, a.Framing.HeaderSize())
		if period := env.Inbound.Period(); period > 0 {
			f.ownMarks = f.receiver.NewMarker(period, alone)
			if role == measure.Client && spec.HasKeepalives() && l.MaxDatagram == 0 && l.HasSocket() {
				env.Inbound.ExpectHops()
			}
		}
		if a.GivesMarks {
			f.peerMarks = f.receiver.NewMarker(spec.Interval, false)
		}
	}
	if spec.Carries(role.Outbound()) {
		f.sender = flow.NewSender(l, flow.Config{Spec: spec, Direction: role.Outbound(), Framing: a.Framing, Payload: a.Sends, Lease: f.lease}, env.Caps.Bytes)
		// A kernel timer would stall virtual time, which only in-process lines have.
		f.sleeper = pacing.NewSleeper(spec.Rate > 0 && spec.Streams <= maxPreciseStreams && l.HasSocket() && !l.Unproven())
		if f.offered = !a.GetsMarks && env.Outbound.Period() > 0; f.offered {
			f.sender.KeepMarks(env.Outbound.Period(), alone)
			env.Outbound.SetOffered()
		}
	}
	return f
}

func (f *flows) prepareReading(l *line.Line, header int) {
	switch {
	case l.MaxDatagram == 0:
		if f.discards = l.Discards() && !f.spec.Verify && (header == 0 || f.spec.PayloadSize >= minDiscard); !f.discards {
			f.readBuffer = make([]byte, f.lease.Buffer(flow.LargeBuffer)+header)
		}
	case l.Batches && !l.Shared():
		if memory := f.lease.Buffer(2 * flow.LargeBuffer); memory > line.SlotSize || !l.IsKernelUDP() {
			f.batchReader = l.NewReader(memory)
		}
	}
}

// observe brings the counts in t up to date.
func (f *flows) observe(t *control.Traffic, sentAll bool) {
	if f.sender != nil {
		t.Sent, t.Written, t.Writing = f.sender.Account()
	}
	if f.receiver != nil {
		t.Received = f.receiver.Progress()
	}
	t.Ending = sentAll && (f.receiver == nil || t.Received.SawEnd)
}

// A flowNews is what the flows have to pass on at one time.
type flowNews struct {
	inbound, outbound, forPeer []measure.Mark
	counted                    bool
}

// advance does what the passing of time calls for, and sets the alarm for more.
func (f *flows) advance(a *control.Alarm, clock measure.Clock, sendingOver, lineGone bool) flowNews {
	news, now := flowNews{counted: true}, clock.At(a.Now)
	nextIn, nextOut := measure.Never, measure.Never
	if f.receiver != nil {
		nextIn, news.counted = f.receiver.Advance(now, lineGone)
	}
	if f.sender != nil {
		news.outbound, nextOut = f.sender.Marks(now, sendingOver)
	}
	if f.ownMarks != nil {
		news.inbound = f.ownMarks.Take()
	}
	if f.peerMarks != nil {
		news.forPeer = f.peerMarks.Take()
	}
	a.Due(clock.Time(min(nextIn, nextOut, now+time.Hour)))
	return news
}

// finish gives the intervals the line's totals, and returns its memory.
func (f *flows) finish(record *measure.Line, env *Env) {
	var in, out measure.Mark
	if got := record.Local.Receiving; got != nil {
		in = got.Mark()
	}
	if got := record.Peer.Receiving; f.offered {
		out = record.Local.Sending.Mark()
	} else if got != nil {
		out = got.Mark()
	}
	env.Inbound.Finish(in)
	if env.Outbound.Finish(out); f.lease != nil {
		f.lease.Release()
	}
}

func (f *flows) releaseReceiver() {
	if f.receiver != nil {
		f.receiver.Release()
	}
}

// releaseWriter is for the goroutine that wrote, which may outlast Run.
func (f *flows) releaseWriter() {
	if f.sender != nil {
		f.sender.Release()
		f.sleeper.Close()
	}
}
