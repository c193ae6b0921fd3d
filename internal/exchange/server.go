package exchange

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

var (
	errInUse    = measure.Refused.Errorf("a test with this id is running")
	errEnded    = errors.New("the test has ended")
	errUnproven = errors.New("requests came from another address than the handshake did, and their replies are too large for that")
)

// A Desk has the tests of exchanges that a server is running. The zero value is ready.
type Desk struct {
	mu    sync.RWMutex
	tests map[key]*Test
	// oneAtATime counts those for which [Desk.IsQuick] may hold.
	oneAtATime atomic.Int64
}

// A key names a Test. That of new connections takes any stream.
type key struct {
	test      uint64
	stream    uint32
	anyStream bool
}

// Terms are what a test is served under.
type Terms struct {
	Spec *measure.Spec
	Caps measure.Caps
	// Tuning is for each of its lines.
	Tuning line.Tuning
	Group  *flow.Group
	Shared *flow.Shared
	// Host is the line that has agreed on them, and Slot its place.
	Host Host
	Slot *admit.Slot
}

// A Test answers the requests of one stream, or all those of a test of new connections.
type Test struct {
	Terms
	desk   *Desk
	key    key
	client atomic.Pointer[admit.Client]
	lease  *flow.Lease
	seen   evidence

	ctx     context.Context
	end     context.CancelCauseFunc
	serving sync.WaitGroup

	mu       sync.Mutex // guards the rest
	police   measure.Police
	lines    map[uint32]*Visit // by stream
	lastAt   time.Duration     // of a request
	answers  measure.Answers
	trouble  string
	requests codec // of shared sockets
	direct   replier
	queue    chan queued
}

// Open begins to answer a test. The caller must close it.
func (d *Desk) Open(terms Terms) (*Test, error) {
	spec := terms.Spec
	if spec.Lossy {
		if err := terms.Slot.Grow(admit.Cost{Memory: maxQueued * int64(unsafe.Sizeof(queued{}))}); err != nil {
			return nil, err
		}
	}
	t := &Test{
		Terms: terms, desk: d, key: key{spec.TestID, uint32(spec.Stream), spec.Workload == measure.Connections}, lease: flow.NewLease(terms.Group, terms.Shared, spec.Streams),
		lines: map[uint32]*Visit{}, requests: newCodec(spec, measure.Upload),
	}
	load := *spec.Load()
	if t.key.anyStream {
		load.Streams = 1
	}
	t.police = measure.NewPolice(&load, frame.HeaderSize, terms.Caps, terms.Group.Clock.Time(terms.Group.Clock.Now()))
	t.MoveTo(terms.Slot.Client())
	t.ctx, t.end = context.WithCancelCause(context.Background())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.tests[t.key] != nil {
		return nil, errInUse
	}
	if d.tests == nil {
		d.tests = map[key]*Test{}
	}
	if d.tests[t.key] = t; t.isOneAtATime() {
		d.oneAtATime.Add(1)
	}
	return t, nil
}

// find returns the test of the request that begins b, or nil, and its stream.
func (d *Desk) find(b []byte) (_ *Test, stream uint32) {
	var h frame.Header
	if h.Decode(b) != nil || h.Type != frame.Data || h.Flags&extension.OfExchanges == 0 {
		return nil, 0
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return cmp.Or(d.tests[key{h.Aux2, h.Stream, false}], d.tests[key{h.Aux2, 0, true}]), h.Stream
}

// Client returns whose test it is: where its host is.
func (t *Test) Client() admit.Client { return *t.client.Load() }

// MoveTo follows the host.
func (t *Test) MoveTo(client admit.Client) { t.client.Store(&client) }

// Close stops answering, and ends the lines that have joined. It may be called again.
func (t *Test) Close() {
	t.desk.mu.Lock()
	if t.desk.tests[t.key] == t {
		if delete(t.desk.tests, t.key); t.isOneAtATime() {
			t.desk.oneAtATime.Add(-1)
		}
	}
	t.desk.mu.Unlock()
	t.mu.Lock()
	t.end(errEnded)
	for _, v := range t.lines {
		v.cancel(errEnded)
	}
	t.mu.Unlock()
	t.serving.Wait()
}

// Amend adds to the host's report.
func (t *Test) Amend(r *measure.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.Answers, r.Damage, r.ProbeDrops, r.Trouble = t.answers, t.seen.damage.Load(), r.ProbeDrops+t.answers.Dropped, cmp.Or(t.trouble, r.Trouble)
}

// allow reports whether a request may be taken. It fails the test at the server's limits.
func (t *Test) allow() bool {
	now, size := t.Group.Clock.Now(), max(t.Spec.PayloadSize, t.Spec.ReplySize)
	t.lease.Count(int64(t.Spec.PayloadSize + t.Spec.ReplySize))
	t.mu.Lock()
	err := t.police.Allow(frame.HeaderSize+size, int64(size), t.Group.Clock.Time(now))
	if t.lastAt = max(t.lastAt, now); err != nil {
		defer t.Host.Fail(err)
	}
	t.mu.Unlock()
	return err == nil && t.ctx.Err() == nil
}

// count notes that a request is being answered.
func (t *Test) count(request *message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := &t.answers; !request.warmup {
		a.Count, a.From, a.To = a.Count+1, cmp.Or(a.From, t.lastAt), t.lastAt
	}
}

// newWire returns a wire, and what gives its memory back.
func (t *Test) newWire(l *line.Line, host Host) (w *wire, release func()) {
	lease, buffer := flow.NewLease(t.Group, t.Shared, t.Spec.Streams), minBuffer
	if size := frame.HeaderSize + max(t.Spec.PayloadSize, t.Spec.ReplySize); size > minBuffer {
		buffer = lease.Buffer(2*min(size, maxBuffer)) / 2
	}
	return newWire(l, host, t.Spec, measure.Server, &t.seen, buffer), lease.Release
}

// Answer reads the host's line, and replies to each request, until the line fails.
func (t *Test) Answer(l *line.Line) error {
	w, release := t.newWire(l, t.Host)
	defer release()
	for request := new(message); ; {
		if err := w.read(request); err != nil {
			return err
		}
		if !t.allow() {
			continue
		}
		t.count(request)
		if err := w.write(request); err != nil {
			t.Host.WriteFailed(err)
			t.Close() // and read on, for the client's reason
		}
	}
}
