package meter

import (
	"time"

	"github.com/speedtest/speedtest/stats"
)

// Longest returns the most that a peer can have measured of a time that was elapsed here.
// No honest clock runs twice as fast as ours.
func Longest(elapsed time.Duration) time.Duration { return 2 * (elapsed + time.Second) }

// Jitter keeps the interarrival jitter of RFC 3550, section 6.4.1, and the
// distribution of the samples behind it. The zero value is ready.
type Jitter struct {
	started          bool
	arrived, transit time.Duration
	estimate         float64
	samples          Histogram
}

// Add records a frame's departure on the sender's clock and its arrival on the
// receiver's. Frames that share one arrival time are one sample, or reading in
// batches would erase the jitter.
func (j *Jitter) Add(sent, arrived time.Duration) {
	if j.started && arrived == j.arrived {
		return
	}
	transit := arrived - sent
	// A change that is longer than the test so far is in the sender's clock, not the path.
	if change := (transit - j.transit).Abs(); j.started && change <= Longest(arrived) {
		j.estimate += (float64(change) - j.estimate) / 16
		j.samples.Add(change)
	}
	j.started, j.arrived, j.transit = true, arrived, transit
}

// Estimate returns the running estimate, or nil before the second sample.
func (j *Jitter) Estimate() *time.Duration {
	if j.samples.count == 0 {
		return nil
	}
	return new(time.Duration(j.estimate))
}

// Variation returns the distribution of the changes in transit time, or nil
// before the second sample.
func (j *Jitter) Variation() *stats.Distribution { return j.samples.Summary() }
