package report_test

import (
	"fmt"
	"log"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// The last of four hourly tests is judged against the three before it.
func ExampleTrend() {
	var trend report.Trend
	for hour, rate := range []speedtest.Rate{94e6, 95e6, 93e6, 61e6} {
		// A real result comes from Client.Run, or from a log by way of trend.Read.
		trend.Add(&speedtest.Result{
			Success: true, Client: "paris", Peer: "tcp oslo:9000", Start: time.Date(2026, 5, 4, hour, 0, 0, 0, time.UTC),
			Upload: &speedtest.Flow{Rate: rate, Timing: speedtest.TimedByArrivals},
		})
	}
	gates, err := trend.JudgeLatest(nil, 0.1)
	if err != nil {
		log.Fatal(err)
	}
	for _, gate := range gates {
		fmt.Println(speedtest.Rate(*gate.Measured), "against a limit of", speedtest.Rate(gate.Bound), "met:", gate.Met)
	}
	// Output: 61 Mbit/s against a limit of 84.6 Mbit/s met: false
}
