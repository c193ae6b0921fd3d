// Package versus has what every comparison of two paths shares: the settings that
// suit both, the order of their runs, and the arithmetic.
//
// A comparison is made of rounds, each with one run on either path. A coin toss decides
// which goes first. If the paths are alike, each round's difference is then as likely to
// be positive as negative, whatever the noise, its drift, or the cost of going second.
// Wilcoxon's signed-rank test needs no more than that, so its confidence is exact.
//
// golang.org/x/perf/benchmath does not fit: it treats two samples as unpaired and
// independent, and gives no interval for the change between them.
package versus

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Confidence is the chance that all the intervals of one comparison hold their true changes.
const Confidence = 0.95

// Coin returns a function that tosses a fair coin. The same seed gives the same tosses.
func Coin(seed uint64) func() bool {
	source := rand.New(rand.NewPCG(seed, 0))
	return func() bool { return source.IntN(2) == 1 }
}

// A Pair is one figure from both runs of a round.
type Pair struct{ Before, After float64 }

// A Change is an estimate and its confidence interval. The bounds are infinite if
// there were too few pairs.
type Change struct{ Estimate, Low, High float64 }

// Bounded reports whether there were enough pairs for an interval.
func (c Change) Bounded() bool { return !math.IsInf(c.High, 1) }

// Difference estimates After − Before from one or more pairs. figures is how many the
// comparison tests at once: they share the risk of a wrong interval equally (Bonferroni).
func Difference(pairs []Pair, figures int) Change {
	return shift(pairs, figures, func(p Pair) float64 { return p.After - p.Before })
}

// Relative is [Difference] for After ÷ Before − 1, of figures that are above zero.
func Relative(pairs []Pair, figures int) Change {
	c := shift(pairs, figures, func(p Pair) float64 { return math.Log(p.After) - math.Log(p.Before) })
	return Change{math.Expm1(c.Estimate), math.Expm1(c.Low), math.Expm1(c.High)}
}

// shift returns the Hodges–Lehmann estimate, which is the median of the averages of every
// two differences, and the range of shifts that the signed-rank test does not reject.
func shift(pairs []Pair, figures int, difference func(Pair) float64) Change {
	var averages []float64
	for i, p := range pairs {
		for _, q := range pairs[:i+1] {
			averages = append(averages, (difference(p)+difference(q))/2)
		}
	}
	slices.Sort(averages)
	c := Change{Median(averages), math.Inf(-1), math.Inf(1)}
	if rank := criticalRank(len(pairs), (1-Confidence)/float64(figures)); rank >= 0 {
		c.Low, c.High = averages[rank], averages[len(averages)-1-rank]
	}
	return c
}

// criticalRank returns the largest signed-rank sum of n pairs that is significant in a
// two-sided test at the given risk, or -1 if none is.
func criticalRank(n int, risk float64) int {
	// chance[sum] is that of the sum, when each rank counts with a chance of one half.
	chance := make([]float64, n*(n+1)/4+1)
	chance[0] = 1
	for rank := 1; rank <= n; rank++ {
		for sum := len(chance) - 1; sum >= 0; sum-- {
			if chance[sum] /= 2; sum >= rank {
				chance[sum] += chance[sum-rank] / 2
			}
		}
	}
	sum := 0
	for tail := chance[0]; 2*tail <= risk; tail += chance[sum] {
		sum++
	}
	return sum - 1
}

// Median returns that of one or more values.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
