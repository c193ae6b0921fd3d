package versus

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"testing"
)

func TestCriticalRankAgreesWithCountingEverySign(t *testing.T) {
	for n := 1; n <= 14; n++ {
		counts := make([]float64, n*(n+1)/2+1)
		for signs := range uint(1) << n {
			sum := 0
			for ; signs != 0; signs &= signs - 1 {
				sum += bits.TrailingZeros(signs) + 1
			}
			counts[sum]++
		}
		for _, risk := range []float64{0.05, 0.01, 0.05 / 9} {
			want := -1
			for tail := counts[0]; 2*tail/math.Exp2(float64(n)) <= risk; tail += counts[want+1] {
				want++
			}
			if got := criticalRank(n, risk); got != want {
				t.Errorf("%d pairs at a risk of %g: %d, want %d", n, risk, got, want)
			}
		}
	}
}

func TestAWorkedExample(t *testing.T) {
	// The 28 averages begin 1, 1.5, 2, have 12 and 16 in the middle, and end 40, 48, 64.
	// The critical rank is 2.
	var pairs []Pair
	for _, d := range []float64{1, 2, 4, 8, 16, 32, 64} {
		pairs = append(pairs, Pair{100, 100 + d})
	}
	if got := Difference(pairs, 1); got != (Change{14, 2, 40}) {
		t.Errorf("one figure: %+v", got)
	}
	if got := Difference(pairs, 3); got != (Change{14, 1, 64}) {
		t.Errorf("one of three figures: %+v", got)
	}
	if got := Difference(pairs, 4); got.Bounded() {
		t.Errorf("seven pairs cannot bound one of four figures: %+v", got)
	}
	if got := Relative([]Pair{{200, 150}}, 1); math.Abs(got.Estimate+0.25) > 1e-12 || got.Bounded() {
		t.Errorf("one pair: %+v", got)
	}
}

// Each noise is added to the logarithm of a figure, in the nth run of a comparison.
func TestIntervalsHoldTheTrueChangeAsOftenAsStated(t *testing.T) {
	const comparisons, rounds, figures, truth = 2000, 12, 4, -0.1
	for name, noise := range map[string]func(r *rand.Rand, n int, last float64) float64{
		"normal":        func(r *rand.Rand, _ int, _ float64) float64 { return 0.03 * r.NormFloat64() },
		"stalls":        func(r *rand.Rand, _ int, _ float64) float64 { return -0.01 / (r.Float64() + 0.001) },
		"a random walk": func(r *rand.Rand, _ int, last float64) float64 { return last + 0.03*r.NormFloat64() },
		"a steady fall": func(r *rand.Rand, n int, _ float64) float64 { return -0.05*float64(n) + 0.001*r.NormFloat64() },
		"going second":  func(r *rand.Rand, n int, _ float64) float64 { return -0.2*float64(n%2) + 0.001*r.NormFloat64() },
		"every fourth":  func(r *rand.Rand, n int, _ float64) float64 { return -0.2*float64(n%4/2*(n%2)) + 0.001*r.NormFloat64() },
	} {
		r, missed := rand.New(rand.NewPCG(1, 2)), 0
		for seed := range uint64(comparisons) {
			var pairs [figures][]Pair
			var last [figures]float64
			toss := Coin(seed)
			for round := range rounds {
				afterFirst := toss()
				for f := range figures {
					before := noise(r, 2*round, last[f])
					after := noise(r, 2*round+1, before)
					if last[f] = after; afterFirst {
						before, after = after, before
					}
					pairs[f] = append(pairs[f], Pair{math.Exp(before), math.Exp(after) * (1 + truth)})
				}
			}
			for _, p := range pairs {
				if c := Relative(p, figures); truth < c.Low || truth > c.High {
					missed++
					break
				}
			}
		}
		// The exact risk is at most 4.9%, and three standard deviations of the count are 1.5%.
		t.Logf("%s: %d of %d missed", name, missed, comparisons)
		if share := float64(missed) / comparisons; share > 1-Confidence+0.015 || share < 0.005 {
			t.Errorf("with %s, %.1f%% of the comparisons missed", name, 100*share)
		}
	}
}
