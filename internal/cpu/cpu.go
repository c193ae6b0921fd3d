// Package cpu measures the processor time that this process uses.
package cpu

import (
	"math"
	"time"
)

// MinSpan is the shortest measurement that outlasts the kernel's accounting ticks.
const MinSpan = 100 * time.Millisecond

// A Meter measures from the moment that [Start] made it.
type Meter struct {
	started      time.Time
	user, system time.Duration
}

// Start begins a measurement.
func Start() Meter {
	user, system, _ := processTime()
	return Meter{time.Now(), user, system}
}

// Used returns the processor time since the start, and whether that is known.
func (m Meter) Used() (time.Duration, bool) {
	user, system, ok := m.Split()
	return user + system, ok
}

// Split is Used, for the process's own code and for the kernel's.
func (m Meter) Split() (user, system time.Duration, known bool) {
	user, system, known = processTime()
	return user - m.user, system - m.system, known && !m.started.IsZero()
}

// Cores returns how many cores were busy on average, or nil if that is unknown.
func (m Meter) Cores() *float64 {
	used, ok := m.Used()
	elapsed := time.Since(m.started)
	if !ok || elapsed < MinSpan {
		return nil
	}
	return new(math.Round(1000*float64(used)/float64(elapsed)) / 1000)
}
