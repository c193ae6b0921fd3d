package transcript

import (
	"bytes"
	"sync/atomic"
)

// A server keeps at most so many bytes of intervals: for one test, and for all of the
// process's tests together.
const (
	maxKept      = 1 << 20
	maxKeptInAll = 32 << 20
)

var keptInAll atomic.Int64

// A store keeps a test's first intervals, and counts the rest.
type store struct {
	unbounded bool

	items   [][]byte
	size    int64
	dropped int
}

func (s *store) add(item []byte) {
	if s.unbounded || s.dropped == 0 && s.reserve(int64(len(item))) {
		s.items = append(s.items, bytes.Clone(item)) // with no spare capacity to go uncounted
	} else {
		s.dropped++
	}
}

func (s *store) reserve(size int64) bool {
	if s.size+size > maxKept {
		return false
	}
	if keptInAll.Add(size) > maxKeptInAll {
		keptInAll.Add(-size)
		return false
	}
	s.size += size
	return true
}

func (s *store) release() {
	keptInAll.Add(-s.size)
	s.items, s.size = nil, 0
}
