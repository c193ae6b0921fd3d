package iperf

import (
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

// checkSilence returns an error once no stream has received data for the test's receive
// timeout, and otherwise when to ask again.
func (t *test) checkSilence(now time.Duration) (next time.Duration, err error) {
	if t.receiveTimeout == 0 || t.spec.Directions == t.role.Outbound() {
		return measure.Never, nil
	}
	last := t.began
	for _, s := range t.streams {
		if _, traffic := s.Account(); !s.sends {
			last = max(last, t.env.Line.Group.Clock.At(traffic.DataAt))
		}
	}
	if next = last + t.receiveTimeout; now >= next {
		// The words are iperf3's, which scripts look for.
		return 0, numberedError{measure.TimedOut.Errorf("idle timeout for receiving data: none came for %v", t.receiveTimeout), errSilence}
	}
	return next, nil
}
