package meter

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestSequenceAgainstASet(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		base := []uint64{0, 1<<31 - 100, 1<<32 - 100}[seed%3]
		reach, step := 1+random.Uint64N(200), random.Uint64N(4)
		var s Sequence
		seen, next := map[uint64]bool{}, uint64(0)
		for i := range uint64(1000) {
			n := base + i*step + random.Uint64N(reach)
			want := InOrder
			if seen[n] {
				want = Duplicate
			} else if n < next {
				want = OutOfOrder
			}
			seen[n], next = true, max(next, n+1)
			if got := s.Add(n); got != want || s.Next() != next {
				t.Fatalf("seed %d, arrival %d of number %d: verdict %d and next %d, want %d and %d", seed, i, n, got, s.Next(), want, next)
			}
		}
	}
}

func TestSequenceForgetsOnlyOldGaps(t *testing.T) {
	for _, gaps := range []uint64{4096, MaxGaps - 1, MaxGaps, MaxGaps + 1, 10 * MaxGaps} {
		var s Sequence
		for i := range gaps {
			s.Add(2*i + 1)
		}
		if len(s.gaps) > MaxGaps || cap(s.gaps) > MaxGaps*5/4 {
			t.Errorf("%d gaps take room for %d", gaps, cap(s.gaps))
		}
		for n := 2 * gaps; n > 0; {
			n--
			want := []Arrival{OutOfOrder, Duplicate}[n%2]
			if got := s.Add(n); got != want && (got != Unplaced || gaps-n/2 <= 4096) {
				t.Fatalf("of %d gaps, number %d has verdict %d, want %d", gaps, n, got, want)
			}
		}
	}
}

func TestSequenceFitsAnInt64(t *testing.T) {
	var s Sequence
	s.Add(math.MaxInt64 - 1)
	for _, n := range []uint64{math.MaxInt64, 1 << 63, math.MaxUint64} {
		if got := s.Add(n); got != Unplaced || s.Next() != math.MaxInt64 {
			t.Errorf("number %d has verdict %d, and the next is %d", n, got, s.Next())
		}
	}
}

func TestAccountingAllocatesNothing(t *testing.T) {
	var s Sequence
	var j Jitter
	if n := testing.AllocsPerRun(1000, func() {
		next := s.Next()
		s.Add(next + 1)
		s.Add(next)
		s.Add(next + 2)
		j.Add(0, 1+j.arrived)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
