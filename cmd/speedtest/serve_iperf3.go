package main

import (
	"context"
	"fmt"
	"io"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/transport"
)

// serveIPerf3 serves in the background, if the flags ask for it, and calls stop with the
// error that ends the listener.
func (c *serveCmd) serveIPerf3(ctx context.Context, announce io.Writer, server *speedtest.Server, stop func(error)) error {
	switch {
	case c.IPerf3 == "":
		return nil
	case server.Key != nil:
		return usagef("--iperf3: iperf3 clients cannot give a key, and would get in without one; serve them from another process")
	}
	ln, packets, err := c.socket().Listen(ctx, hostport.WithPort(withHost("", string(c.IPerf3)), iperf3.DefaultPort))
	if err != nil {
		return usagef("--iperf3: %w", err)
	}
	lineconn.DeferBBR(ln)
	fmt.Fprintf(announce, "Answering iperf3 on %s (TCP and UDP, unencrypted)\n", ln.Addr())
	go func() { stop(iperf3.Serve(server, ln, transport.Exclusive(packets))) }()
	return nil
}
