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

const (
	// maxStall is iperf3's own default.
	maxStall   = 120 * time.Second
	stallCheck = 5 * time.Second
)

// checkStall returns an error once no stream has moved for long, either way. One alone may
// well have nothing left to do.
func (t *test) checkStall(now time.Duration) error {
	if now < t.movedAt+stallCheck {
		return nil
	}
	var moved int64
	for _, s := range t.streams {
		report, traffic := s.Account()
		if moved += traffic.Written - int64(s.conn.Queued()); !s.sends {
			moved += report.Receiving.Heard
		}
	}
	if moved != t.moved {
		t.moved, t.movedAt = moved, now
	}
	if limit := max(maxStall, t.receiveTimeout) + t.gap(); now >= max(t.movedAt, t.began)+limit {
		return numberedError{measure.TimedOut.Errorf("timed out: no data moved for %v", limit), errSilence}
	}
	return nil
}
