package measure

import (
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
)

// MaxMarks bounds the marks that wait anywhere. Past it, intervals merge.
const MaxMarks = 256

// Never is a reading that no [Clock] reaches, and that has room for arithmetic.
const Never = time.Duration(math.MaxInt64 / 4)

// A Mark is one stream's running totals at the end of an interval.
type Mark = meter.Mark

// A Marker records a flow's running totals at the end of each interval, and holds
// them until they are taken. Times are readings of the test's [Clock]. The flow's
// lock guards it.
type Marker struct {
	interval time.Duration
	origin   *Origin
	index    int64 // of the newest mark
	marks    []Mark
	released int // how many of those may be taken

	// Advance has seen no traffic after lastTraffic since quietSince.
	quietSince, lastTraffic time.Duration
}

// NewMarker returns a Marker whose intervals count from origin.
func NewMarker(interval time.Duration, origin *Origin) *Marker {
	return &Marker{interval: interval, origin: origin}
}

// boundary returns the end of the index'th interval.
func (m *Marker) boundary(index int64) time.Duration {
	return m.origin.Get() + time.Duration(index)*m.interval
}

// Due reports whether an interval has ended since the last Record.
func (m *Marker) Due(now time.Duration) bool {
	return now >= m.boundary(m.index+1) && m.origin.Get() != 0
}

// Record gives totals to every interval that has ended by now. A flow calls it before
// it counts the traffic of that time.
func (m *Marker) Record(now time.Duration, totals Mark) {
	newest := int64((now - m.origin.Get()) / m.interval)
	for m.index < newest {
		m.index++
		if len(m.marks) == MaxMarks {
			m.index, m.marks, m.released = newest, m.marks[:MaxMarks-1], min(m.released, MaxMarks-1)
		}
		totals.Index = m.index
		m.marks = append(m.marks, totals)
	}
}

// Advance ends the intervals that no traffic has ended, releases the marks that have
// been held long enough, and returns when to call it again.
//
// Data may have arrived in time and not yet been read, above all after the process
// was stopped. So silence counts only once it has been seen to last.
func (m *Marker) Advance(now, lastTraffic time.Duration, totals Mark) (next time.Duration) {
	if m.origin.Get() == 0 {
		return Never
	}
	delay := meter.MarkDelay(m.interval)
	silent := lastTraffic == m.lastTraffic && m.Due(m.quietSince)
	if silent && now >= m.quietSince+delay {
		m.Record(m.quietSince, totals)
		silent = false
	}
	if !silent {
		m.quietSince, m.lastTraffic = now, lastTraffic
	}
	if next = m.boundary(m.index + 1); m.Due(now) {
		next = m.quietSince + delay
	}
	for ; m.released < len(m.marks); m.released++ {
		if due := m.boundary(m.marks[m.released].Index) + delay; due > now {
			return min(next, due)
		}
	}
	return next
}

// Close releases the rest, as the flow has ended.
func (m *Marker) Close() {
	for ; m.released < len(m.marks); m.released++ {
		m.marks[m.released].Closing = true
	}
}

// Take returns the released marks, and forgets them.
func (m *Marker) Take() []Mark {
	if m.released == 0 {
		return nil
	}
	taken := slices.Clone(m.marks[:m.released])
	m.marks, m.released = slices.Delete(m.marks, 0, m.released), 0
	return taken
}

// Mark returns the totals as a mark.
func (s *Sending) Mark() Mark { return Mark{Bytes: s.Bytes, Packets: s.Packets} }

// Mark returns the totals as a mark.
func (r *Receiving) Mark() Mark {
	return Mark{Bytes: r.Bytes, Packets: r.Packets, Lost: r.Lost, Jitter: r.Jitter}
}
