package survey_test

import (
	"context"
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
)

func ExampleLargestDatagram() {
	// This path drops datagrams of over 1,472 bytes, and tells nobody.
	link := netsim.Link{Delay: time.Millisecond, MTU: 1472, MTUPolicy: netsim.MTUSilent}
	path, _ := netsim.New(netsim.Config{Down: link})
	conn, dialer := path.ListenPacket() // or transport.UDP("HOST:9000")
	var server speedtest.Server
	defer server.Close()
	go func() { _ = server.ServePacket(conn) }()

	res, err := survey.LargestDatagram(context.Background(), survey.DatagramConfig{Direction: speedtest.Download}, dialer)
	fmt.Println(res.Size, res.Larger, err)
	// Output: 1472 lost <nil>
}
