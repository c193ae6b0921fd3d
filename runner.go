package speedtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/transport"
)

// maxPrivateSockets bounds the streams whose sockets leave the runtime's poller, as
// each then takes up to four descriptors.
const maxPrivateSockets = 16

// errAbandoned ends the lines of a test that cannot begin, or go on.
var errAbandoned = measure.Stopped.Errorf("another line of the test failed")

// errLeft ends those that are still running when a callback panics.
var errLeft = measure.Stopped.Errorf("the client left the test")

// A workload is one kind of traffic in a client's test. Its methods are called from
// the goroutine that runs the test, so they may call the caller's callbacks. What
// they leave running must use [runner.running], and end with their context.
type workload interface {
	// open readies its lines, with [runner.open]. An error abandons the test.
	open(ctx context.Context) error
	// start lets its traffic begin, and does not wait.
	start()
	// finish waits for the traffic's end. Its error is one that belongs to no stream.
	finish() error
}

// A runner takes the workloads of one test through their phases.
type runner struct {
	config *Config
	dialer transport.Dialer
	peer   string // describes the server, if the dialer can
	testID uint64
	group  *flow.Group
	shared flow.Shared
	route  line.Route

	abandon context.CancelCauseFunc
	running sync.WaitGroup
	began   bool
}

func newRunner(c *Client) *runner {
	return &runner{
		config: &c.config, dialer: c.dialer, peer: lineconn.DialerOf(c.dialer).Name,
		testID: newTestID(), group: flow.NewGroup(),
	}
}

func newTestID() uint64 {
	var id [8]byte
	rand.Read(id[:])
	return binary.BigEndian.Uint64(id[:]) | 1
}

// run opens the workloads in order, starts them together, and finishes them in reverse,
// so that each may watch those after it. However it returns, every line has ended.
func (r *runner) run(ctx context.Context, workloads ...workload) (err error) {
	if err := measure.Sleep(ctx, r.config.StartDelay); err != nil {
		return err
	}
	ctx, r.abandon = context.WithCancelCause(ctx)
	defer r.running.Wait()
	defer r.abandon(errLeft)
	for _, w := range workloads {
		if err := w.open(ctx); err != nil {
			return publicError(err)
		}
	}
	r.config.Logger.DebugContext(ctx, "test starts", "peer", r.peer, "streams", r.config.Streams)
	if r.config.OnStart != nil {
		r.config.OnStart()
	}
	r.began = true
	for _, w := range workloads {
		w.start()
	}
	for _, w := range slices.Backward(workloads) {
		err = cmp.Or(err, w.finish())
	}
	return r.excuse(publicError(err))
}

// excuse returns nil for the end of the caller's context, if that is how the test was to end.
func (r *runner) excuse(err error) error {
	if r.config.Bytes == measure.Endless && r.began && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return nil
	}
	return err
}

// deadline returns when [Config.Timeout] passes for what begins now, or the zero time.
func (r *runner) deadline() time.Time {
	if r.config.Timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(r.config.Timeout)
}

// A clientLine is one line of a test. Each field is set as far as the line got.
type clientLine struct {
	*engine.Endpoint
	conn    *line.Line
	machine *spt1.Machine
	// ended is closed when an open line has run, and its record is complete.
	ended  chan struct{}
	record measure.Line
}

// open dials a line and agrees on what ask chooses for it. The line then runs, and
// waits for Start. An error is also in its record.
func (r *runner) open(ctx context.Context, l *clientLine, env engine.Env, ask func(*line.Line) (measure.Spec, error)) error {
	limit := min(r.config.ConnectTimeout, cmp.Or(r.config.Timeout, maxTime))
	silence := measure.TimedOut.Errorf("timed out: no reply from %s in %v", r.whom(), limit)
	opening, cancel := context.WithTimeoutCause(ctx, limit, silence)
	defer cancel()
	opening, stuck := line.WatchStages(opening)
	if err := r.reach(opening, l, ask); err != nil {
		if stage := stuck(); stage != nil && errors.Is(err, silence) {
			err = measure.TimedOut.Errorf("timed out after %v dialling %s: %w", limit, r.whom(), stage)
		}
		l.record.Err = publicError(err)
		env.Inbound.Finish(measure.Mark{})
		env.Outbound.Finish(measure.Mark{})
		return err
	}
	env.Group, env.Shared = r.group, &r.shared
	l.Accept(env)
	l.ended = make(chan struct{})
	r.running.Go(func() {
		defer close(l.ended)
		record := l.Run(ctx)
		record.Stream, record.Dial, record.FirstReply = l.record.Stream, l.record.Dial, l.record.FirstReply
		l.record, l.record.Err = record, publicError(record.Err)
		r.config.Logger.DebugContext(ctx, "stream ended", "stream", record.Stream, "error", l.record.Err)
	})
	return nil
}

func (r *runner) whom() string { return cmp.Or(r.peer, "the server") }

// reach agrees on a line at whichever of the server's addresses answers. A refusal is an
// answer.
func (r *runner) reach(ctx context.Context, l *clientLine, ask func(*line.Line) (measure.Spec, error)) error {
	var asking sync.Mutex
	stream := l.record.Stream
	reached, err := line.Reach(ctx, r.dialer, &r.route, func(ctx context.Context, addr netip.AddrPort) (*clientLine, error) {
		attempt := &clientLine{record: measure.Line{Stream: stream}}
		attempt.record.Err = r.agree(ctx, attempt, addr, func(conn *line.Line) (measure.Spec, error) {
			asking.Lock()
			defer asking.Unlock()
			return ask(conn)
		})
		if attempt.record.FirstReply != nil {
			return attempt, nil
		}
		asking.Lock()
		defer asking.Unlock()
		l.record.Dial = cmp.Or(l.record.Dial, attempt.record.Dial)
		return attempt, attempt.record.Err
	}, func(late *clientLine) {
		if late.record.Err == nil {
			late.Refuse(errAbandoned)
			late.Run(ctx)
		}
	})
	if err != nil {
		return err
	}
	*l = *reached
	return l.record.Err
}

// agree leaves the line closed after an error.
func (r *runner) agree(ctx context.Context, l *clientLine, addr netip.AddrPort, ask func(*line.Line) (measure.Spec, error)) error {
	conn, err := r.dial(ctx, addr)
	if err != nil {
		return err
	}
	began := finetime.Now().Add(-conn.DialTime)
	l.record.Dial = new(conn.DialTime)
	spec, err := ask(conn)
	if err == nil {
		err = conn.Configure(tuningOf(&spec, measure.Client))
	}
	if option, ok := errors.AsType[*line.OptionError](err); ok {
		err = &kindError{err, &ConfigError{Field: option.Option, Problem: err.Error()}}
	}
	if err != nil {
		conn.Close()
		return err
	}
	if spec.MaxDatagram = conn.MaxDatagram; !spec.Plain {
		spec.TestID = r.testID
	}
	l.conn, l.machine = conn, spt1.NewClient(spec, r.config.Key, r.group.Clock)
	l.Endpoint = engine.New(conn, measure.Client, l.machine)
	agreement, err := l.Open(ctx)
	if at := l.FirstReply(); !at.IsZero() {
		l.record.FirstReply = new(at.Sub(began))
	}
	if need := r.config.needsExtension(); err == nil && need != "" && agreement.Spec.Plain {
		l.Refuse(fmt.Errorf("%w, and %s needs the protocol extension", ErrPlainPeer, need))
		return l.Run(ctx).Err
	}
	return err
}

func (r *runner) dial(ctx context.Context, addr netip.AddrPort) (*line.Line, error) {
	dialled, err := line.Dial(ctx, r.dialer, lineconn.Preset{Congestion: r.config.Congestion, Buffer: r.config.SocketBuffer, Addr: addr})
	switch op, _ := errors.AsType[*net.OpError](err); {
	case err == nil:
		dialled.Private = dialled.Private && r.config.Streams <= maxPrivateSockets && r.config.Workload == Bulk
		return dialled.Use(line.Options{FastPaths: !r.config.NoFastPaths, Bulk: r.config.Workload == Bulk}), nil
	case ctx.Err() != nil:
		err = measure.Ended(ctx)
		if d, ok := r.dialer.(interface{ ExplainTimeout(error) error }); ok && measure.CodeOf(err) == measure.TimedOut {
			err = d.ExplainTimeout(err)
		}
	case op != nil && op.Op == "dial":
		return nil, err
	}
	return nil, fmt.Errorf("dial: %w", err)
}

// maxOpening bounds the handshakes in flight, so that a test of many streams
// does not overflow the server's queues by itself.
const maxOpening = 64

// streams are the lines of a workload that all have the test's settings.
type streams struct {
	*runner
	lines []clientLine
	// spec is that of the first line to be dialled, which the others follow.
	spec atomic.Pointer[measure.Spec]
}

func (s *streams) init(r *runner, lines int) {
	s.runner, s.lines = r, make([]clientLine, lines)
	for stream := range s.lines {
		s.lines[stream].record.Stream = stream
	}
}

// openAll abandons the test if any line cannot be opened.
func (s *streams) openAll(ctx context.Context, envOf func(stream int) engine.Env) error {
	var opening sync.WaitGroup
	places := make(chan struct{}, maxOpening)
	for stream := range s.lines {
		places <- struct{}{}
		opening.Go(func() {
			defer func() { <-places }()
			env := envOf(stream)
			env.Deadline = s.deadline()
			if s.open(ctx, &s.lines[stream], env, func(conn *line.Line) (measure.Spec, error) { return s.ask(stream, conn.MaxDatagram) }) != nil {
				s.abandon(errAbandoned)
			}
		})
	}
	if opening.Wait(); ctx.Err() != nil {
		return measure.Ended(ctx)
	}
	return nil
}

func (s *streams) ask(stream, maxDatagram int) (measure.Spec, error) {
	own, err := s.config.spec(maxDatagram)
	if err != nil {
		return own, err
	}
	s.spec.CompareAndSwap(nil, &own)
	spec := *s.spec.Load()
	if spec.Stream = stream; own.Lossy != spec.Lossy || maxDatagram > 0 && frame.HeaderSize+spec.Load().PayloadSize > maxDatagram {
		return spec, errors.New("the dialer's lines differ in kind or in their datagram limit; set Mode and PayloadSize to suit them all")
	}
	return spec, nil
}

// measure fills in the settings and figures of res, and returns the lines' records.
func (s *streams) measure(res *Result) []measure.Line {
	records := make([]measure.Line, len(s.lines))
	for i := range s.lines {
		records[i] = s.lines[i].record
		records[i].Err = s.excuse(records[i].Err)
	}
	res.Settings = s.config.settings(s.spec.Load())
	res.measure(records)
	return records
}
