package pacing

import (
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
)

// A Sleeper puts one goroutine to sleep until a given time, and lets others
// wake it early.
type Sleeper struct {
	alarm alarm
	woken atomic.Bool
}

// An alarm is a timer that one goroutine waits on and any may ring.
type alarm interface {
	set(d time.Duration)
	wait()
	ring()
	close()
}

// NewSleeper returns a Sleeper, which the caller must close.
//
// The runtime's timers are about half a millisecond late in an idle program. A
// precise Sleeper uses a kernel timer where there is one, and is some tens of
// microseconds late. It follows the real clock, so it must not be used inside
// [testing/synctest].
func NewSleeper(precise bool) *Sleeper {
	if precise {
		if a := newKernelAlarm(); a != nil {
			return &Sleeper{alarm: a}
		}
	}
	timer := time.NewTimer(time.Hour)
	return &Sleeper{alarm: runtimeAlarm{timer, make(chan struct{}, 1)}}
}

// Precise reports whether the Sleeper has a kernel timer.
func (s *Sleeper) Precise() bool {
	_, coarse := s.alarm.(runtimeAlarm)
	return !coarse
}

// Sleep waits until the given time and returns true, or until Wake is called
// and returns false. A Wake that came since the last Sleep counts.
func (s *Sleeper) Sleep(until time.Time) bool {
	for !s.woken.Swap(false) {
		d := -finetime.Since(until)
		if d <= 0 {
			return true
		}
		s.alarm.set(d)
		// Setting the alarm may have undone a concurrent Wake's ring.
		if !s.woken.Load() {
			s.alarm.wait()
		}
	}
	return false
}

// Wake ends the current Sleep, or else the next one. It never blocks, and may
// be called from any goroutine, even after Close.
func (s *Sleeper) Wake() {
	if !s.woken.Swap(true) {
		s.alarm.ring()
	}
}

// Close releases the timer. Sleep must not be running, or be called again.
func (s *Sleeper) Close() { s.alarm.close() }

type runtimeAlarm struct {
	timer *time.Timer
	rung  chan struct{}
}

func (a runtimeAlarm) set(d time.Duration) { a.timer.Reset(d) }
func (a runtimeAlarm) close()              { a.timer.Stop() }

func (a runtimeAlarm) wait() {
	select {
	case <-a.timer.C:
	case <-a.rung:
	}
}

func (a runtimeAlarm) ring() {
	select {
	case a.rung <- struct{}{}:
	default:
	}
}
