package survey

import (
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// steadyRate leaves out slow start, which lasts for up to rampUp.
//
// A stream holds back what follows a loss, and then seems faster than the path. So this takes
// no peak, and of the rates from each moment after slow start, it trusts only the lowest.
func steadyRate(intervals []stats.Interval, rampUp, sendingEnd time.Duration) speedtest.Rate {
	if len(intervals) == 0 || intervals[0].Offered {
		return 0
	}
	var total int64
	for _, i := range intervals {
		total += i.Bytes
	}
	end := intervals[len(intervals)-1].End
	for mean := stats.RateOf(total, end); len(intervals) > 1 && intervals[0].End <= rampUp && intervals[0].Rate < mean/2; {
		intervals = intervals[1:]
	}
	var later []speedtest.Rate
	for n, i := range intervals {
		if i.Start >= rampUp && i.End < min(sendingEnd, end) {
			// A loss in the last interval may not be made up for in time, so that can be left out.
			later = append(later, rateWithoutTail(intervals[n:], sendingEnd-(i.End-i.Start)))
		}
	}
	const fewestStarts = 3 // fewer could all fall within the repair of one loss
	rate := rateWithoutTail(intervals, sendingEnd)
	if len(later) >= fewestStarts {
		rate = max(rate, slices.Min(later))
	}
	return rate
}

// rateWithoutTail leaves out whatever part of the time after the sending's end has a lower rate,
// as when the last stream waits to send a lost segment again.
func rateWithoutTail(intervals []stats.Interval, sendingEnd time.Duration) (best speedtest.Rate) {
	var bytes int64
	for n, i := range intervals {
		if bytes += i.Bytes; i.End >= sendingEnd || n == len(intervals)-1 {
			best = max(best, stats.RateOf(bytes, i.End-intervals[0].Start))
		}
	}
	return best
}
