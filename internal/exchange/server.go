package exchange

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

const (
	// maxQueued bounds a test's replies that wait for a shared socket.
	maxQueued = 256
	// maxUnwatched is a message so small that the kernel may be left to deliver it.
	maxUnwatched = 4 << 10
)

var (
	errInUse     = measure.Refused.Errorf("a test with this id is running")
	errEnded     = errors.New("the test has ended")
	errReplySize = measure.ProtocolError.Errorf("a request asks for a reply of the wrong size")
	errUnproven  = errors.New("requests came from another address than the control line's, and their replies are too large for that")
)

// A Desk has the tests of exchanges that a server is running. The zero value is ready.
type Desk struct{ tests sync.Map }

// Terms are what a test is served under.
type Terms struct {
	Spec *measure.Spec
	Caps measure.Caps
	// Tuning is for each of its lines.
	Tuning line.Tuning
	Group  *flow.Group
	Shared *flow.Shared
	// Fail ends the control line. It must not block.
	Fail func(error)
}

// A Test answers the requests of one test, on whichever lines they come.
type Test struct {
	Terms
	desk   *Desk
	client atomic.Pointer[admit.Client]
	lease  *flow.Lease
	seen   evidence

	ctx     context.Context
	end     context.CancelCauseFunc
	serving sync.WaitGroup

	mu          sync.Mutex // guards the rest
	police      measure.Police
	lines       map[uint32]*context.CancelCauseFunc // by stream
	answered    int64
	first, last time.Duration
	dropped     int64
	trouble     string
	requests    codec // of shared sockets
	queue       chan queued
}

// A queued is a reply that waits for a shared socket.
type queued struct {
	request message
	socket  *line.Socket
	to      line.Path
}

// Open begins to answer a test, given the slot of its control line. The caller must close it.
func (d *Desk) Open(terms Terms, control *admit.Slot) (*Test, error) {
	spec := terms.Spec
	if spec.Lossy {
		if err := control.Grow(admit.Cost{Memory: maxQueued * int64(unsafe.Sizeof(queued{}))}); err != nil {
			return nil, err
		}
	}
	t := &Test{
		Terms: terms, desk: d, lease: flow.NewLease(terms.Group, terms.Shared, spec.Streams),
		lines: map[uint32]*context.CancelCauseFunc{}, requests: newCodec(spec, measure.Upload),
	}
	load := *spec.Load()
	if load.Streams = 1; terms.Caps.Bytes > 0 {
		terms.Caps.Bytes += min(64*int64(spec.Streams), terms.Caps.Bytes) // for greetings
	}
	t.police = measure.NewPolice(&load, frame.HeaderSize, terms.Caps, terms.Group.Clock.Time(terms.Group.Clock.Now()))
	t.MoveTo(control.Client())
	t.ctx, t.end = context.WithCancelCause(context.Background())
	if _, taken := d.tests.LoadOrStore(spec.TestID, t); taken {
		return nil, errInUse
	}
	return t, nil
}

// Find returns the test of the request that begins b, or nil.
func (d *Desk) Find(b []byte) *Test {
	id := TestOf(b)
	if id == 0 {
		return nil
	}
	t, _ := d.tests.Load(id)
	test, _ := t.(*Test)
	return test
}

// Client returns whose test it is: where its control line is.
func (t *Test) Client() admit.Client { return *t.client.Load() }

// MoveTo follows the control line.
func (t *Test) MoveTo(client admit.Client) { t.client.Store(&client) }

// Close ends the test's lines, and returns what it answered. It may be called again.
func (t *Test) Close() *stats.Exchanges {
	t.desk.tests.CompareAndDelete(t.Spec.TestID, t)
	t.mu.Lock()
	t.end(errEnded)
	t.mu.Unlock()
	t.serving.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	e := &stats.Exchanges{Count: t.answered, Failed: t.dropped}
	if t.answered > 1 { // which span one gap fewer
		e.Elapsed = time.Duration(float64(t.last-t.first) * float64(t.answered) / float64(t.answered-1))
		e.PerSecond = perSecond(e.Count, e.Elapsed)
	}
	return e
}

// Amend adds to the report of the control line.
func (t *Test) Amend(r *measure.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Damage, r.ProbeDrops = t.seen.damage.Load(), r.ProbeDrops+t.dropped; t.trouble != "" {
		r.Trouble = t.trouble
	}
}

// allow counts a request that is to be answered, or fails the test at the server's limits.
func (t *Test) allow(request *message) error {
	if request.replySize < 1 || request.replySize > t.Spec.ReplySize {
		return errReplySize
	}
	now, size := t.Group.Clock.Now(), max(request.length, request.replySize)
	t.lease.Count(int64(request.length + request.replySize))
	t.mu.Lock()
	err := t.police.Allow(frame.HeaderSize+size, int64(size), t.Group.Clock.Time(now))
	if err == nil && !request.warmup {
		if t.answered++; t.first == 0 {
			t.first = now
		}
		t.last = max(t.last, now)
	}
	t.mu.Unlock()
	if err != nil {
		t.Fail(err)
	}
	return err
}

func replyTo(request *message) message {
	return message{stream: request.stream, sequence: request.sequence, warmup: request.warmup, length: request.replySize}
}

// Join keeps the test from closing until leave is called. It reports false if that is too late.
func (t *Test) Join() (leave func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ok = t.ctx.Err() == nil; ok {
		t.serving.Add(1)
	}
	return t.serving.Done, ok
}

// IsBrief reports whether each line carries so little that its socket's buffers do not matter.
func (t *Test) IsBrief() bool {
	return t.Spec.Workload == measure.Connections && max(t.Spec.PayloadSize, t.Spec.ReplySize) <= maxUnwatched
}

// Serve answers on a line that has joined, until ctx ends. It calls cancel to end that.
// Only the client can tell whether the line ended too soon.
func (t *Test) Serve(ctx context.Context, cancel context.CancelCauseFunc, l *line.Line) {
	if !t.IsBrief() {
		l.ResetOnClose()
	}
	defer context.AfterFunc(t.ctx, func() { cancel(errEnded) })()
	lease, buffer := flow.NewLease(t.Group, t.Shared, t.Spec.Streams), minBuffer
	defer lease.Release()
	if size := frame.HeaderSize + max(t.Spec.PayloadSize, t.Spec.ReplySize); size > minBuffer {
		buffer = lease.Buffer(2*min(size, maxBuffer)) / 2
	}
	_, err := line.Await(ctx, l, func() (struct{}, error) {
		return struct{}{}, t.answer(newWire(l, t.Spec, measure.Server, &t.seen, buffer), &cancel)
	})
	if measure.CodeOf(err) == measure.ProtocolError {
		t.Fail(fmt.Errorf("a line of exchanges: %w", err))
	}
}

// answer replies to each request, until the line's last.
func (t *Test) answer(w *wire, cancel *context.CancelCauseFunc) error {
	var request message
	for first := true; ; first = false {
		if err := w.read(&request); err != nil {
			return err
		}
		if first {
			defer t.takeStream(request.stream, cancel)()
			w.Endure()
		}
		if err := t.allow(&request); errors.Is(err, errReplySize) && w.MaxDatagram > 0 {
			continue
		} else if err != nil {
			return err
		}
		reply := replyTo(&request)
		if err := w.write(&reply); err != nil {
			return err
		}
		if t.Spec.Workload == measure.Connections {
			t.awaitClose(w)
			return nil
		}
	}
}

// awaitClose follows a line's only exchange. Closing first spares the client's ports. But
// other lines may discard what they have not delivered, and a socket's buffer would outlast
// the line's place in the limits.
func (t *Test) awaitClose(w *wire) {
	if w.MaxDatagram > 0 {
		_ = w.read(new(message))
		return
	}
	if w.HasSocket() && t.IsBrief() {
		return
	}
	w.CloseWrite()
	w.unread = nil
	_ = w.fill()
}

// takeStream ends any line that a stream had before, since its client has left that.
func (t *Test) takeStream(stream uint32, cancel *context.CancelCauseFunc) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before := t.lines[stream]; before != nil {
		(*before)(line.ErrReplaced)
	}
	t.lines[stream] = cancel
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.lines[stream] == cancel {
			delete(t.lines, stream)
		}
	}
}

// Datagram takes a request from a shared socket, and does not block. It reports false for
// one that is not valid.
func (d *Desk) Datagram(b []byte, socket *line.Socket, from line.Path) bool {
	t := d.Find(b)
	if t == nil || !t.Spec.Lossy {
		return false
	}
	sender := admit.Client{IP: from.Addr.Addr().WithZone("")}
	if from.Name != "" {
		sender = admit.ClientAt(from.Name)
	}
	var request message
	t.mu.Lock()
	damage, err := t.requests.parseDatagram(b, &request)
	proven := frame.HeaderSize+request.replySize <= line.Amplification*len(b) || sender == t.Client() || from.IsLocal()
	if err == nil && !proven {
		t.trouble = errUnproven.Error()
	}
	t.mu.Unlock()
	if err != nil || !proven || t.allow(&request) != nil {
		return false
	}
	t.seen.note(damage)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queue == nil && t.ctx.Err() == nil {
		t.queue = make(chan queued, maxQueued)
		go t.sendQueued(t.queue)
	}
	select {
	case t.queue <- queued{request, socket, from}:
	default:
		if !request.warmup {
			t.answered, t.dropped = t.answered-1, t.dropped+1
		}
	}
	return true
}

// sendQueued writes for the reader of shared sockets, which has other lines to serve.
func (t *Test) sendQueued(queue <-chan queued) {
	replies, buf := newCodec(t.Spec, measure.Download), make([]byte, frame.HeaderSize+t.Spec.ReplySize)
	var socket *line.Socket
	var writer *line.Writer
	for q := new(queued); ; {
		select {
		case *q = <-queue:
		case <-t.ctx.Done():
			return
		}
		if q.socket != socket {
			if socket, writer = q.socket, q.socket.NewWriter(); t.Tuning.TOS != 0 {
				_ = writer.SetTOS(t.Tuning.TOS) // the control line has done the same
			}
		}
		reply := replyTo(&q.request)
		datagram := replies.put(buf, &reply)
		_ = writer.WriteTo(datagram, len(datagram), &q.to) // it is lost, as the path might have lost it
	}
}
