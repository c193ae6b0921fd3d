package main

import (
	"context"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

// yamux pools its timers, and one from a synctest bubble may not be used outside it.
// Two collections empty a sync.Pool.
func emptyTimerPool() {
	runtime.GC()
	runtime.GC()
}

func TestWindowCapsEachStream(t *testing.T) {
	const mbit = speedtest.MbitPerSecond
	for _, c := range []struct {
		window    uint32
		streams   int
		low, high speedtest.Rate
	}{
		{256 << 10, 1, 10 * mbit, 21 * mbit},
		{256 << 10, 3, 30 * mbit, 63 * mbit},
		{4 << 20, 1, 95 * mbit, 100 * mbit},
	} {
		emptyTimerPool()
		synctest.Test(t, func(t *testing.T) {
			res, err := measure(c.window, c.streams)
			if err != nil {
				t.Fatal(err)
			}
			t.Log(res.Upload.Rate)
			if rate := res.Upload.Rate; rate < c.low || rate > c.high {
				t.Errorf("%d streams with a window of %d carry %v, want %v to %v", c.streams, c.window, rate, c.low, c.high)
			}
			time.Sleep(time.Minute) // lets the far end finish
		})
	}
}

func TestRules(t *testing.T) {
	emptyTimerPool()
	linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
		near, far := net.Pipe()
		client, server := demo.Must(yamux.Client(near, nil)), demo.Must(yamux.Server(far, nil))
		t.Cleanup(func() { client.Close() })
		go demo.ForwardAll(server, "tcp", target)
		return transport.DialerFunc(func(context.Context) (transport.Line, error) { return client.Open() })
	}, linetest.ProxyOptions{})
}
