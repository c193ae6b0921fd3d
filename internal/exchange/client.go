package exchange

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/pacing"
	"github.com/speedtest/speedtest/stats"
)

const (
	// drainTime is how long after its schedule a paced test waits, beyond its round trips.
	drainTime = 5 * time.Second
	// exitGrace is how long closed lines have to free their goroutines.
	exitGrace = 250 * time.Millisecond
	// clientMemory is for the buffers of all a client's lines.
	clientMemory = 32 << 20
)

var (
	errBehind  = errors.New("they had not been answered when the test's time was over: the rate is more than the path carries")
	errStalled = measure.TimedOut.Errorf("timed out: no reply came for %v", control.Slack)
)

// Config is what a [Client] needs.
type Config struct {
	// Spec is what the control line has agreed.
	Spec *measure.Spec
	// Dial opens a line that is ready for use. Its context lasts until the line is closed.
	Dial func(context.Context) (*line.Line, error)
	// ConnectTimeout bounds an exchange that has a line to itself.
	ConnectTimeout time.Duration
	// InRealTime is set if the test cannot be in virtual time, and so may use a kernel timer.
	InRealTime bool
}

// A Client makes the exchanges of one test.
type Client struct {
	Config
	plan    *plan
	tally   *tally
	seen    evidence
	streams []*stream // none, if each exchange has a new line

	// ctx ends the exchanges, and closes their lines.
	ctx     context.Context
	stop    context.CancelCauseFunc
	epoch   time.Time
	running sync.WaitGroup // the goroutines that make exchanges
	closing sync.WaitGroup // those that only wait on a line
}

// NewClient returns a Client, whose lines last no longer than ctx. A test of requests and
// responses then needs [Client.OpenStream] for each stream. Start and Finish follow.
func NewClient(ctx context.Context, config Config) *Client {
	c := &Client{Config: config, plan: newPlan(config.Spec)}
	c.ctx, c.stop = context.WithCancelCause(ctx)
	if c.tally = newTally(c.plan); config.Spec.Workload == measure.RequestResponse {
		c.streams = make([]*stream, config.Spec.Streams)
	}
	return c
}

func (c *Client) now() time.Duration { return finetime.Since(c.epoch) }

func (c *Client) newWire(l *line.Line) *wire {
	return newWire(l, c.Spec, measure.Client, &c.seen, min(max(clientMemory/2/c.Spec.Streams, minBuffer), maxBuffer))
}

// Start begins the exchanges, and does not wait.
func (c *Client) Start() {
	c.epoch = finetime.Now()
	if c.streams == nil {
		c.startConnections()
		return
	}
	for _, s := range c.streams {
		s.start()
	}
	if c.plan.paced() {
		c.running.Go(func() {
			c.onSchedule(func(number int64) { c.streams[number%int64(len(c.streams))].release() })
		})
	}
}

// onSchedule calls release when each request is due. One timer serves all the streams,
// so that it can be the kernel's, which is far more punctual.
func (c *Client) onSchedule(release func(number int64)) {
	sleeper := pacing.NewSleeper(c.InRealTime)
	defer sleeper.Close()
	defer context.AfterFunc(c.ctx, sleeper.Wake)()
	for number := range c.plan.warm + c.plan.measured {
		if !sleeper.Sleep(c.epoch.Add(c.plan.due(number))) || c.ctx.Err() != nil {
			return
		}
		release(number)
	}
}

// An Outcome is what became of a client's exchanges.
type Outcome struct {
	*stats.Exchanges
	// Err is why they ended early, and StreamErrs why any stream did by itself.
	Err        error
	StreamErrs []error
	// FirstFailure is the cause of a failed exchange, if one is known.
	FirstFailure error
	// Damage is the first in a reply.
	Damage *measure.Damage
}

// Stop ends the exchanges early.
func (c *Client) Stop(cause error) { c.stop(cause) }

// Close closes the lines. Finish does that too.
func (c *Client) Close() {
	c.stop(errOver)
	select {
	case <-waitFor(&c.running, &c.closing):
	case <-time.After(exitGrace):
	}
}

// Finish waits for the exchanges to end, and gives each interval to a callback.
func (c *Client) Finish(onInterval func(stats.ExchangeInterval)) Outcome {
	deliver := func() (next time.Duration) {
		intervals, next := c.tally.take(c.now())
		for _, interval := range intervals {
			onInterval(interval)
		}
		return next
	}
	defer c.Close() // if the callback panics
	done := make(chan time.Duration, 1)
	go func() { done <- c.supervise() }()
	var ended time.Duration
	for waiting := true; waiting; {
		select {
		case <-time.After(min(deliver()-c.now(), time.Hour)):
		case ended = <-done:
			waiting = false
		}
	}
	var o Outcome
	if o.Err = context.Cause(c.ctx); errors.Is(o.Err, errOver) || errors.Is(o.Err, errBehind) {
		o.Err = nil
	}
	for _, s := range c.streams {
		o.StreamErrs = append(o.StreamErrs, s.failure())
	}
	o.Exchanges, o.FirstFailure = c.tally.close(ended)
	o.Damage = c.seen.damage.Load()
	deliver()
	return o
}

var errOver = errors.New("the exchanges are over")

// supervise ends the exchanges when they are over or overdue, and returns the time.
func (c *Client) supervise() time.Duration {
	over := waitFor(&c.running)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for moved, movedAt := int64(0), c.now(); c.ctx.Err() == nil; {
		select {
		case <-over:
			c.stop(errOver)
		case <-c.ctx.Done():
		case <-ticker.C:
		}
		now, end := c.now(), c.plan.end()
		count, least := c.tally.progress()
		if n := count + c.seen.pieces.Load(); n != moved {
			moved, movedAt = n, now
		}
		switch {
		case c.plan.paced() && count > 0 && now-end >= max(drainTime, 4*least):
			c.stop(errBehind)
		case now-movedAt >= control.Slack+time.Duration(c.plan.step) && now-c.Spec.Warmup >= c.Spec.Duration+control.Slack:
			c.stop(errStalled)
		}
	}
	ended := c.now()
	if c.Close(); errors.Is(context.Cause(c.ctx), errBehind) {
		c.tally.failRest(ended, errBehind)
	}
	return ended
}

func waitFor(groups ...*sync.WaitGroup) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		for _, group := range groups {
			group.Wait()
		}
		close(done)
	}()
	return done
}

var errClosed = errors.New("the line closed before the reply")

// explain words the error of a line that was waiting for a reply.
func explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errClosed
	}
	return err
}
