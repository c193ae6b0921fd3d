package flow

import (
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

// fewArrivals is the number of arrivals below which the time between them says
// too little: the first holds more than this fraction of the bytes.
const fewArrivals = 50

// arrivals finds the time that the path took to carry a stream's measured bytes.
type arrivals struct {
	first, last       time.Duration
	firstBytes, bytes int64
	// firstSent and lastSent are on the sender's clock, and 0 if unknown.
	firstSent, lastSent time.Duration
	// lastWarmup is the last arrival of those that the first may have queued behind.
	lastWarmup time.Duration
}

// add notes that the count stood at bytes after the input at now, and reports
// whether that was the first.
func (a *arrivals) add(bytes int64, now time.Duration) (first bool) {
	if bytes == a.bytes {
		return false
	}
	if first = a.bytes == 0; first {
		a.first = now
	}
	if now <= a.first {
		a.firstBytes = bytes
	}
	a.bytes, a.last = bytes, max(a.last, now)
	return first
}

func (a *arrivals) departed(sent time.Duration) {
	if a.firstSent == 0 || sent < a.firstSent {
		a.firstSent = sent
	}
	a.lastSent = max(a.lastSent, sent)
}

// span returns bounds that the transfer cannot have beaten.
func (a *arrivals) span(headerBytes int64, idle measure.Transit, rtt time.Duration) (from, to time.Duration, fromFirstWrite bool) {
	if a.bytes == 0 {
		return 0, 0, false
	}
	// stretch extends a time that covered only part of the bytes to all of them.
	stretch := func(from time.Duration, covered int64) time.Duration {
		return a.last - time.Duration(float64(a.last-from)*float64(a.bytes)/float64(min(covered, a.bytes)))
	}
	if a.firstBytes <= a.bytes/fewArrivals {
		// The first arrival's bytes were on the path before it.
		from = stretch(a.first, a.bytes-a.firstBytes)
		// Bytes that something held up and let go together arrive faster than the
		// path carried them.
		due := max(a.firstSent+idle.Delay, a.lastWarmup)
		if a.firstSent != 0 && idle.Size != 0 && from-due > (a.last-from)/fewArrivals+rtt/2 {
			return due, a.last, true
		}
		return from, a.last, false
	}
	// On an empty path, the first write would have begun to arrive at from. The
	// idle delay includes the time that the control frame's own bytes took. Whatever its
	// timestamp says, nothing was due before the test began.
	from = min(max(a.firstSent+idle.Delay, 0), a.first)
	covered := a.bytes + headerBytes - int64(idle.Size)
	switch {
	case a.lastWarmup-from > rtt+lateStart/4 && a.lastWarmup < a.first: // they queued behind the warm-up
		from = a.lastWarmup
	case a.lastWarmup-from > rtt+lateStart/4 && a.firstBytes < a.bytes:
		from = stretch(a.first, a.bytes-a.firstBytes)
	case a.firstSent == 0 || idle.Size == 0:
		from = a.first - rtt
	case from == a.first || covered < a.bytes/2:
		from -= rtt
	default:
		from = stretch(from, covered)
	}
	return from, a.last, true
}
