package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

// Env is what an [Endpoint] gets from the client or server that accepts it. The
// functions may be nil. They are called under no lock, and must not block.
type Env struct {
	Group  *flow.Group
	Shared *flow.Shared
	// Deadline, if set, replaces the default timeouts.
	Deadline time.Time
	Caps     measure.Caps
	// Inbound and Outbound lead to the intervals of what this end receives and sends.
	Inbound, Outbound measure.Track

	// Reports is how many reports and probes a second a server's line has been granted.
	// MoreReports asks for more, and an error fails the line.
	Reports     int64
	MoreReports func(int64) error
	// OnData is called once data has arrived. An error fails the line.
	OnData func() error
	// OnFinal is called before the final figures are written, so that the client's next
	// test finds this one's place free.
	OnFinal func()
	// OnSilence is told when the peer of a datagram line has been silent for seconds,
	// and when it is heard again. An error fails the line.
	OnSilence func(silent bool) error
	// Amend adds to this end's report what the engine did not see. It alone is called under the lock.
	Amend func(*measure.Report)
	// TakeOver is called as the line is accepted. What it returns reads the line from then on,
	// until that fails, and gives the protocol's own frames to [Endpoint.Receive]. It is not
	// for a shared line.
	TakeOver func() (pump func() error)
	// OnEcho gets the reply to each probe.
	OnEcho func(round int, reply meter.ProbeReply)
}

// An Endpoint is one end of one line. Its caller calls Open, then Accept or Refuse, and
// then Run.
type Endpoint struct {
	line *line.Line
	role measure.Role

	attention chan struct{} // wakes the supervisor
	decided   chan struct{} // closed by Accept or Refuse
	done      chan struct{} // closed as Run ends
	out       output
	// heard and spoke are set by a workload that has taken over, and cleared by the next event.
	heard, spoke, everHeard atomic.Bool
	pump                    func() error // from Env.TakeOver, and set before decided is closed

	// mu guards the rest. Accept sets env and flows, and after that only the receiver
	// and its markers change.
	mu      sync.Mutex
	machine control.Machine
	event   control.Event // the one in hand, kept here so that it does not escape
	traffic control.Traffic
	state   state
	env     Env
	flows   flows
	in      input
	witness witness
}

// state is what the machine has last said.
type state struct {
	phase control.Phase
	err   error
	// wake is when the supervisor will next wake by itself.
	wake       time.Time
	agreement  *control.Agreement // nil until the handshake has succeeded
	firstReply time.Time
	silent     bool
	// The peer's marks and samples, on their way to a Track.
	marks []measure.Mark
	hops  []measure.HopSample
}

// output is what the writer goes by, without taking the lock.
type output struct {
	queued  atomic.Bool // the machine has frames
	sending atomic.Bool // data may go
	sentAll atomic.Bool
	stopped atomic.Bool   // set when done is closed, and cheaper to ask
	wake    chan struct{} // wakes a writer that has no sender
	turn    turn          // held to write anything but data
	took    chan struct{} // tells a waiting reader that the machine's frames were taken
}

// New returns an Endpoint, which takes charge of the line. A shared line feeds it from
// now on.
func New(l *line.Line, role measure.Role, machine control.Machine) *Endpoint {
	e := &Endpoint{
		line: l, role: role, machine: machine,
		attention: make(chan struct{}, 1), decided: make(chan struct{}), done: make(chan struct{}),
	}
	e.out.wake, e.out.turn, e.out.took = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	e.tell(control.Event{Kind: control.Tick})
	if l.Shared() {
		l.Feed(func(m line.Message) { e.datagrams(m) })
	}
	return e
}

// Open runs the handshake. After an error, the line has been closed.
func (e *Endpoint) Open(ctx context.Context) (*control.Agreement, error) {
	e.line.Go(func() {
		e.readFailed(e.read())
		if <-e.done; e.line.Fast != nil {
			e.line.Fast.Release()
		}
	})
	e.line.Go(func() {
		if err := e.write(); err != nil {
			e.tell(control.Event{Kind: control.WriteFailed, Err: err})
		}
		<-e.done
		e.flows.releaseWriter()
	})
	e.supervise(ctx, control.Agreed)
	e.mu.Lock()
	agreement := e.state.agreement
	e.mu.Unlock()
	if agreement == nil {
		return nil, e.Run(ctx).Err
	}
	return agreement, nil
}

// FirstReply returns when the server first answered a client, or the zero time.
func (e *Endpoint) FirstReply() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state.firstReply
}

// Peer returns what the other end has reported so far, and whether it has been silent
// for so long that it may be gone.
func (e *Endpoint) Peer() (report measure.Report, silent bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	report, _ = e.machine.Peer()
	return report, e.state.silent
}

// Account returns this end's figures so far, and its traffic.
func (e *Endpoint) Account() (measure.Report, control.Traffic) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flows.observe(&e.traffic, e.sentAll())
	return e.report(e.state.phase >= control.Closing), e.traffic
}

// HasData reports whether any payload has arrived.
func (e *Endpoint) HasData() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.traffic.HasData
}

// Accept sets up the agreed flows.
func (e *Endpoint) Accept(env Env) {
	defer close(e.decided)
	now, flows := finetime.Now(), newFlows(e.line, e.role, e.state.agreement, &env, e.transit)
	others := flows.lease.MovedByOthers()
	witness := witness{Evidence: measure.Evidence{Ports: e.line.Ports(), OtherBefore: flows.lease.MovedSinceFirstLine(others)}, othersBefore: others}
	if e.line.Endure(); env.TakeOver != nil {
		e.pump = env.TakeOver()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.env, e.flows, e.witness = env, flows, witness
	e.in = input{gone: e.in.gone, police: measure.NewPolice(flows.spec, e.state.agreement.Framing.HeaderSize(), env.Caps, now), baseDrops: e.line.Drops()}
	e.in.chatter = newChatter(env.Reports, now)
	e.traffic.HeardAt, e.traffic.DataAt, e.traffic.SpokeAt = now, now, now
	e.handle(control.Event{Kind: control.Accept, Terms: &control.Terms{Clock: env.Group.Clock, Deadline: env.Deadline, Caps: env.Caps}})
}

// transit needs the lock.
func (e *Endpoint) transit() measure.Transit {
	_, transit := e.machine.Peer()
	return transit
}

// Refuse has Run give the peer a reason, and close.
func (e *Endpoint) Refuse(reason error) {
	e.Fail(reason)
	close(e.decided)
}

// Start lets a client's line begin, once every line of the test is ready.
func (e *Endpoint) Start() { e.tell(control.Event{Kind: control.Start}) }

// Enter is for the line of a controlled test. From [control.Closing] on, it neither sends
// nor counts, but stays open until it enters [control.Closed].
func (e *Endpoint) Enter(phase control.Phase) {
	e.tell(control.Event{Kind: control.Enter, Phase: phase})
}

// Fail ends the line, unless it is ending already.
func (e *Endpoint) Fail(err error) { e.tell(control.Event{Kind: control.Fail, Err: err}) }

// Run runs the line to its end, closes it, and returns its record. It returns soon
// after ctx ends, even if the line's Read, Write or Close never does.
func (e *Endpoint) Run(ctx context.Context) measure.Line {
	e.supervise(ctx, control.Closed)
	e.sampleHop(true)

	e.mu.Lock()
	record := measure.Line{Role: e.role, Spec: e.flows.spec, Err: e.state.err, LocalDrops: e.localDrops()}
	if record.Spec != nil {
		record.Local = e.report(true)
		record.Peer, _ = e.machine.Peer()
		if e.state.silent || measure.CodeOf(record.Err) == measure.TimedOut && record.Spec.HasKeepalives() {
			record.Silence = finetime.Since(e.traffic.HeardAt)
		}
	}
	e.flows.releaseReceiver()
	e.out.stopped.Store(true)
	close(e.done)
	e.wakeWriter()
	e.mu.Unlock()

	e.drain(ctx, record.Err)
	e.line.Close()
	e.flows.finish(&record, &e.env)
	return record
}

// tell gives the machine an event.
func (e *Endpoint) tell(event control.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handle(event)
}

// handle is tell for a caller that holds the lock. It does what the machine says, and
// returns the rest.
func (e *Endpoint) handle(event control.Event) control.Actions {
	now, s := finetime.Now(), &e.state
	e.flows.observe(&e.traffic, e.sentAll())
	e.noteTakenOver(now)
	e.event, e.traffic.Unproven = event, e.line.Unproven()
	e.traffic.RefusedAt, e.traffic.Refusal = e.line.Refusal(e.traffic.HeardAt)
	actions := e.machine.Handle(now, &e.event, &e.traffic)

	if event.Kind == control.Writable {
		signal(e.out.took)
	}
	if actions.Silent != s.silent {
		e.noteSilence(actions.Silent)
	}
	if actions.Write && !e.out.queued.Swap(true) {
		e.wakeWriter()
	}
	if actions.Replied && s.firstReply.IsZero() {
		s.firstReply = event.Arrived
	}
	if actions.EndSending {
		e.EndSending()
	}
	if actions.PeerEnded != nil && e.flows.receiver != nil {
		e.flows.receiver.End(actions.PeerEnded)
	}
	if s.marks = append(s.marks, actions.Marks...); actions.Hop.Path != nil && e.role == measure.Client {
		s.hops = append(s.hops, actions.Hop)
	}
	if actions.Phase != s.phase || actions.Wake.Before(s.wake) || actions.PeerEnded != nil || len(s.marks)+len(s.hops) > 0 {
		signal(e.attention)
	}
	if s.err = actions.Err; actions.Phase != s.phase {
		e.enter(actions.Phase, now)
	}
	return actions
}

// noteSilence stops the load on a line that would not stop it by itself.
func (e *Endpoint) noteSilence(silent bool) {
	if e.state.silent = silent; e.flows.sender != nil && e.line.MaxDatagram > 0 {
		e.flows.sender.SetTrickle(silent)
		e.wakeWriter()
	}
	signal(e.attention)
}

// enter does what a new phase calls for.
func (e *Endpoint) enter(phase control.Phase, now time.Time) {
	switch e.state.phase = phase; phase {
	case control.Agreed:
		if e.state.agreement = e.machine.Agreement(); e.state.agreement.Proven {
			e.line.Trust()
		}
	case control.Running:
		if e.witness.start(); e.flows.receiver != nil {
			e.flows.receiver.Start(e.env.Group.Clock.At(now))
		}
		e.out.sending.Store(e.flows.sender != nil)
		e.wakeWriter()
	case control.Closing, control.Closed:
		if e.out.sending.Store(false); e.flows.receiver != nil {
			e.flows.receiver.Finish(e.env.Group.Clock.At(now))
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
