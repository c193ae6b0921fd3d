package test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

// BenchmarkClients runs whole tests from many clients at once against one server.
func BenchmarkClients(b *testing.B) {
	const bytes = 256 << 20
	addr := serveLoopback(b, new(speedtest.Server))
	for _, clients := range []int{2, 20, 200} {
		b.Run(fmt.Sprint(clients), func(b *testing.B) {
			client := must(speedtest.NewClient(speedtest.Config{Bytes: bytes}, transport.TCP(addr)))
			b.SetBytes(int64(clients) * bytes)
			for b.Loop() {
				var running sync.WaitGroup
				for range clients {
					running.Go(func() {
						if _, err := client.Run(b.Context()); err != nil {
							b.Error(err)
						}
					})
				}
				running.Wait()
			}
		})
	}
}

// BenchmarkGrowth runs a light test with ten times the streams, the duration or
// the intervals. Its allocations should grow no faster.
func BenchmarkGrowth(b *testing.B) {
	addr := serveLoopback(b, &speedtest.Server{Limits: speedtest.Limits{MaxReports: 100_000}})
	for _, c := range []struct {
		streams            int
		duration, interval time.Duration
	}{
		{10, 200 * ms, 20 * ms}, {100, 200 * ms, 20 * ms}, {1000, 200 * ms, 20 * ms}, {10, 2000 * ms, 20 * ms}, {10, 200 * ms, 2 * ms},
	} {
		b.Run(fmt.Sprintf("streams=%d/duration=%v/interval=%v", c.streams, c.duration, c.interval), func(b *testing.B) {
			config := speedtest.Config{Streams: c.streams, Duration: c.duration, Interval: c.interval, Rate: 400_000}
			client := must(speedtest.NewClient(config, transport.TCP(addr)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := client.Run(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
