package main

import (
	"encoding/json"
	"testing"
)

// The kernel's pacing stands in for a slow link: the socket takes all the data at once.
func TestIperf3SenderCountsWhatLeftTheHost(t *testing.T) {
	t.Parallel()
	_, port := startIperf3Server(t, "")
	const pace = 4e6
	for _, flags := range []string{"-n 512K", "-t1", "-t1 -R"} {
		type total struct {
			Rate float64 `json:"bits_per_second"`
		}
		var got struct {
			End struct {
				Sent     total `json:"sum_sent"`
				Received total `json:"sum_received"`
			}
		}
		out := ourIperf3.call(t, port, "-J -M 1000 --fq-rate 4M "+flags).expect(exitOK)
		// A busy machine can only lower the rate. The kernel's bursts may raise it, at both ends.
		if err := json.Unmarshal([]byte(out.stdout), &got); err != nil || got.End.Sent.Rate <= 0 || got.End.Sent.Rate > 1.2*max(pace, got.End.Received.Rate) {
			t.Errorf("%s: %v:\n%s", flags, err, out.stdout)
		}
	}
}

func TestIperf3FailsIfItsOutputIsLost(t *testing.T) {
	t.Parallel()
	_, port := startIperf3Server(t, "")
	ourIperf3.call(t, port, "-J -n 1K -l 1K --logfile /dev/full").expect(exitFailed, "unable to write the output: .*no space")
}
