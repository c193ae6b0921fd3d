package iperf3_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/transport"
)

// Either end could be a stock iperf3.
func Example() {
	ctx := context.Background()
	ln, packets, err := transport.Socket{}.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := new(speedtest.Server)
	defer server.Close()
	go func() { _ = iperf3.Serve(server, ln, packets) }()

	addr := ln.Addr().String()
	config := speedtest.Config{Mode: speedtest.UDP, Rate: speedtest.MbitPerSecond, Duration: 100 * time.Millisecond}
	client, err := iperf3.NewClient(config, transport.TCP(addr), transport.UDP(addr))
	if err != nil {
		panic(err)
	}
	res, err := client.Run(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(res.Protocol, "lost", res.Upload.Receiver.Lost)
	// Output: iperf3 lost 0
}
