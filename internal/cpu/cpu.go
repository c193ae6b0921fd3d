// Package cpu measures the processor time that this process uses.
package cpu

import (
	"math"
	"time"
)

// minSpan is the shortest measurement that outlasts the kernel's accounting ticks.
const minSpan = 100 * time.Millisecond

// A Meter measures from the moment that [Start] made it.
type Meter struct {
	started time.Time
	used    time.Duration
}

// Start begins a measurement.
func Start() Meter {
	used, _ := processTime()
	return Meter{time.Now(), used}
}

// Used returns the processor time since the start, and whether that is known.
func (m Meter) Used() (time.Duration, bool) {
	used, ok := processTime()
	return used - m.used, ok && !m.started.IsZero()
}

// Cores returns how many cores were busy on average, or nil if that is unknown.
func (m Meter) Cores() *float64 {
	used, ok := m.Used()
	elapsed := time.Since(m.started)
	if !ok || elapsed < minSpan {
		return nil
	}
	return new(math.Round(1000*float64(used)/float64(elapsed)) / 1000)
}
