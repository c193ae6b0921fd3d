package pacing

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// busyLife is how long one look at the scheduler serves every goroutine.
	busyLife = 100 * time.Microsecond
	// If other goroutines never park, only the runtime's monitor polls, every 10 ms, and
	// waiting for it would starve the callers. So after two waits in a row that are longer
	// than slowPoll, none waits for a rest. One may be only a stall of the host.
	slowPoll = 5 * time.Millisecond
	rest     = 100 * time.Millisecond
)

// A Yielder lets a goroutine that never blocks make way for those that wait for the
// network. [runtime.Gosched] does not: the scheduler polls only when it has nothing to
// run. A Yielder may use a kernel object, so it must not be used inside
// [testing/synctest]. The zero value does nothing, and needs no closing.
type Yielder struct {
	bell   *bell                 // nil if there is none
	attend func(fd uintptr) bool // attempt, bound once
	rungAt time.Duration         // 0 until the bell is rung in this call
}

// scheduler is what Yielders share, as they do the runtime's poller. Its times count
// from when the package was loaded.
var scheduler struct {
	restUntil, askedAt atomic.Int64
	wasSlow, busy      atomic.Bool

	mu       sync.Mutex
	yielders int
	bell     *bell
	samples  [2]metrics.Sample
}

var loaded = time.Now()

// NewYielder returns a Yielder for one goroutine, which must close it. All of them
// share one descriptor.
func NewYielder() *Yielder {
	s := &scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.yielders++; s.bell == nil {
		s.bell = newBell()
	}
	y := &Yielder{bell: s.bell}
	y.attend = y.attempt
	return y
}

// Yield has the network polled, and lets the goroutines that this wakes run first. It
// does nothing, and returns false, if an idle thread is there to poll.
func (y *Yielder) Yield() bool {
	if y.bell == nil || resting() || !allBusy() {
		return false
	}
	// Callers queue here, parked, so the network is polled between any two of them.
	y.rungAt = 0
	y.bell.wait(y.attend)
	runtime.Gosched()
	return true
}

// attempt rings the bell at its first call, and ends the wait at its second.
func (y *Yielder) attempt(fd uintptr) (done bool) {
	now := time.Since(loaded)
	if y.rungAt == 0 {
		y.rungAt = now
		return resting() || !ring(fd)
	}
	if slow := now-y.rungAt > slowPoll; scheduler.wasSlow.Swap(slow) && slow {
		scheduler.restUntil.Store(int64(now + rest))
	}
	return true
}

func resting() bool { return int64(time.Since(loaded)) < scheduler.restUntil.Load() }

// allBusy reports whether every thread that may run Go code is doing so. If one is not,
// parking would only move the caller to it, at the cost of a wake-up.
func allBusy() bool {
	s := &scheduler
	if now := int64(time.Since(loaded)); now-s.askedAt.Load() >= int64(busyLife) && s.mu.TryLock() {
		defer s.mu.Unlock()
		s.samples[0].Name, s.samples[1].Name = "/sched/goroutines/running:goroutines", "/sched/gomaxprocs:threads"
		metrics.Read(s.samples[:])
		s.busy.Store(s.samples[0].Value.Uint64() >= s.samples[1].Value.Uint64())
		s.askedAt.Store(now)
	}
	return s.busy.Load()
}

// Close releases the Yielder.
func (y *Yielder) Close() {
	s := &scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.yielders--; s.yielders == 0 && s.bell != nil {
		s.bell.close()
		s.bell = nil
	}
}
