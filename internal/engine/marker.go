package engine

import (
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
)

// maxMarks bounds the marks that wait for a peer. Past it, intervals merge.
const maxMarks = 256

// A marker records a stream's running totals at the end of each interval, and
// holds them until they are taken. Times are on the group's clock.
type marker struct {
	interval time.Duration
	origin   *origin
	index    int64        // of the newest mark
	marks    []meter.Mark // not yet dropped
	released int          // how many of those may be passed on
}

// boundary returns the end of the index'th interval.
func (m *marker) boundary(index int64) time.Duration {
	return m.origin.get() + time.Duration(index)*m.interval
}

// passed reports whether an interval has ended since the last record.
func (m *marker) passed(now time.Duration) bool {
	return now >= m.boundary(m.index+1) && m.origin.get() != 0
}

// record gives totals to every interval that has ended by now.
func (m *marker) record(now time.Duration, totals meter.Mark) {
	newest := int64((now - m.origin.get()) / m.interval)
	for m.index < newest {
		m.index++
		if len(m.marks) == maxMarks {
			m.index, m.marks, m.released = newest, m.marks[:maxMarks-1], min(m.released, maxMarks-1)
		}
		totals.Index = m.index
		m.marks = append(m.marks, totals)
	}
}

// release lets go of the marks that have been held long enough, and returns when
// there will be another, or 0 if that is unknown.
func (m *marker) release(now time.Duration) (next time.Duration) {
	if m.origin.get() == 0 {
		return 0
	}
	delay := meter.MarkDelay(m.interval)
	for ; m.released < len(m.marks); m.released++ {
		if due := m.boundary(m.marks[m.released].Index) + delay; due > now {
			return due
		}
	}
	return m.boundary(m.index+1) + delay
}

// close releases the rest, as the stream has ended.
func (m *marker) close() {
	for ; m.released < len(m.marks); m.released++ {
		m.marks[m.released].Closing = true
	}
}

// drop forgets the released marks up to and including index.
func (m *marker) drop(index int64) {
	n := 0
	for n < m.released && m.marks[n].Index <= index {
		n++
	}
	m.marks, m.released = slices.Delete(m.marks, 0, n), m.released-n
}

// take returns the released marks, and forgets them.
func (m *marker) take() []meter.Mark {
	if m.released == 0 {
		return nil
	}
	taken := slices.Clone(m.marks[:m.released])
	m.drop(m.index)
	return taken
}
