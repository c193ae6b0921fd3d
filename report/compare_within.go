package report

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/versus"
)

const oneRunEach = "These are single runs, so a change may come from the conditions at the time and not from " +
	`the path. To find out, use "speedtest run --versus", which alternates between two paths.`

// maxParts keeps the parts of a long run long, since neighbouring intervals move together.
const maxParts = 10

// A stretch is the bytes or exchanges of one interval.
type stretch struct {
	amount int64
	length time.Duration
}

// variationWithin says of each rate whether its change stands out from the variation within
// the two runs. It cuts both into the same number of parts, and pairs them in order. The parts
// of a run share its luck, so their range can show a change to be noise, but never to be real.
func variationWithin(a, b *speedtest.Result) (sentences []string) {
	labels := []string{"upload rate", "download rate", "rate of exchanges"}
	inA, inB := stretches(a), stretches(b)
	pairs := map[string][]versus.Pair{}
	for i, label := range labels {
		if parts := pairParts(inA[i], inB[i]); parts != nil {
			pairs[label] = parts
		}
	}
	for _, label := range labels {
		if pairs[label] == nil {
			continue
		}
		c := versus.Relative(pairs[label], len(pairs))
		if !c.Bounded() {
			continue
		}
		verdict := "The two runs differ by more than they vary."
		if c.Low <= 0 && c.High >= 0 {
			verdict = "The two runs cannot be told apart."
		}
		sentences = append(sentences, fmt.Sprintf("Compared part by part, the change in the %s is between %s and %s. %s",
			label, formatRelative(c.Low), formatRelative(c.High), verdict))
	}
	return sentences
}

// stretches returns those of the upload, the download and the exchanges of a test that succeeded.
func stretches(res *speedtest.Result) (all [3][]stretch) {
	if !res.Success {
		return all
	}
	for i, flow := range []speedtest.Flow{orZero(res.Upload), orZero(res.Download)} {
		for _, interval := range flow.Intervals {
			if !interval.Offered {
				all[i] = append(all[i], stretch{interval.Bytes, interval.End - interval.Start})
			}
		}
	}
	for _, interval := range orZero(res.Exchanges).Intervals {
		all[2] = append(all[2], stretch{interval.Count, interval.End - interval.Start})
	}
	return all
}

// pairParts returns nil if any part has no rate, as in an outage, which no ratio describes.
func pairParts(a, b []stretch) (pairs []versus.Pair) {
	parts := min(len(a), len(b), maxParts)
	for i := range parts {
		rate := func(all []stretch) float64 {
			var amount, seconds float64
			for _, s := range all[i*len(all)/parts : (i+1)*len(all)/parts] {
				amount, seconds = amount+float64(s.amount), seconds+s.length.Seconds()
			}
			if seconds <= 0 {
				return 0
			}
			return amount / seconds
		}
		pair := versus.Pair{Before: rate(a), After: rate(b)}
		if pair.Before <= 0 || pair.After <= 0 {
			return nil
		}
		pairs = append(pairs, pair)
	}
	return pairs
}
