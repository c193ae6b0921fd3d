package test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func TestWorkOverTheDefaultLimitIsRefused(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxRate: 100 * mbit}}, shortPath())
		for says, config := range map[string]speedtest.Config{
			"20000 reports a second":  {Streams: 20, Rate: 1000, Interval: ms},
			"1000000 frames a second": {Rate: 8 * mbit, PayloadSize: 1},
		} {
			if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
		succeed(t, speedtest.Config{Streams: 10, Rate: 1000, Interval: ms, Duration: 50 * ms}, dialer)
	})
}

func TestProbesCountAgainstTheLimitOnReports(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxReports: 320}}, path)
		// On a stream, the probes of an outage then arrive all at once.
		interrupt(path, link, link, netsim.OutageSilent, 0, 5*time.Second, 2500*ms)
		if summary, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: 5 * ms, Duration: 10 * time.Second}, dialer); err != nil || summary.Reconnects != 0 {
			t.Errorf("within the limit: %v, after %d reconnects", err, summary.Reconnects)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if _, err := speedtest.Ping(ctx, speedtest.PingConfig{Interval: 2 * ms}, dialer); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "probes a second") {
			t.Errorf("over it: %v", err)
		}
	})
}

func TestProbesBesideALoadAreReservedAtTheStart(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		// One client may have 700 reports a second. A stream makes 100, and the probes 101.
		dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxReports: 800}}, shortPath())
		config := speedtest.Config{Streams: 6, Rate: 100_000, Interval: 10 * ms, Duration: 5 * time.Second, Latency: true}
		if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "6 streams and a line for probes") {
			t.Errorf("over the limit: %v", err)
		}
		time.Sleep(10 * time.Second)
		// Another test cannot take the probes' share before they need it.
		config.Streams, config.Warmup = 5, 3*time.Second
		var other sync.WaitGroup
		defer other.Wait()
		config.OnStart = func() {
			other.Go(func() {
				if _, err := attempt(t.Context(), t, speedtest.Config{Rate: 100_000, Interval: 10 * ms}, dialer); !errors.Is(err, speedtest.ErrBusy) {
					t.Errorf("the other test: %v", err)
				}
			})
		}
		succeed(t, config, dialer)
	})
}

func TestOneAddressLeavesMemoryForOthers(t *testing.T) {
	virtual(t, "streams", func(t *testing.T) {
		server, path := &speedtest.Server{Limits: speedtest.Limits{MaxMemory: 4 << 20}}, shortPath()
		from := func(peer string) transport.Dialer {
			return piped(t, path.Pipe, func(_ int64, line net.Conn) { _, _ = server.ServeLineFrom(t.Context(), line, peer) })
		}
		// A line like these takes 128 KiB.
		streams := func(n int) speedtest.Config {
			return speedtest.Config{Streams: n, Duration: 10 * time.Second, Rate: 1000}
		}
		if _, err := attempt(t.Context(), t, streams(29), from("greedy")); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "memory") {
			t.Errorf("more than one client may have: %v", err)
		}
		for range 2 { // the second time shows that all was given back
			stop := inBackground(t, streams(28), from("greedy"))
			time.Sleep(time.Second)
			for peer, n := range map[string]int{"greedy": 1, "other": 5} {
				if _, err := attempt(t.Context(), t, streams(n), from(peer)); !errors.Is(err, speedtest.ErrBusy) || !strings.Contains(err.Error(), "memory") {
					t.Errorf("%d more for %s: %v", n, peer, err)
				}
				time.Sleep(2 * time.Second)
			}
			succeed(t, speedtest.Config{Streams: 4, Duration: time.Second, Rate: 1000}, from("other"))
			stop()
			time.Sleep(time.Second)
		}
	})
}

// A stuckHandler is a log whose reader has stopped.
type stuckHandler struct {
	slog.Handler
	released chan struct{}
}

func (stuckHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h stuckHandler) Handle(context.Context, slog.Record) error {
	<-h.released
	return nil
}

func TestABlockedLoggerHoldsNoPlace(t *testing.T) {
	virtual(t, "streams", func(t *testing.T) {
		released, before := make(chan struct{}), runtime.NumGoroutine()
		defer close(released)
		server := &speedtest.Server{Logger: slog.New(stuckHandler{released: released}), Limits: speedtest.Limits{MaxLines: 100}}
		dialer := serveStreams(t, server, shortPath())
		for range 15 {
			succeed(t, speedtest.Config{Streams: 100, Bytes: 100, PayloadSize: 1}, dialer)
			time.Sleep(time.Second)
		}
		if left := runtime.NumGoroutine() - before; left > 1100 || server.Shutdown(t.Context()) != nil {
			t.Errorf("%d goroutines are left of 1,500 lines", left)
		}
	})
}

func TestABlockedCallbackStaysWithinTheLimits(t *testing.T) {
	virtual(t, "OnResult", func(t *testing.T) {
		released, before := make(chan struct{}), runtime.NumGoroutine()
		server := &speedtest.Server{OnResult: func(*speedtest.Request, *speedtest.Result) { <-released }, Limits: speedtest.Limits{MaxLines: 10}}
		dialer := serveStreams(t, server, shortPath())
		client := must(speedtest.NewClient(speedtest.Config{Bytes: 1}, dialer))
		for range 3000 {
			_, _ = client.Run(t.Context())
		}
		if left := runtime.NumGoroutine() - before; left > 2100 {
			t.Errorf("%d goroutines are left of 3,000 lines", left)
		}
		near, far := net.Pipe()
		defer near.Close()
		if _, err := server.ServeLine(t.Context(), far); !errors.Is(err, speedtest.ErrBusy) || !strings.Contains(err.Error(), "callback") {
			t.Errorf("one more line: %v", err)
		}
		close(released)
		time.Sleep(time.Second)
		succeed(t, brief, dialer)
	})
	virtual(t, "OnInterval", func(t *testing.T) {
		var intervals, bytes int64
		done := make(chan struct{})
		server := &speedtest.Server{Interval: 10 * ms, OnResult: func(*speedtest.Request, *speedtest.Result) { close(done) }}
		server.OnInterval = func(_ *speedtest.Request, _ speedtest.Direction, i stats.Interval) {
			if intervals, bytes = intervals+1, bytes+i.Bytes; intervals == 1 {
				time.Sleep(time.Minute)
			}
		}
		res := succeed(t, speedtest.Config{Rate: 100_000}, serveStreams(t, server, shortPath()))
		if <-done; intervals > 300 || bytes != res.Upload.Receiver.Bytes {
			t.Errorf("%d intervals waited, with %d bytes of %d", intervals, bytes, res.Upload.Receiver.Bytes)
		}
	})
}
