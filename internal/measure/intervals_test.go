package measure

import (
	"fmt"
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

func TestAnIntervalWaitsForThePeersSampleUntilTheNextIsComplete(t *testing.T) {
	// A digit is the mark at the end of that second. "s" is the next second's sample, with ten
	// retransmits for each second. What is delivered follows the event, and "." is nothing.
	for events, want := range map[string]string{
		"1s2s3s": ".[10].[20].[30]",
		"s1s2":   ".[10].[20]",
		"1s23s":  ".[10].[0].",
		"123":    ".[-][-][-]",
	} {
		intervals := NewIntervals(1, time.Second, nil, false)
		track, got := intervals.Track(0), ""
		track.ExpectHops()
		var samples, retransmits int64
		for _, event := range events {
			if event == 's' {
				samples++
				retransmits += 10 * samples
				track.AddHop(HopSample{At: time.Duration(samples) * time.Second, Path: &stats.Path{Retransmits: retransmits}})
			} else {
				track.Add([]Mark{{Index: int64(event - '0')}})
			}
			before := got
			for intervals.Deliver(func(i stats.Interval) {
				if i.Retransmits == nil {
					got += "[-]"
				} else {
					got += fmt.Sprintf("[%d]", *i.Retransmits)
				}
			}) {
			}
			if got == before {
				got += "."
			}
		}
		if got != want {
			t.Errorf("%s: %s, want %s", events, got, want)
		}
	}
}
