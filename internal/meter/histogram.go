package meter

import (
	"math"
	"math/bits"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// Each doubling is cut into 64 buckets, so that a bucket's middle is within
// 1/128 of every value in it.
const (
	bucketBits       = 6
	bucketsPerOctave = 1 << bucketBits
	octaves          = 64 - bucketBits
)

// A Histogram summarises any number of durations in bounded memory: 512 bytes
// for each doubling that holds a sample. The zero value is empty and ready.
//
// Samples may be negative. Percentiles are within 1% of the true value, so add
// samples relative to a nearby base if they share a large offset.
type Histogram struct {
	positive, negative buckets
	count              int64
	min, max           time.Duration
	mean, squares      float64 // Welford's running mean and sum of squared deviations
}

type buckets [octaves]*[bucketsPerOctave]int64

// Add records one sample.
func (h *Histogram) Add(d time.Duration) {
	if h.count == 0 {
		h.min, h.max = d, d
	}
	h.min, h.max = min(h.min, d), max(h.max, d)
	h.count++
	delta := float64(d) - h.mean
	h.mean += delta / float64(h.count)
	h.squares += delta * (float64(d) - h.mean)
	if d < 0 {
		h.negative.add(uint64(-max(d, -math.MaxInt64)))
	} else {
		h.positive.add(uint64(d))
	}
}

// Merge records the samples of another Histogram.
func (h *Histogram) Merge(other *Histogram) {
	if other.count == 0 {
		return
	}
	if h.count == 0 {
		h.min, h.max = other.min, other.max
	}
	h.min, h.max = min(h.min, other.min), max(h.max, other.max)
	delta, share := other.mean-h.mean, float64(other.count)/float64(h.count+other.count)
	h.squares += other.squares + delta*delta*float64(h.count)*share
	h.mean += delta * share
	h.count += other.count
	h.positive.merge(&other.positive)
	h.negative.merge(&other.negative)
}

func (b *buckets) merge(other *buckets) {
	for octave, counts := range other {
		if counts == nil {
			continue
		}
		if b[octave] == nil {
			b[octave] = new([bucketsPerOctave]int64)
		}
		for slot, count := range counts {
			b[octave][slot] += count
		}
	}
}

func (b *buckets) add(v uint64) {
	octave := max(bits.Len64(v)-bucketBits, 0)
	if b[octave] == nil {
		b[octave] = new([bucketsPerOctave]int64)
	}
	b[octave][v>>max(octave-1, 0)%bucketsPerOctave]++
}

// bucketMiddle returns the value that stands for a bucket.
func bucketMiddle(octave, slot int) time.Duration {
	if octave == 0 {
		return time.Duration(slot)
	}
	width := time.Duration(1) << (octave - 1)
	return time.Duration(bucketsPerOctave+slot)*width + width/2
}

// occupied yields the middle and the count of each bucket that holds samples,
// in ascending order. Range over the method value.
func (h *Histogram) occupied(yield func(time.Duration, int64) bool) {
	visit := func(value time.Duration, count int64) bool {
		return count == 0 || yield(min(max(value, h.min), h.max), count)
	}
	for octave := octaves - 1; octave >= 0; octave-- {
		for slot, counts := bucketsPerOctave-1, h.negative[octave]; counts != nil && slot >= 0; slot-- {
			if !visit(-bucketMiddle(octave, slot), counts[slot]) {
				return
			}
		}
	}
	for octave := range octaves {
		for slot, counts := 0, h.positive[octave]; counts != nil && slot < bucketsPerOctave; slot++ {
			if !visit(bucketMiddle(octave, slot), counts[slot]) {
				return
			}
		}
	}
}

// percentile returns the smallest value that p percent of the samples do not
// exceed. It returns 0 for an empty histogram.
func (h *Histogram) percentile(p float64) time.Duration {
	rank := int64(math.Ceil(p * float64(h.count) / 100))
	if rank >= h.count {
		return h.max
	}
	for value, count := range h.occupied {
		if rank -= count; rank <= 0 {
			return value
		}
	}
	return h.max
}

// Summary returns the distribution of the samples, or nil if there are none.
func (h *Histogram) Summary() *stats.Distribution {
	if h.count == 0 {
		return nil
	}
	d := &stats.Distribution{
		Min: h.min, Mean: min(max(saturate(math.Round(h.mean)), h.min), h.max), Max: h.max,
		P50: h.percentile(50), P90: h.percentile(90), P99: h.percentile(99),
	}
	if h.count > 1 {
		d.Deviation = saturate(math.Sqrt(h.squares / float64(h.count-1)))
	}
	return d
}

// saturate converts nanoseconds that may be more than a Duration holds.
func saturate(nanos float64) time.Duration {
	if nanos >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(nanos)
}
