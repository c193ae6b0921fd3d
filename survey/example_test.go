package survey_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
)

// This surveys a simulated link. For a real one, use transport.TCP and transport.UDP.
func ExampleRun() {
	link := netsim.Link{Delay: 2 * time.Millisecond, Rate: 10 * speedtest.MbitPerSecond}
	path, err := netsim.New(netsim.Config{Up: link, Down: link})
	if err != nil {
		log.Fatal(err)
	}
	listener, streams := path.Listen()
	var server speedtest.Server
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	res, err := survey.Run(context.Background(), survey.Config{Duration: time.Second}, survey.Path{Streams: streams})
	if err != nil {
		fmt.Println(err) // res holds what was measured
	}
	for _, step := range res.Steps {
		fmt.Println(step.Name, step.Status)
	}
	fmt.Println(res.Verdict[len(res.Verdict)-1].Message)
	// Output:
	// idle done
	// max_datagram not_allowed
	// download done
	// upload done
	// both done
	// udp_download not_allowed
	// udp_upload not_allowed
	// The survey could not measure the largest datagram, UDP download capacity and UDP upload capacity: this route carries streams only.
}
