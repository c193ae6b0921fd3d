package speedtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
)

// maxOpening bounds the handshakes in flight, so that a test of many streams
// does not overflow the server's queues by itself.
const maxOpening = 64

// errAbandoned ends the lines of a test that cannot begin, or go on.
var errAbandoned = engine.Fail(extension.Stopped, "another line of the test failed")

// A run is one call of [Client.Run].
type run struct {
	*session
	start   time.Time
	lines   []clientLine
	running sync.WaitGroup
	latency *latencyRun

	settling sync.Once
	params   engine.Params // as the first line to be dialled settled them
	settled  bool

	// Each of these is nil if its direction is not tested.
	upload, download *intervals
	news             chan struct{} // there may be intervals to deliver
}

func newRun(c *Client) *run {
	r := &run{
		session: newSession(&c.config, c.dialer),
		start:   time.Now(),
		lines:   make([]clientLine, c.config.Streams),
		news:    make(chan struct{}, 1),
	}
	if c.config.Direction != Download {
		r.upload = newIntervals(Upload, r.config)
	}
	if c.config.Direction != Upload {
		r.download = newIntervals(Download, r.config)
	}
	return r
}

// execute returns a failure that belongs to no one stream. When it returns,
// every line has ended.
func (r *run) execute(ctx context.Context) error {
	select {
	case <-time.After(r.config.StartDelay):
	case <-ctx.Done():
		return engine.Ended(ctx)
	}
	if !r.config.Latency {
		r.load(ctx)
		return nil
	}
	r.latency = &latencyRun{session: r.session}
	err := r.latency.measure(ctx, func() bool {
		r.load(ctx)
		return slices.ContainsFunc(r.lines, func(l clientLine) bool { return l.err == nil })
	})
	if err != nil {
		return fmt.Errorf("latency line: %w", publicError(err))
	}
	return nil
}

// load opens the streams, and runs them together.
func (r *run) load(ctx context.Context) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	defer r.running.Wait()
	if r.openAll(ctx, abandon); ctx.Err() != nil {
		return
	}
	r.config.Logger.DebugContext(ctx, "test starts", "peer", r.peer(), "streams", len(r.lines))
	if r.config.OnStart != nil {
		r.config.OnStart()
	}
	for i := range r.lines {
		r.lines[i].endpoint.Start()
	}
	if r.latency != nil {
		r.latency.loadStarted()
	}
	ended := make(chan struct{})
	go func() {
		r.running.Wait()
		close(ended)
	}()
	for {
		select {
		case <-r.news:
			r.upload.deliver(r.lines)
			r.download.deliver(r.lines)
		case <-ended:
			return
		}
	}
}

func (r *run) openAll(ctx context.Context, abandon context.CancelCauseFunc) {
	var opening sync.WaitGroup
	defer opening.Wait()
	places := make(chan struct{}, maxOpening)
	for id := range r.lines {
		places <- struct{}{}
		line := &r.lines[id]
		opening.Go(func() {
			defer func() { <-places }()
			env := engine.Env{OnMarks: func(direction frame.Flags, marks []meter.Mark) { r.addMarks(id, direction, marks) }}
			if r.config.Timeout != 0 {
				env.Deadline = time.Now().Add(r.config.Timeout)
			}
			line.err = line.open(ctx, r.session, env, func(link *engine.Link) (engine.Params, error) { return r.settle(id, link) })
			if line.err != nil {
				abandon(errAbandoned)
				return
			}
			r.running.Go(func() { r.runLine(ctx, id) })
		})
	}
}

// settle gives every line the parameters that suit the first.
func (r *run) settle(id int, link *engine.Link) (engine.Params, error) {
	p, err := r.config.params(link.MaxDatagram)
	if err != nil {
		return p, err
	}
	r.settling.Do(func() { r.params, r.settled = p, true })
	if p.Flags != r.params.Flags || link.MaxDatagram > 0 && frame.HeaderSize+r.params.PayloadSize > link.MaxDatagram {
		return p, errors.New("the dialer's lines differ in kind or in their datagram limit; set Mode and PayloadSize to suit them all")
	}
	p = r.params
	p.Stream = id
	return p, nil
}

func (r *run) runLine(ctx context.Context, id int) {
	line := &r.lines[id]
	line.err = line.run(ctx)
	r.config.Logger.DebugContext(ctx, "stream ended", "stream", id, "error", line.err)
	record := line.record(id)
	r.upload.finish(&record)
	r.download.finish(&record)
	r.announce()
}

func (r *run) addMarks(id int, direction frame.Flags, marks []meter.Mark) {
	if direction == frame.Upload {
		r.upload.add(id, marks)
	} else {
		r.download.add(id, marks)
	}
	r.announce()
}

func (r *run) announce() {
	select {
	case r.news <- struct{}{}:
	default:
	}
}

func (r *run) result(failure error) (*Result, error) {
	res := &Result{Start: r.start, Peer: r.peer(), Settings: r.settings()}
	records := make([]lineRecord, len(r.lines))
	for id := range r.lines {
		records[id] = r.lines[id].record(id)
	}
	res.measure(records)
	r.upload.close(res.Upload, r.lines)
	r.download.close(res.Download, r.lines)
	if r.latency != nil {
		res.Latency = r.latency.result()
	}
	err := res.judge(records, failure)
	if r.latency != nil {
		r.latency.explain(res, &records[0])
	}
	if res.PlainPeer && !r.config.Plain {
		res.explainPlainServer()
	}
	return res, err
}

func (r *run) settings() Settings {
	if r.settled {
		return settingsOf(&r.params)
	}
	// With no line, only what the caller chose is known.
	p, _ := r.config.params(0)
	p.OverStream = false
	s := settingsOf(&p)
	if r.config.Mode == "" {
		s.Mode, s.PayloadSize = "", r.config.PayloadSize
	}
	return s
}
