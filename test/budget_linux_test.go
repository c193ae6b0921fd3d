package test

import (
	"context"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// The kernel would grow each of these buffers to megabytes.
func TestSocketBuffersGrowOnlyWithinTheBudget(t *testing.T) {
	const streams, budget, free = 4, 1 << 20, 64 << 10
	for direction, option := range map[speedtest.Direction]int{speedtest.Download: unix.SO_SNDBUF, speedtest.Upload: unix.SO_RCVBUF} {
		ends := make(chan net.Conn, streams)
		ln := recordingListener{must(net.Listen("tcp", "127.0.0.1:0")), ends}
		server := &speedtest.Server{Limits: speedtest.Limits{MaxSocketBuffers: budget}}
		serving(t, server, func() error { return server.Serve(ln) })
		total := 0
		config := speedtest.Config{Direction: direction, Streams: streams, Duration: time.Minute, Interval: 10 * ms}
		ctx, cancel := context.WithCancel(t.Context())
		var moved int64
		config.OnInterval = func(_ speedtest.Direction, i stats.Interval) {
			if moved += i.Bytes; moved > 200<<20 && total == 0 {
				for range streams {
					total += socketOption(t, <-ends, unix.SOL_SOCKET, option)
				}
				cancel()
			}
		}
		_, _ = attempt(ctx, t, config, transport.TCP(ln.Addr().String()))
		if cancel(); total == 0 || total > budget+streams*free {
			t.Errorf("%s: the server's buffers hold %d bytes", direction, total)
		}
	}
}
