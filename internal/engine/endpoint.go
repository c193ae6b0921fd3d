package engine

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/pacing"
	"github.com/speedtest/speedtest/stats"
)

// maxPreciseStreams bounds the streams that each get a kernel timer. Their frames
// fall due together, so more wait longer for one another than the runtime's own
// timers are late.
const maxPreciseStreams = 64

// Env is what an [Endpoint] gets from the client or server that runs it.
type Env struct {
	Server bool
	Group  *Group
	Shared *Shared
	// Deadline, if set, replaces the default watchdog.
	Deadline time.Time
	Caps     Caps

	// OnMarks gets the client's marks for [frame.Upload] or [frame.Download].
	// OnData is called once, after the first DATA has arrived. Both run on the
	// goroutine that called Run, and may be nil.
	OnMarks func(direction frame.Flags, marks []meter.Mark)
	OnData  func()
	// OnFinal, if set, is called before a server sends its last report, so that
	// the client's next test finds this one's place free. It must not block.
	OnFinal func()
	// OtherTraffic, if set, returns the payload that other tests have moved so far.
	// It must not block.
	OtherTraffic func() int64
}

// A dialect is the meaning of control frames. Its methods need the endpoint's
// lock.
type dialect interface {
	// receive takes a control frame of this line. An error means that the frame
	// was not valid.
	receive(h *frame.Header, whole []byte) error
	// advance does what is due, and concludes the test if it is over.
	advance(a *alarm)
	// compose returns the frames that the queued messages stand for.
	compose(queued message, local *extension.Status, now time.Time) [][]byte
}

// A message is a set of things to be said. The writer composes them when it gets
// to write, so nothing piles up behind a blocked line.
type message uint32

const (
	sayAck message = 1 << iota
	sayError
	sayStatus
	sayEnd
	saySenderReport
	sayReceiverReport
	sayEchoes
)

// An Endpoint is one end of one line of a test.
type Endpoint struct {
	params  Params
	env     Env
	link    *Link
	purse   purse
	dialect dialect

	// Each is nil if this end has no such part.
	sender   *sender
	receiver *receiver
	probes   *probeLine

	attention chan struct{}   // wakes the supervisor
	sleeper   *pacing.Sleeper // wakes the writer
	turn      chan struct{}   // held to write a control frame
	queued    atomic.Uint32   // a message
	sending   atomic.Bool     // DATA may go
	stopped   atomic.Bool     // set when done is closed, and cheaper to ask
	done      chan struct{}

	mu sync.Mutex // guards the rest, and receiver and probes
	// reached and peer.Reached are kept for both dialects.
	reached extension.Milestones
	peer    extension.Status
	marks   []meter.Mark // the server's, on their way to OnMarks
	watch   watch

	inputAt    time.Time // of the input in hand
	strays     int64
	strayBytes int
	baseDrops  int64

	witness  witness
	basePath *stats.Path
	lastPath *stats.Path
	final    *Account

	writing           bool
	readErr, writeErr error
	ending            ending
}

// NewEndpoint prepares a line whose handshake has agreed on p.
func NewEndpoint(link *Link, p Params, env Env) *Endpoint {
	e := newEndpoint(link, p, env)
	link.choosePaths(&p)
	outbound, inbound := e.directions()
	switch {
	case p.Probe:
		e.probes = &probeLine{}
	default:
		if p.Has(inbound) {
			e.receiver = e.newReceiver(inbound)
		}
		if p.Has(outbound) {
			e.sender = e.newSender(outbound)
		}
	}
	e.startDrops()
	e.witness.Ports = tcpPorts(link.line)
	if env.Server {
		e.queue(sayAck)
		if !p.Has(frame.Extended) {
			e.begin(time.Now())
		}
	}
	return e
}

// NewRefusal prepares a server's line to give the client a reason, and close.
func NewRefusal(link *Link, p Params, reason error) *Endpoint {
	e := newEndpoint(link, p, Env{Server: true, Group: NewGroup(), Shared: new(Shared)})
	e.conclude(reason)
	return e
}

func newEndpoint(link *Link, p Params, env Env) *Endpoint {
	e := &Endpoint{
		params: p, env: env, link: link,
		purse:     purse{test: &env.Group.memory, shared: env.Shared, streams: max(p.Streams, 1)},
		attention: make(chan struct{}, 1),
		done:      make(chan struct{}),
		turn:      make(chan struct{}, 1),
	}
	outbound, _ := e.directions()
	// A kernel timer would stall virtual time, which only in-process lines have.
	e.sleeper = pacing.NewSleeper(p.Rate > 0 && p.Has(outbound) && p.Streams <= maxPreciseStreams && link.socket != nil && !link.Unproven())
	e.watch.open(time.Now(), &p, env.Caps)
	if p.Has(frame.Extended) {
		e.dialect = &extended{Endpoint: e}
	} else {
		e.dialect = &plain{Endpoint: e}
	}
	return e
}

func (e *Endpoint) directions() (outbound, inbound frame.Flags) {
	if e.env.Server {
		return frame.Download, frame.Upload
	}
	return frame.Upload, frame.Download
}

func (e *Endpoint) newReceiver(direction frame.Flags) *receiver {
	p := &e.params
	r := &receiver{
		lossy: p.lossy(), verifies: p.Has(frame.Verify), payloadSize: p.PayloadSize,
		arrivals: arrivals{behindWarmup: p.Warmup > 0},
		marker:   marker{interval: p.Interval, origin: &e.env.Group.arrival},
	}
	if r.verifies {
		r.bodies = newBodies(p, p.content(), direction, &e.purse)
	}
	return r
}

func (e *Endpoint) newSender(direction frame.Flags) *sender {
	p, plain := &e.params, !e.params.Has(frame.Extended)
	content := p.content()
	if plain && e.env.Server {
		// WaterWall 1.46.9 checks the pattern without asking for it. Later
		// versions that do not ask do not look.
		content = frame.Pattern
	}
	allowed := int64(math.MaxInt64)
	if e.env.Caps.Bytes > 0 {
		allowed = p.Share(e.env.Caps.Bytes)
	}
	s := newSender(p, e.env.Group, direction, newBatcher(e.link, p, e.env.Group, content, direction, &e.purse), allowed)
	if plain && !e.env.Server {
		s.marker = &marker{interval: p.Interval, origin: &e.env.Group.departure}
	}
	return s
}

// Start lets a client's line begin, once every line of the test is ready.
func (e *Endpoint) Start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.begin(time.Now())
}

func (e *Endpoint) begin(now time.Time) {
	if e.has(extension.Started) || e.ending.begun() {
		return
	}
	e.startWitness()
	e.watch.started = now
	e.reach(extension.Started)
	e.sending.Store(e.sender != nil)
	e.sleeper.Wake()
}

func (e *Endpoint) has(m extension.Milestones) bool     { return e.reached&m == m }
func (e *Endpoint) peerHas(m extension.Milestones) bool { return e.peer.Reached&m == m }

// reach records a step, and has the peer told of it.
func (e *Endpoint) reach(m extension.Milestones) {
	if !e.has(m) {
		e.reached |= m
		if e.params.Has(frame.Extended) {
			e.queue(sayStatus)
		}
		e.alert()
	}
}

// report marks this end's figures as final.
func (e *Endpoint) report() {
	if !e.has(extension.Reported) && e.env.OnFinal != nil {
		e.env.OnFinal()
	}
	e.reach(extension.Reported)
}

func (e *Endpoint) queue(m message) {
	e.queued.Or(uint32(m))
	e.sleeper.Wake()
}

func (e *Endpoint) alert() {
	select {
	case e.attention <- struct{}{}:
	default:
	}
}

// flushed reports whether all that was queued has been written.
func (e *Endpoint) flushed() bool { return e.queued.Load() == 0 && !e.writing }

// trafficOver reports whether this end has sent and counted all its DATA.
func (e *Endpoint) trafficOver() bool {
	return (e.sender == nil || e.has(extension.Ended)) && (e.receiver == nil || e.receiver.finished)
}
