package test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// pingFor runs an endless ping, ten times a second, and interrupts it.
func pingFor(t *testing.T, length time.Duration, dialer transport.Dialer) stats.Latency {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), length+50*ms)
	defer cancel()
	var next uint64
	summary, err := speedtest.Ping(ctx, speedtest.PingConfig{Interval: 100 * ms, OnProbe: func(p stats.Probe) { next = max(next, p.Sequence+1) }}, dialer)
	if !errors.Is(err, context.DeadlineExceeded) || summary.Sent+summary.MissedSlots != int64(length/(100*ms))+1 || int64(next) != summary.Sent {
		t.Fatalf("%v, with events for %d of %+v", err, next, summary)
	}
	return summary
}

func TestAnEndlessPingCountsAnOutageOfMinutes(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		interrupt(path, link, link, netsim.OutageUnreachable, netsim.OutageSilent, 10*time.Second, 5*time.Minute)
		summary := pingFor(t, 6*time.Minute, serve(t, new(speedtest.Server), path))
		near(t, "the probes that were not answered", summary.Lost+summary.MissedSlots, 3000, 0.005)
		near(t, "the stall", summary.LongestStall.Length, 5*time.Minute, 0.005)
		if near(t, "its start", summary.LongestStall.Start, 10*time.Second, 0.01); summary.Reconnects != 1 {
			t.Errorf("%d reconnects", summary.Reconnects)
		}
	})
}

func TestAPingKeepsItsLineThroughAShortOutage(t *testing.T) {
	virtual(t, "downstream", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		interrupt(path, link, link, 0, netsim.OutageSilent, 2*time.Second, 10*time.Second)
		summary, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: 100 * ms, Duration: 20 * time.Second}, servePackets(t, new(speedtest.Server), path))
		if err != nil || summary.Lost != 100 || *summary.LostDownstream != 100 || summary.Reconnects != 0 {
			t.Errorf("%v, with %+v", err, summary)
		}
	})
	virtual(t, "between slow probes", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		interrupt(path, link, link, netsim.OutageSilent, 0, 9*time.Second, 2*time.Second)
		summary, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: 10 * time.Second, Duration: 30 * time.Second}, servePackets(t, new(speedtest.Server), path))
		if want := (stats.Stall{Start: 10 * time.Second, Length: 10 * time.Second}); err != nil || *summary.LongestStall != want {
			t.Errorf("%v, with %+v", err, summary.LongestStall)
		}
	})
	virtual(t, "at the end", func(t *testing.T) {
		link, began := netsim.Link{Delay: 5 * ms}, time.Now()
		path := symmetric(link)
		interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 2*time.Second, time.Hour)
		summary, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: 100 * ms, Duration: 4 * time.Second}, servePackets(t, new(speedtest.Server), path))
		if err != nil || summary.Lost != 20 || time.Since(began) > 10*time.Second {
			t.Errorf("after %v: %v, with %+v", time.Since(began), err, summary)
		}
	})
}

func TestAnEndlessPingOutlivesTheServersLimitAndLosesNothing(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		server := &speedtest.Server{Limits: speedtest.Limits{MaxDuration: 10 * time.Second}}
		summary := pingFor(t, 65*time.Second, serve(t, server, shortPath()))
		if got := server.Stats(); summary.Received != summary.Sent || summary.Reconnects != 6 || summary.Stray != 0 || got.Served != 6 {
			t.Errorf("%+v, and the server has %+v", summary, got)
		}
	})
}

func TestAPingOutlivesItsServer(t *testing.T) {
	// restarted closes its server after 5 s, and has a new one after so much more.
	restarted := func(t *testing.T, serve serveFunc, down time.Duration) transport.Dialer {
		var current atomic.Value
		first, path := new(speedtest.Server), shortPath()
		second := serve(t, new(speedtest.Server), path)
		current.Store(serve(t, first, path))
		time.AfterFunc(5*time.Second, func() { first.Close() })
		time.AfterFunc(5*time.Second+down, func() { current.Store(second) })
		return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			return current.Load().(transport.Dialer).Dial(ctx)
		})
	}
	eachLine(t, func(t *testing.T, serve serveFunc) {
		summary := pingFor(t, 40*time.Second, restarted(t, serve, 10300*ms))
		if near(t, "the loss", summary.Lost, 105, 0.05); summary.Reconnects != 1 || summary.LastFailure == "" || *summary.LostUpstream != 0 {
			t.Errorf("%+v", summary)
		}
	})
	eachLine(t, func(t *testing.T, serve serveFunc) {
		summary, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: 100 * ms, Duration: 10 * time.Second}, restarted(t, serve, time.Hour))
		if _, told := errors.AsType[*speedtest.PeerError](err); !told || summary.Sent != 100 || summary.Lost != 50 {
			t.Errorf("with no server at the end: %v, with %+v", err, summary)
		}
	})
}

func TestAPingOnASingleLineEndsWithIt(t *testing.T) {
	virtual(t, "stream", func(t *testing.T) {
		server := new(speedtest.Server)
		time.AfterFunc(5*time.Second, func() { server.Close() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		line := must(serveStreams(t, server, shortPath()).Dial(ctx))
		if _, err := speedtest.Ping(ctx, speedtest.PingConfig{}, transport.Single(line)); !errors.As(err, new(*speedtest.PeerError)) {
			t.Error(err)
		}
	})
}

// A pausedLine is that of a process which is stopped for the second half of its first second.
type pausedLine struct {
	net.Conn
	began time.Time
}

func (l pausedLine) Write(b []byte) (int, error) {
	if since := time.Since(l.began); since > 500*ms {
		time.Sleep(time.Second - since)
	}
	return l.Conn.Write(b)
}

type pausedSocket struct {
	net.PacketConn
	began time.Time
}

func (s pausedSocket) WriteTo(b []byte, to net.Addr) (int, error) {
	if since := time.Since(s.began); since > 500*ms {
		time.Sleep(time.Second - since)
	}
	return s.PacketConn.WriteTo(b, to)
}

func TestTheServersOwnDropsAreNotThePaths(t *testing.T) {
	config := speedtest.PingConfig{Interval: ms, Duration: 2 * time.Second, Length: 1400}
	virtual(t, "a stream drops none", func(t *testing.T) {
		server, path := new(speedtest.Server), shortPath()
		dialer := piped(t, path.Pipe, func(_ int64, line net.Conn) { _, _ = server.ServeLine(t.Context(), pausedLine{line, time.Now()}) })
		if summary, err := speedtest.Ping(t.Context(), config, dialer); err != nil || summary.Received != 2000 {
			t.Errorf("%v, with %+v", err, summary)
		}
	})
	virtual(t, "a shared socket counts them", func(t *testing.T) {
		server := new(speedtest.Server)
		conn, dialer := shortPath().ListenPacket()
		serving(t, server, func() error { return server.ServePacket(pausedSocket{conn, time.Now()}) })
		summary, err := speedtest.Ping(t.Context(), config, dialer)
		if err != nil || summary.ServerTime.P50 != 0 || summary.Lost == 0 || summary.ServerDrops != summary.Lost || summary.LostUndetermined != summary.Lost {
			t.Errorf("%v, with %+v", err, summary)
		}
	})
}

func TestShutdownDoesNotWaitForAnEndlessPing(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		server := new(speedtest.Server)
		dialer := serve(t, server, shortPath())
		time.AfterFunc(time.Second, func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := server.Shutdown(ctx); err != nil {
				t.Error(err)
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, _ = speedtest.Ping(ctx, speedtest.PingConfig{}, dialer)
	})
}
