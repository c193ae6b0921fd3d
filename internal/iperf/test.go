package iperf

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

// Name is the protocol's, in a result.
const Name = "iperf3"

// CookieSize is the length of what names a test: 36 letters and a zero.
const CookieSize = 37

// reasonWait is how long, beyond two round trips, the control connection has to explain a broken stream.
const reasonWait = 500 * time.Millisecond

// Env is what a test gets from the client or server that runs it.
type Env struct {
	// Line is what all its streams get.
	Line engine.Env
	// Tracks, if set, leads to the intervals of a stream.
	Tracks func(stream int) (upload, download measure.Track)
}

// A test is what the two roles share. One goroutine takes it through its steps. Times are
// readings of its group's clock.
type test struct {
	conversation
	role    measure.Role
	cookie  string
	params  *Params
	spec    measure.Spec
	env     Env
	watcher Watcher // may be nil
	// receiveTimeout is 0 for none.
	receiveTimeout time.Duration

	streams []*stream
	running sync.WaitGroup
	failed  chan error // the first failure of a stream

	// began is when the traffic started, and stopped when this end's counts became final.
	began, stopped time.Duration
	omitting       bool
	periods        periods
	meter          cpu.Meter
	outcome        Outcome
	ending         ending // a client's
	exchanged      bool   // the peer's results are in
	doubts         Doubts
	// moved stands for all that the streams had moved at movedAt.
	moved   int64
	movedAt time.Duration
}

// A stream is one line of data, which flows one way.
type stream struct {
	*engine.Endpoint
	conn    *line.Line
	machine *machine
	// index counts within its direction.
	index     int
	direction measure.Direction
	sends     bool

	// base is the socket's state as the measured part began, or nil.
	base *sock.TCPState
	// Once it has stopped, local is this end's account, and written counts all that was or
	// may have been sent. The peer's account follows.
	stopped     bool
	stoppedAt   time.Duration
	local, peer measure.Report
	written     int64
	// A sender's peer had acked so many bytes of the measured part, or 0, held sacked more beyond
	// a gap than at its start, and seen datagrams numbered up to highest. silence is how long a
	// receiver had waited in vain.
	acked, sacked, highest int64
	silence                time.Duration
	// early is what a receiver has counted that arrived in the warm-up, behind a gap.
	early int64
	// transmitted is what had left a TCP sender's host when the kernel last told. drainedAt is
	// when the last of a limited number of bytes was found acknowledged, or 0.
	transmitted *Counts
	drainedAt   time.Duration
	final       atomic.Pointer[measure.Report] // local, for the engine's record
	record      measure.Line
}

func (t *test) now() time.Duration { return t.env.Line.Group.Clock.Now() }

// lines counts the streams of all directions.
func (t *test) lines() int {
	if t.params.Bidirectional {
		return 2 * t.spec.Streams
	}
	return t.spec.Streams
}

// fillsWindow reports whether the senders go as fast as TCP lets them. An upload then goes on
// until the server has answered its end, so that the path is never idle while the server
// counts. UDP would crowd that answer out.
func (t *test) fillsWindow() bool {
	return !t.spec.Lossy && t.spec.Rate == 0 && t.spec.Bytes == 0
}

// specOf returns that of the stream which is opened nth. Uploads come first.
func (t *test) specOf(n int) measure.Spec {
	spec := t.spec
	if spec.Stream = n % spec.Streams; t.params.Bidirectional {
		spec.Directions = measure.Upload << (n / spec.Streams)
	}
	spec.ShortFrames = !spec.Lossy
	return spec
}

func (t *test) newStream(conn *line.Line, spec measure.Spec) *stream {
	m := newMachine(t.role, spec, t.params.WideCounters != 0)
	return &stream{Endpoint: engine.New(conn, t.role, m), conn: conn, machine: m}
}

// accept readies an open stream.
func (t *test) accept(s *stream, spec measure.Spec) {
	s.machine.agreement.Spec = spec
	s.index, s.direction, s.sends = spec.Stream, spec.Directions, spec.Directions == t.role.Outbound()
	env := t.env.Line
	env.Amend = func(r *measure.Report) {
		if final := s.final.Load(); final != nil {
			r.Sending, r.Receiving = final.Sending, final.Receiving
		}
	}
	if t.env.Tracks != nil {
		track, download := t.env.Tracks(s.index)
		if s.direction == measure.Download {
			track = download
		}
		if s.sends {
			env.Outbound = track
		} else {
			env.Inbound = track
		}
	}
	s.Accept(env)
	t.streams = append(t.streams, s)
	t.running.Go(func() {
		// It outlasts the test's context, since a test that is cut short still has results.
		if s.record = s.Run(context.Background()); s.record.Err != nil {
			t.fail(s.record.Err)
		}
	})
}

// fail may be called from any goroutine.
func (t *test) fail(err error) {
	select {
	case t.failed <- err:
	default:
	}
}

func (t *test) start() {
	if t.watcher != nil {
		t.periods.length = t.watcher.Start(t.setup())
	}
	t.meter, t.began, t.omitting = cpu.Start(), t.now(), t.spec.Warmup > 0
	t.periods.restart(t.began, len(t.streams))
	for _, s := range t.streams {
		s.base = sock.StateOf(s.conn.Socket())
		if s.base != nil {
			s.base.Acked += int64(s.conn.Queued()) // the cookie is no payload
		}
		s.Start()
	}
}

// measuredFrom returns when the warm-up ends.
func (t *test) measuredFrom() time.Duration { return t.began + t.spec.Warmup }

// errSpoke is what follow returns when the peer has sent a state.
var errSpoke = errors.New("the peer has spoken")

// follow keeps time while data flows. It asks over, now and at the times that over names,
// whether to return. A state from the peer is left to be read.
func (t *test) follow(ctx context.Context, over func(now time.Duration) (done bool, next time.Duration)) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		now := t.now()
		done, next := over(now)
		if next = min(next, t.keepTime(now, done)); done {
			return nil
		}
		silentAt, err := t.checkSilence(now)
		if err = cmp.Or(err, t.checkStall(now)); err != nil {
			return err
		}
		timer.Reset(min(next, silentAt, now+stallCheck) - t.now())
		select {
		case <-timer.C:
		case s := <-t.listen():
			t.next = ready(s)
			return errSpoke
		case err := <-t.failed:
			return t.explain(ctx, err)
		case <-ctx.Done():
			return measure.Ended(ctx)
		}
	}
}

func ready(s step[State]) <-chan step[State] {
	again := make(chan step[State], 1)
	again <- s
	return again
}

// explain returns a stream's failure, unless the peer soon speaks: it may have closed the
// stream for a reason that it is about to give.
func (t *test) explain(ctx context.Context, err error) error {
	if !errors.As(err, new(brokenError)) {
		return err
	}
	select {
	case s := <-t.listen():
		if t.next = ready(s); s.err != nil || t.role == measure.Server {
			return errSpoke
		}
	case <-time.After(reasonWait + 2*t.spec.RTT):
	case <-ctx.Done():
	}
	return err
}

// keepTime ends the warm-up and the watcher's periods as they fall due, and returns when to
// call it again. The last period is left to [test.stop].
func (t *test) keepTime(now time.Duration, last bool) (next time.Duration) {
	if t.omitting && now >= t.measuredFrom() {
		t.endPeriod(now)
		t.omitting = false
		t.periods.restart(t.measuredFrom(), len(t.streams))
		for _, s := range t.streams {
			s.base, s.transmitted = sock.StateOf(s.conn.Socket()), nil
		}
	}
	if next = measure.Never; t.omitting {
		next = t.measuredFrom()
	}
	if now >= t.periods.due && !last {
		t.endPeriod(now)
	}
	return min(next, t.periods.due)
}

// stopDirection makes the counts of this end's senders final, or its receivers'. It leaves
// their lines open: a stock peer takes one that closes early for a failure.
func (t *test) stopDirection(sends bool) {
	streams := t.direction(sends)
	if len(streams) == 0 || streams[0].stopped {
		return
	}
	for _, s := range streams {
		t.stopStream(s)
	}
	if !sends {
		t.settleReceived(streams)
	}
}

func (t *test) stopStream(s *stream) {
	s.Enter(control.Closing)
	var traffic control.Traffic
	s.local, traffic = s.Account()
	s.stopped, s.stoppedAt, s.written = true, t.now(), traffic.Written
	if !traffic.Ending {
		s.written += traffic.Writing * int64(t.spec.PayloadSize)
	}
	if s.sends {
		t.settleSent(s)
	} else if t.role == measure.Client && t.fillsWindow() && t.params.Length >= DefaultTCPLength { // shorter blocks make short segments
		s.settleHeld()
	}
}

// stop does that for them all, once the traffic has begun.
func (t *test) stop() {
	if t.began == 0 || t.stopped != 0 {
		return
	}
	t.stopDirection(false)
	t.stopDirection(true)
	t.stopped = t.now()
	t.endPeriod(t.stopped)
	if user, system, known := t.meter.Split(); known && t.stopped > t.began {
		share := 100 / float64(t.stopped-t.began)
		t.outcome.CPU = &CPU{float64(user) * share, float64(system) * share}
	}
	if state := t.streams[0].base; state != nil {
		t.outcome.Congestion = state.Congestion
	}
}

// close ends every line, and returns a record for each stream of the request. The first holds err.
func (t *test) close(err error) []measure.Line {
	t.stop()
	for _, s := range t.streams {
		if s.stopped {
			s.final.Store(&s.local)
		}
		s.Enter(control.Closed)
	}
	if t.running.Wait(); t.line != nil {
		t.line.Close()
	}
	if t.watcher != nil {
		t.watcher.End(t.summarize(err))
	}
	return t.records(err)
}
