package iperf

import (
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/measure"
)

// records returns one for each stream of the request, with both its directions.
func (t *test) records(err error) []measure.Line {
	records := make([]measure.Line, max(t.spec.Streams, 1))
	for i := range records {
		records[i] = measure.Line{Role: t.role, Stream: i}
	}
	// A test that was cut short at once may have counted only a burst. One that ended in its
	// warm-up measured nothing, whatever a stock peer says.
	glimpse := err != nil && t.stopped-t.measuredFrom() < longTail
	whole := measure.Completion{SentAll: t.exchanged && !glimpse, Final: t.exchanged}
	for _, s := range t.streams {
		if !s.stopped || t.omitting {
			continue
		}
		r := &records[s.index]
		own := s.record.Local
		if s.sends {
			own.Receiving, r.Peer.Receiving = r.Local.Receiving, s.peer.Receiving
		} else {
			own.Sending, own.Path, r.Peer.Sending, r.Peer.Path = r.Local.Sending, r.Local.Path, s.peer.Sending, s.peer.Path
		}
		r.Spec, r.Local, r.Dial = &t.spec, own, s.dial()
		r.Local.Completion, r.Peer.Completion = whole, whole
		r.Local.CPU, r.Peer.CPU = t.thousandths(t.outcome.CPU), t.thousandths(t.outcome.PeerCPU)
	}
	records[0].Err, records[0].Local.CPULimit = err, int64(math.Round(1000*cpu.Limit()))
	return records
}

func (s *stream) dial() *time.Duration {
	if s.conn.DialTime == 0 {
		return nil
	}
	return new(s.conn.DialTime)
}

// thousandths are those of a core. A short test is below the kernel's accounting.
func (t *test) thousandths(used *CPU) *int64 {
	if used == nil || t.stopped-t.began < cpu.MinSpan {
		return nil
	}
	return new(int64(math.Round(10 * (used.User + used.System))))
}
