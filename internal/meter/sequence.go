package meter

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// An Arrival is a [Sequence]'s verdict on one number.
type Arrival uint8

// The verdicts.
const (
	// InOrder is a number above all earlier ones.
	InOrder Arrival = iota
	// OutOfOrder is the first arrival of a number that had been missing.
	OutOfOrder
	// Duplicate is a number that has arrived before.
	Duplicate
	// Unplaced is a number so far behind that it may be either of the last two.
	Unplaced
)

// A Sequence keeps up to MaxGaps runs of missing numbers, in about GapSize bytes each.
const (
	MaxGaps = 8192
	GapSize = 20
)

// A Sequence tells first arrivals from repeats among numbers that count from 0.
// It remembers the runs of missing numbers, so it is exact however late one
// comes, until half as many newer runs are missing as it keeps. The zero value is ready.
type Sequence struct {
	// MaxGaps, if set, replaces the constant.
	MaxGaps int

	next    uint64
	gaps    []gap  // ascending
	horizon uint64 // gaps below it are forgotten
}

// A gap is the missing numbers in [from, to).
type gap struct{ from, to uint64 }

// Next returns one more than the highest number so far. It fits an int64.
func (s *Sequence) Next() uint64 { return s.next }

// Add records the arrival of n.
func (s *Sequence) Add(n uint64) Arrival {
	if n == s.next && n < math.MaxInt64 {
		s.next++
		return InOrder
	}
	return s.addUnexpected(n)
}

// AddRun records the arrival, in order, of the count numbers from Next on.
func (s *Sequence) AddRun(count int) { s.next += uint64(count) }

func (s *Sequence) addUnexpected(n uint64) Arrival {
	if n < s.horizon || n >= math.MaxInt64 {
		return Unplaced
	}
	if n > s.next {
		s.insert(len(s.gaps), gap{s.next, n})
		s.next = n + 1
		return InOrder
	}
	i := sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].to > n })
	if i == len(s.gaps) || n < s.gaps[i].from {
		return Duplicate
	}
	switch g := s.gaps[i]; {
	case g.to-g.from == 1:
		s.gaps = slices.Delete(s.gaps, i, i+1)
	case n == g.from:
		s.gaps[i].from++
	case n == g.to-1:
		s.gaps[i].to--
	default:
		s.gaps[i].to = n
		s.insert(i+1, gap{n + 1, g.to})
	}
	return OutOfOrder
}

func (s *Sequence) insert(i int, g gap) {
	most := cmp.Or(s.MaxGaps, MaxGaps)
	if s.gaps = slices.Insert(s.gaps, i, g); len(s.gaps) == most {
		s.horizon = s.gaps[most/2-1].to
		s.gaps = slices.Delete(s.gaps, 0, most/2)
	}
}
