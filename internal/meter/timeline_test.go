package meter

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

func TestIntervalsAddUpToTheTotals(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		streams := 1 + random.IntN(4)
		timeline := NewTimeline(streams, time.Second)
		// totals[s][i] is what stream s had after i seconds, and the last is final.
		totals, at := make([][]Mark, streams), make([]int, streams)
		var elapsed time.Duration
		var open []int
		for s := range totals {
			totals[s], open = []Mark{{}}, append(open, s)
			for i := range 1 + random.Int64N(10) {
				packets := totals[s][i].Packets + random.Int64N(3)
				totals[s] = append(totals[s], Mark{Index: i + 1, Bytes: packets << 31, Packets: packets})
			}
			elapsed = max(elapsed, time.Duration(len(totals[s])-2)*time.Second+time.Duration(1+random.Int64N(3e8)))
		}
		var intervals []stats.Interval
		for len(open) > 0 {
			i := random.IntN(len(open))
			s := open[i]
			switch at[s]++; {
			case at[s] == len(totals[s])-1:
				timeline.Finish(s, totals[s][at[s]])
				open = slices.Delete(open, i, i+1)
			case at[s] == len(totals[s])-2 || random.Uint64N(4) >= seed%3: // any but the last may be skipped
				mark := totals[s][at[s]]
				mark.Closing = at[s] == len(totals[s])-2 && random.IntN(2) == 0
				timeline.Add(s, mark)
			}
			for interval, ok := timeline.Next(); ok; interval, ok = timeline.Next() {
				intervals = append(intervals, interval)
			}
		}
		intervals = append(intervals, timeline.Close(elapsed)...)

		var end time.Duration
		sums := make([]int64, streams)
		for i, interval := range intervals {
			var bytes int64
			for s, n := range interval.StreamBytes {
				sums[s], bytes = sums[s]+n, bytes+n
				index := len(totals[s]) - 1
				if i < len(intervals)-1 {
					index = min(index, int(interval.End/time.Second))
				}
				if sums[s] != totals[s][index].Bytes {
					t.Fatalf("seed %d: stream %d has %d bytes by %v, want %d", seed, s, sums[s], interval.End, totals[s][index].Bytes)
				}
			}
			if interval.Start != end || interval.End <= end || interval.Bytes != bytes || interval.Packets<<31 != bytes ||
				interval.Rate != stats.RateOf(bytes, interval.End-end) || (interval.Lost == nil) != (bytes == 0) {
				t.Fatalf("seed %d: %+v follows %v", seed, interval, end)
			}
			end = interval.End
		}
		for s := range totals {
			if want := totals[s][len(totals[s])-1].Bytes; sums[s] != want || end > elapsed {
				t.Fatalf("seed %d: stream %d has %d bytes by %v, want %d by %v", seed, s, sums[s], end, want, elapsed)
			}
		}
	}
}

func TestOnlyASliverJoinsTheIntervalBeforeIt(t *testing.T) {
	for tail, want := range map[time.Duration][]int64{100 * time.Millisecond: {11}, 101 * time.Millisecond: {10, 1}} {
		timeline := NewTimeline(1, time.Second)
		timeline.Add(0, Mark{Index: 1, Bytes: 10, Closing: true})
		timeline.Finish(0, Mark{Bytes: 11})
		if _, ok := timeline.Next(); ok {
			t.Fatal("a closing mark made an interval before the end was known")
		}
		var got []int64
		for _, interval := range timeline.Close(time.Second + tail) {
			got = append(got, interval.Bytes)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with a tail of %v: %v, want %v", tail, got, want)
		}
	}
}

func TestSilenceHasNoLossOrJitter(t *testing.T) {
	low, high := new(time.Millisecond), new(time.Second)
	timeline := NewTimeline(2, time.Second)
	timeline.Add(0, Mark{Index: 1, Bytes: 1, Lost: 1, Jitter: low}, Mark{Index: 2, Bytes: 1, Lost: 1, Jitter: low}, Mark{Index: 3, Bytes: 2, Lost: 8, Jitter: low})
	if _, ok := timeline.Next(); ok {
		t.Fatal("an interval came before every stream had reached it")
	}
	for i := range int64(3) {
		timeline.Add(1, Mark{Index: i + 1, Bytes: 1, Lost: 2, Jitter: high})
	}
	both, _ := timeline.Next()
	neither, _ := timeline.Next()
	first, _ := timeline.Next()
	if *both.Lost != 3 || both.Jitter != high || neither.Lost != nil || neither.Jitter != nil || *first.Lost != 7 || first.Jitter != low {
		t.Errorf("%+v\n%+v\n%+v", both, neither, first)
	}
}
