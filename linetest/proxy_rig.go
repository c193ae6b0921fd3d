package linetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
)

const (
	// tick is the unit of waiting. Waits count ticks and do not read the clock, so a
	// machine that keeps this process off the CPU also gives the proxy longer.
	tick = 10 * time.Millisecond
	// stepLimit ends a step through which a proxy lets data trickle.
	stepLimit = time.Minute
	// labelKey is the profiler label that marks the goroutines of a proxy.
	labelKey = "linetest"
)

// A rig holds the proxy and the lines of one rule. Its methods that fail or skip the
// test must be called from the rule's goroutine.
type rig struct {
	tb     testing.TB
	start  func(target string) transport.Dialer
	dialer transport.Dialer
	idle   time.Duration
	label  string
	// ctx ends with the rule, and closes every line.
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex // orders additions to closing before the wait for it
	closing sync.WaitGroup
	lines   atomic.Int64
	// arrived counts the bytes that have been read, and events any other progress.
	arrived, events atomic.Int64
}

func newRig(tb testing.TB, start func(string) transport.Dialer, idle time.Duration) *rig {
	r := &rig{tb: tb, start: start, idle: idle, label: rand.Text()}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *rig) startProxy(target string) {
	r.asProxy(r.ctx, func(context.Context) { r.dialer = r.start(target) })
	if r.dialer == nil {
		r.tb.Fatalf("linetest: start returned a nil dialer")
	}
}

// asProxy calls f with the rig's label, which the goroutines that it starts inherit.
func (r *rig) asProxy(ctx context.Context, f func(context.Context)) {
	pprof.Do(ctx, pprof.Labels(labelKey, r.label), f)
}

// close closes every line, and waits a while for those that block.
func (r *rig) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	if err := r.watch(func() error { r.closing.Wait(); return nil }); err != nil {
		r.tb.Errorf("linetest: a line's Close blocked: %v", err)
	}
}

// A side is the client's or the target's end of a connection through the proxy.
type side struct {
	*end
	name string
	// raw is the line itself, with its other methods.
	raw     transport.Line
	release context.CancelFunc // ends the context of its dial
}

// adopt makes line a side, which is closed when the rule ends.
func (r *rig) adopt(name string, line transport.Line, release context.CancelFunc) *side {
	s := &side{&end{line: countedLine{line, &r.arrived}, seed: byte(r.lines.Add(1))}, name, line, release}
	r.mu.Lock()
	defer r.mu.Unlock()
	done := func() {}
	if r.ctx.Err() == nil {
		r.closing.Add(1)
		done = r.closing.Done
	}
	context.AfterFunc(r.ctx, func() {
		defer done()
		if !s.closed.Swap(true) {
			abort(line)
		}
	})
	return s
}

func (r *rig) dial() (*side, error) {
	var line transport.Line
	var err error
	ctx, release := context.WithCancel(r.ctx)
	r.asProxy(ctx, func(ctx context.Context) { line, err = r.dialer.Dial(ctx) })
	if err == nil && line == nil {
		err = errors.New("the dialer returned a nil line and no error")
	}
	if err != nil {
		release()
		return nil, fmt.Errorf("dial: %w", err)
	}
	return r.adopt("client", line, release), nil
}

// close closes s as a program would. Its effect is judged at the other side.
func (s *side) close() {
	if !s.closed.Swap(true) {
		_ = s.raw.Close()
		s.release()
	}
}

type countedLine struct {
	transport.Line
	arrived *atomic.Int64
}

func (c countedLine) Read(b []byte) (int, error) {
	n, err := c.Line.Read(b)
	c.arrived.Add(int64(max(n, 0)))
	return n, err
}

// step runs functions at once, and fails the test if one fails or they stall.
func (r *rig) step(did, cause string, functions ...func() error) {
	if err := r.watch(functions...); err != nil {
		r.fail(did, err, cause)
	}
}

// fail gives the step's own cause, unless the bytes were wrong: that fails every step alike.
func (r *rig) fail(did string, err error, cause string) {
	if errors.As(err, new(damageError)) {
		cause = "the proxy writes its whole buffer and not just the bytes that Read returned, a buffer is shared between directions or connections, or the rest of a short write is dropped"
	}
	r.tb.Fatalf("linetest: the proxy broke a rule\nwhat was done: %s\nwhat happened: %v\nusual cause:   %s", did, err, cause)
}

// unchecked skips the test, so that it is not taken to have passed.
func (r *rig) unchecked(why string) { r.tb.Skipf("linetest: not checked: %s", why) }

// watch is [together], but gives up on functions that make no progress.
func (r *rig) watch(functions ...func() error) error {
	done := make(chan error, 1)
	before := r.arrived.Load()
	go func() { done <- together(functions...) }()
	var progress stillness
	for waited := time.Duration(0); waited-r.idle < stepLimit; waited += tick {
		select {
		case err := <-done:
			return err
		case <-time.After(tick):
		}
		if progress.sample(r.arrived.Load()+r.events.Load()) < defaultPatience {
			continue
		}
		if n := r.arrived.Load() - before; n > 0 {
			return fmt.Errorf("%d bytes arrived, and then nothing happened for %v", n, defaultPatience)
		}
		return fmt.Errorf("nothing happened for %v", defaultPatience)
	}
	return fmt.Errorf("data was still trickling after %v", stepLimit)
}

// pause sleeps for d, or until the rule ends. It reports whether the rule goes on.
func (r *rig) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.ctx.Done():
		return false
	}
}

// A stillness measures how long a counter has stood still.
type stillness struct {
	last  int64
	still time.Duration
}

// sample takes the counter's value once a tick.
func (s *stillness) sample(count int64) time.Duration {
	if s.still += tick; count != s.last {
		*s = stillness{last: count}
	}
	return s.still
}
