package meter

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

func TestHistogramIsWithinOnePercent(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		var h Histogram
		samples, sum := make([]time.Duration, 2+random.IntN(1000)), 0.0
		for i := range samples {
			samples[i] = time.Duration(math.Exp2(random.Float64() * float64(1+seed%40)))
			if random.Uint64N(2) < seed%3 {
				samples[i] = -samples[i]
			}
			h.Add(samples[i])
			sum += float64(samples[i])
		}
		slices.Sort(samples)
		n := len(samples)
		for p := 1; p <= 100; p++ {
			if got, want := h.percentile(float64(p)), samples[(p*n+99)/100-1]; (got - want).Abs() > want.Abs()/100 {
				t.Fatalf("seed %d: percentile %d is %d, want %d", seed, p, got, want)
			}
		}
		mean, squares := sum/float64(n), 0.0
		for _, s := range samples {
			squares += (float64(s) - mean) * (float64(s) - mean)
		}
		d := h.Summary()
		if d.Min != samples[0] || d.Max != samples[n-1] || math.Abs(float64(d.Mean)-mean) > 1 ||
			math.Abs(float64(d.Deviation)-math.Sqrt(squares/float64(n-1))) > 1 ||
			d.P50 != h.percentile(50) || d.P90 != h.percentile(90) || d.P99 != h.percentile(99) {
			t.Errorf("seed %d: %+v", seed, d)
		}
		total, last := int64(0), time.Duration(math.MinInt64)
		for value, count := range h.occupied {
			if value <= last {
				t.Fatalf("seed %d: bucket %d follows %d", seed, value, last)
			}
			total, last = total+count, value
		}
		if total != int64(n) || h.count != total {
			t.Errorf("seed %d: buckets hold %d of %d samples", seed, total, n)
		}
	}
}

func TestHistogramOfOneSample(t *testing.T) {
	if h := new(Histogram); h.Summary() != nil || h.percentile(50) != 0 {
		t.Error("an empty histogram has figures")
	}
	for _, d := range []time.Duration{0, -1, 12345678, math.MaxInt64, math.MinInt64} {
		var h Histogram
		h.Add(d)
		if got := *h.Summary(); got != (stats.Distribution{Min: d, Mean: d, P50: d, P90: d, P99: d, Max: d}) {
			t.Errorf("%d: %+v", d, got)
		}
	}
}

func TestHistogramOfExtremesDoesNotOverflow(t *testing.T) {
	var h Histogram
	h.Add(math.MinInt64)
	h.Add(math.MaxInt64)
	if d := h.Summary(); d.Mean != 0 || d.Deviation != math.MaxInt64 || d.P50 > math.MinInt64/100*99 {
		t.Errorf("%+v", d)
	}
}

func TestMergedHistogramsAreAsOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var whole, merged Histogram
	for part := range 5 {
		var h Histogram
		for range 100 * (part % 3) {
			d := time.Duration(random.IntN(1e6)*part - 1e5)
			h.Add(d)
			whole.Add(d)
		}
		merged.Merge(&h)
	}
	if got, want := merged.Summary(), whole.Summary(); *got != *want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
