package meter

import (
	"math/bits"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// An offsetHistogram summarises samples that may share a large unknown offset.
// A Histogram's error grows with the distance from zero, so this keeps a second
// one whose zero is the first sample, and reads each percentile from the nearer.
type offsetHistogram struct {
	base               time.Duration
	absolute, relative Histogram
}

func (h *offsetHistogram) add(d maybeDuration) {
	if !d.known {
		return
	}
	if h.absolute.count == 0 {
		h.base = d.value
	}
	h.absolute.Add(d.value)
	h.relative.Add(d.value - h.base)
}

func (h *offsetHistogram) summary() *stats.Distribution {
	d, relative := h.absolute.Summary(), h.relative.Summary()
	if d == nil {
		return nil
	}
	nearer := func(fromZero, fromBase time.Duration) time.Duration {
		if fromZero.Abs() < fromBase.Abs() {
			return fromZero
		}
		return h.base + fromBase
	}
	d.Mean, d.Deviation = h.base+relative.Mean, relative.Deviation
	d.P50 = nearer(d.P50, relative.P50)
	d.P90 = max(nearer(d.P90, relative.P90), d.P50)
	d.P99 = max(nearer(d.P99, relative.P99), d.P90)
	return d
}

const maxLatencyBins = 64

// latencyBins merges the buckets of a histogram that has no negative samples.
// Bins end where buckets do, so their counts are exact.
func latencyBins(h *Histogram) []stats.LatencyBin {
	shift := 0
	for bucketIndex(h.max)>>shift-bucketIndex(h.min)>>shift >= maxLatencyBins {
		shift++
	}
	var bins []stats.LatencyBin
	for value, count := range h.occupied {
		if len(bins) == 0 || value >= bins[len(bins)-1].To {
			bin := bucketIndex(value) >> shift
			bins = append(bins, stats.LatencyBin{From: bucketStart(bin << shift), To: bucketStart((bin + 1) << shift)})
		}
		bins[len(bins)-1].Count += count
	}
	return bins
}

// bucketIndex numbers the bucket that holds d, across all octaves.
func bucketIndex(d time.Duration) int {
	doublings := max(bits.Len64(uint64(d))-bucketBits-1, 0)
	return doublings*bucketsPerOctave + int(d>>doublings)
}

// bucketStart returns the least value in a bucket.
func bucketStart(index int) time.Duration {
	doublings := max(index/bucketsPerOctave-1, 0)
	return time.Duration(index-doublings*bucketsPerOctave) << doublings
}
