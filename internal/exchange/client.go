package exchange

import (
	"context"
	"errors"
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
	// ErrBehind ends a paced test's lines, whose backlog might take any time. The test has its figures.
	ErrBehind  = measure.Stopped.Errorf("no reply had come when the test's time was over, as the rate is more than the path carries")
	errStalled = measure.TimedOut.Errorf("timed out: no reply came for %v", control.Slack)
)

// Config is what a [Client] needs.
type Config struct {
	// Spec is what any one line of the test has agreed.
	Spec *measure.Spec
	// Dial opens a line for one exchange. Its context lasts until the line is closed.
	// ConnectTimeout bounds that and the exchange.
	Dial           func(context.Context) (*line.Line, error)
	ConnectTimeout time.Duration
	// Direct is set if a dial cannot be waiting for another line to close.
	Direct bool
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

	// ctx ends the exchanges, and closes any lines that were dialled for them.
	ctx     context.Context
	stop    context.CancelCauseFunc
	epoch   time.Time
	running sync.WaitGroup // the goroutines that make exchanges
	closing sync.WaitGroup // those that close lines
}

// NewClient returns a Client, whose exchanges last no longer than ctx. A test of requests and
// responses then needs [Client.Attach] for each stream. Start and Finish follow.
func NewClient(ctx context.Context, config Config) *Client {
	c := &Client{Config: config, plan: newPlan(config.Spec)}
	c.ctx, c.stop = context.WithCancelCause(ctx)
	if c.tally = newTally(c.plan); config.Spec.Workload == measure.RequestResponse {
		c.streams = make([]*stream, config.Spec.Streams)
	}
	return c
}

func (c *Client) now() time.Duration { return finetime.Since(c.epoch) }

func (c *Client) newWire(l *line.Line, host Host) *wire {
	return newWire(l, host, c.Spec, measure.Client, &c.seen, min(max(clientMemory/2/c.Spec.Streams, minBuffer), maxBuffer))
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
	// Err is why they ended early. The caller must end its lines with it.
	Err error
	// FirstFailure is the cause of a failed exchange, if one is known.
	FirstFailure error
}

// Amend adds the first damage in a reply to the report of the line that it belongs to.
func (c *Client) Amend(stream int, r *measure.Report) {
	if damage := c.seen.damage.Load(); damage != nil && (c.streams == nil || damage.Stream%len(c.streams) == stream) {
		r.Damage = damage
	}
}

// Stop ends the exchanges early.
func (c *Client) Stop(cause error) { c.stop(cause) }

// Finish waits for the exchanges to end, and gives each interval to a callback.
func (c *Client) Finish(onInterval func(stats.ExchangeInterval)) Outcome {
	deliver := func() (next time.Duration) {
		intervals, next := c.tally.take(c.now())
		for _, interval := range intervals {
			onInterval(interval)
		}
		return next
	}
	defer c.stop(errOver) // if the callback panics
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
	if o.Err = context.Cause(c.ctx); errors.Is(o.Err, errOver) {
		o.Err = nil
	}
	o.Exchanges, o.FirstFailure = c.tally.close(ended, o.Err != nil)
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
			c.stop(ErrBehind)
		case now-movedAt >= control.Slack+time.Duration(c.plan.step) && now-c.Spec.Warmup >= c.Spec.Duration+control.Slack:
			c.stop(errStalled)
		}
	}
	ended := c.now()
	select {
	case <-waitFor(&c.running, &c.closing):
	case <-time.After(exitGrace):
	}
	if errors.Is(context.Cause(c.ctx), ErrBehind) {
		c.tally.failRest(ended, ErrBehind)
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
