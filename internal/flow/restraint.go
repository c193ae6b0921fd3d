package flow

import (
	"cmp"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/line"
)

// This file has the cases in which a sender offers less than its line would take.

const (
	// A timed test on a stream keeps one write, and what its own socket holds unsent,
	// each to one part in aheadShare of what it writes in a second. All of
	// that has to cross the path after the time is up.
	aheadShare = 8
	// minWrite keeps headers to about 1% of the bytes. It takes 1.2 s at 28 kbit/s.
	minWrite = 4 << 10
	// firstBurst is what even the slowest line takes at once: TCP's first window, and two writes.
	firstBurst = 24 << 10

	// trickleRate is the bits per second that a whole test sends to a silent peer. It
	// times the end of an outage to a tenth of a second, with default datagrams.
	trickleRate = 100_000
	minRetry    = 100 * time.Microsecond
)

// A gauge follows the rate at which a line takes bytes.
type gauge struct {
	// recent bytes were written in span seconds, which grows to about one.
	recent, span float64
	at           time.Duration
	// last is the size of the last write, and keptUp is set if the path has taken all of it.
	last   int64
	keptUp bool
}

// await limits what the line's socket holds unsent, and reports whether that took time.
func (g *gauge) await(l *line.Line) (waited bool) {
	waited, empty := l.LimitBacklog(max(g.ahead(), minWrite/2))
	// With many streams, the cost of short writes could hold the rate down, and so keep them short.
	g.keptUp = empty && g.recent > firstBurst
	return waited
}

func (g *gauge) add(bytes int64, now time.Duration) {
	passed := (now - cmp.Or(g.at, now)).Seconds()
	g.last, g.keptUp = bytes, false
	g.recent, g.span, g.at = g.recent/(1+passed)+float64(bytes), (g.span+passed)/(1+passed), now
}

// ahead returns how many bytes the sender may be ahead of the path.
func (g *gauge) ahead() int {
	perSecond := max(g.recent, (g.recent-firstBurst)/max(g.span, 1.0/aheadShare))
	if g.keptUp {
		perSecond = max(perSecond, 4*float64(g.last)*aheadShare)
	}
	return int(min(perSecond/aheadShare, math.MaxInt32/2))
}

// SetTrickle slows the Sender to a trickle, or lets it go on.
func (s *Sender) SetTrickle(on bool) { s.trickles.Store(on) }

// heldUntil returns when the next frame may go, or 0 if the Sender is not held back. It is
// if the peer is silent. So is an unpaced one whose writes are being lost, since nothing else
// would then slow it: for as long again as that has lasted, up to a trickle's gap.
func (s *Sender) heldUntil() time.Duration {
	silent := s.trickles.Load() && (s.pacer == nil || s.spec.Rate > trickleRate/uint64(s.spec.Streams))
	if !s.line.LostLast() || s.pacer != nil {
		if s.losingSince = 0; !silent {
			return 0
		}
	}
	// The streams take turns.
	turn := time.Duration(s.spec.PayloadSize) * 8 * time.Second / trickleRate
	round, offset := turn*time.Duration(s.spec.Streams), turn*time.Duration(s.spec.Stream)
	due := (s.wroteAt + round - offset).Truncate(round) + offset
	if s.losingSince = cmp.Or(s.losingSince, s.wroteAt); !silent {
		return min(due, 2*s.wroteAt-s.losingSince+minRetry)
	}
	return due
}

// noteHeld counts the time for which a trickle has held frames back.
func (s *Sender) noteHeld(now time.Duration) {
	if held := now - s.heldSince; !s.frame.Warmup {
		s.mu.Lock()
		s.sent.Paused += held
		s.mu.Unlock()
	}
	s.heldSince = 0
}
