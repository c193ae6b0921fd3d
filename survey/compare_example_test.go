package survey_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

// Two simulated links stand in for a direct path and a tunnel.
func ExampleCompare() {
	var server speedtest.Server
	defer server.Close()
	serve := func(link netsim.Link) transport.Dialer {
		path, err := netsim.New(netsim.Config{Up: link, Down: link})
		if err != nil {
			log.Panic(err)
		}
		listener, dialer := path.Listen()
		go server.Serve(listener) //nolint:errcheck // the client is told
		return dialer
	}
	direct, tunnel := serve(netsim.Link{}), serve(netsim.Link{Delay: 5 * time.Millisecond})

	config := survey.CompareConfig{Test: speedtest.Config{Workload: speedtest.RequestResponse, Duration: 120 * time.Millisecond}}
	comparison, err := survey.Compare(context.Background(), config, direct, tunnel)
	if err != nil {
		log.Panic(err)
	}
	latency, _ := comparison.Change(survey.MetricExchangeP50)
	if latency.Differs {
		log.Printf("the tunnel adds %.0f to %.0f µs", latency.Interval.Low, latency.Interval.High)
	}
	fmt.Println("Compared in", len(comparison.Rounds), "rounds")
	// Output: Compared in 12 rounds
}
