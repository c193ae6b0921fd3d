package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func TestAServerGivesOneResultForATestOfExchanges(t *testing.T) {
	eachExchange(t, func(t *testing.T, workload speedtest.Workload, kind string) {
		results, admitted := make(chan *speedtest.Result, 100), make(chan speedtest.Settings, 100)
		server := &speedtest.Server{
			Key:    []byte("k"),
			Admit:  func(_ context.Context, r *speedtest.Request) error { admitted <- r.Settings; return nil },
			OnTest: func(res *speedtest.Result) { results <- res },
		}
		d := netsimLines[kind](t, server, symmetric(netsim.Link{Delay: ms}))
		config := speedtest.Config{Workload: workload, Streams: 2, ReplySize: 1000, PerSecond: 50, Duration: time.Second, Warmup: time.Second, Key: []byte("k")}
		succeed(t, config, d)
		time.Sleep(time.Second)
		lines := map[speedtest.Workload]int{speedtest.RequestResponse: 2, speedtest.Connections: 1}[workload]
		if s := <-admitted; len(admitted) != lines-1 || s.Workload != workload || s.Streams != 2 || s.Rate != 400_000 || s.Bytes != 200_000 {
			t.Errorf("Admit was asked %d more times than about %+v", len(admitted), s)
		}
		if stats := server.Stats(); len(results) != 1 || stats.Served != int64(lines) || stats.Failed != 0 || stats.BytesReceived != 6400 || stats.BytesSent != 100_000 {
			t.Fatalf("%d results, and %+v", len(results), stats)
		}
		res := <-results
		if near(t, "the server's rate", res.Exchanges.PerSecond, 100, 0.001); !res.Success || res.Exchanges.Count != 100 {
			t.Errorf("%+v", res)
		}
		config.Key = nil
		if _, err := attempt(t.Context(), t, config, d); !errors.Is(err, speedtest.ErrRefused) {
			t.Errorf("without the key: %v", err)
		}
	})
}

func TestLimitsHoldForExchanges(t *testing.T) {
	eachExchange(t, func(t *testing.T, workload speedtest.Workload, kind string) {
		for _, c := range []struct {
			limits speedtest.Limits
			config speedtest.Config
			says   string
		}{
			{speedtest.Limits{MaxRate: mbit}, speedtest.Config{}, "an unlimited rate"},
			{speedtest.Limits{MaxRate: mbit}, speedtest.Config{PerSecond: 126, ReplySize: 1000}, "over the server's limit of 1 Mbit/s"},
			{speedtest.Limits{MaxRate: mbit}, speedtest.Config{PerSecond: 125, ReplySize: 1000}, ""},
			{speedtest.Limits{MaxBytes: 100_000}, speedtest.Config{ReplySize: 1000}, "limit on bytes"},
			{speedtest.Limits{MaxBytes: 100_000}, speedtest.Config{ReplySize: 1000, Bytes: 6400, Streams: 3}, ""},
			{speedtest.Limits{MaxLines: 4}, speedtest.Config{Streams: 5}, "limit of 4 lines"},
			{speedtest.Limits{MaxDuration: time.Second}, speedtest.Config{Bytes: 1 << 30}, "limit of 1s"},
		} {
			if c.config.Workload = workload; c.config.Bytes == 0 {
				c.config.Duration = time.Second
			}
			_, err := attempt(t.Context(), t, c.config, netsimLines[kind](t, &speedtest.Server{Limits: c.limits}, symmetric(netsim.Link{Delay: ms})))
			if (err == nil) != (c.says == "") || err != nil && (!errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), c.says)) {
				t.Errorf("%+v: got %v, want %q", c.limits, err, c.says)
			}
		}
	})
}

func TestNewConnectionsCountAgainstTheLimits(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		d := serveStreams(t, &speedtest.Server{Limits: speedtest.Limits{MaxLines: 6}}, symmetric(netsim.Link{Delay: 50 * ms, Rate: mbit}))
		config := speedtest.Config{Workload: speedtest.Connections, Streams: 5, Duration: time.Second}
		succeed(t, config, d)
		config.Streams = 6
		if _, err := attempt(t.Context(), t, config, d); !errors.Is(err, speedtest.ErrRefused) {
			t.Errorf("with no room for the control line: %v", err)
		}
		config.Streams, config.PerSecond, config.ReplySize = 1, 1000, 1<<20
		if _, err := attempt(t.Context(), t, config, d); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("with many slow replies at once: %v", err)
		}
	})
}

// A recorder keeps the latest request that was written to it.
type recorder struct {
	net.Conn
	latest chan []byte
}

func (r recorder) Write(b []byte) (int, error) {
	if isExchange(b) {
		select {
		case r.latest <- slices.Clone(b):
		default:
		}
	}
	return r.Conn.Write(b)
}

// whileExchanging runs a slow test, and calls f with one of its requests.
func whileExchanging(t *testing.T, config speedtest.Config, d transport.Dialer, f func(request []byte)) error {
	latest, ended := make(chan []byte, 1), make(chan error)
	config.PerSecond, config.Duration = 10, 2*time.Second
	go func() {
		_, err := attempt(t.Context(), t, config, wrapped(d, func(c net.Conn) transport.Line {
			if config.Mode == speedtest.UDP {
				return transport.AsDatagrams(recorder{c, latest}, 1200)
			}
			return recorder{c, latest}
		}))
		ended <- err
	}()
	f(<-latest)
	return <-ended
}

// drain counts the bytes that a line gives within a time.
func drain(line net.Conn, wait time.Duration) (total int) {
	_ = line.SetReadDeadline(time.Now().Add(wait))
	for buf := make([]byte, 1<<16); ; {
		n, err := line.Read(buf)
		if total += n; err != nil {
			return total
		}
	}
}

func TestARequestFromAnotherAddressIsNotAmplified(t *testing.T) {
	eachExchange(t, func(t *testing.T, workload speedtest.Workload, kind string) {
		if kind == "streams" {
			return
		}
		path := symmetric(netsim.Link{Delay: ms})
		d := netsimLines[kind](t, new(speedtest.Server), path)
		_ = whileExchanging(t, speedtest.Config{Workload: workload, Mode: speedtest.UDP, ReplySize: 3*(frame.HeaderSize+64) - frame.HeaderSize + 1}, d, func(request []byte) {
			path.Rebind(true)
			victim := must(d.Dial(t.Context())).(net.Conn)
			defer victim.Close()
			must(victim.Write(request))
			if got := drain(victim, 50*ms); got > 3*len(request) {
				t.Errorf("%d bytes drew %d", len(request), got)
			}
		})
	})
}

// A repeater writes each request many times.
type repeater struct{ net.Conn }

func (r repeater) Write(b []byte) (n int, err error) {
	for i := 0; i < 20 && isExchange(b) && err == nil; i++ {
		_, err = r.Conn.Write(b)
	}
	return r.Conn.Write(b)
}

func TestAClientThatOutrunsItsScheduleIsCutOff(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		virtual(t, string(workload), func(t *testing.T) {
			path := symmetric(netsim.Link{Delay: ms})
			d := wrapped(servePackets(t, &speedtest.Server{Limits: speedtest.Limits{MaxRate: mbit}}, path), func(c net.Conn) transport.Line {
				return transport.AsDatagrams(repeater{c}, 1200)
			})
			_, err := attempt(t.Context(), t, speedtest.Config{Workload: workload, ReplySize: 1000, PerSecond: 100}, d)
			if _, down := path.Counts(); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "faster") || down.SentBytes > 100_000 {
				t.Errorf("after %d bytes: %v", down.SentBytes, err)
			}
		})
	}
}

// ofStream returns a request with another stream's number.
func ofStream(request []byte, stream int) []byte {
	h := headerOf(request)
	h.Stream, request = uint32(stream), slices.Clone(request)
	h.Put(request)
	return request
}

// visit sends bytes on a new line, which lasts as long as the test.
func visit(t *testing.T, d transport.Dialer, b []byte) net.Conn {
	line := must(d.Dial(t.Context())).(net.Conn)
	t.Cleanup(func() { line.Close() })
	must(line.Write(b))
	return line
}

func TestAClientCannotHoldMoreConnectionsThanItsLimits(t *testing.T) {
	config := speedtest.Config{Workload: speedtest.Connections, ReplySize: 5000}
	virtual(t, "one stream", func(t *testing.T) {
		server := new(speedtest.Server)
		d := serveStreams(t, server, symmetric(netsim.Link{Delay: ms}))
		must(0, whileExchanging(t, config, d, func(request []byte) {
			for range 20 {
				drain(visit(t, d, ofStream(request, 100)), 5*ms)
			}
			if got := drain(visit(t, d, ofStream(request, 257)), 5*ms); got != frame.HeaderSize || server.Stats().ActiveLines > 3 {
				t.Errorf("a stream beyond the test's drew %d bytes, with %+v", got, server.Stats())
			}
		}))
		if time.Sleep(ms); server.Stats().ActiveLines != 0 {
			t.Errorf("after the test: %+v", server.Stats())
		}
	})
	virtual(t, "many streams, from many addresses", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: ms})
		server := &speedtest.Server{Limits: speedtest.Limits{MaxLinesPerAddress: 4}}
		var peers atomic.Int64
		d := transport.DialerFunc(func(context.Context) (transport.Line, error) {
			near, far := path.Pipe()
			go server.ServeLineFrom(t.Context(), far, fmt.Sprint("peer", peers.Add(1))) //nolint:errcheck // the client is told
			return near, nil
		})
		if err := whileExchanging(t, config, d, func(request []byte) {
			for stream := range 5 {
				visit(t, d, ofStream(request, 100+stream))
			}
		}); !errors.Is(err, speedtest.ErrBusy) {
			t.Error(err)
		}
	})
}

func TestConnectionsRunAtTheLimitOnLines(t *testing.T) {
	for _, size := range []int{64, 5000} {
		addr := serveLoopback(t, &speedtest.Server{Limits: speedtest.Limits{MaxLines: 2}})
		succeed(t, speedtest.Config{Workload: speedtest.Connections, ReplySize: size, Bytes: 64 * 500}, transport.TCP(addr))
	}
}

func TestARequestThatNeverEndsCountsAgainstTheLimits(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		d := serveStreams(t, &speedtest.Server{Limits: speedtest.Limits{MaxBytes: 500_000}}, symmetric(netsim.Link{Delay: ms}))
		if err := whileExchanging(t, speedtest.Config{Workload: speedtest.Connections, PayloadSize: 10_000}, d, func(request []byte) {
			for range 50 {
				drain(visit(t, d, ofStream(request[:len(request)-1], 100)), 5*ms)
			}
		}); !errors.Is(err, speedtest.ErrRefused) {
			t.Error(err)
		}
	})
}

// A requestsOnly line passes nothing else, once it is muted.
type requestsOnly struct {
	net.Conn
	muted *atomic.Bool
}

func (m requestsOnly) Write(b []byte) (int, error) {
	if m.muted.Load() && !isExchange(b) {
		return len(b), nil
	}
	return m.Conn.Write(b)
}

func TestATestThatIsAnsweredKeepsItsTurn(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		d := servePackets(t, &speedtest.Server{Limits: speedtest.Limits{MaxTests: 1}}, symmetric(netsim.Link{Delay: 50 * ms}))
		var muted atomic.Bool
		config := speedtest.Config{Workload: speedtest.RequestResponse}
		first := config
		first.OnExchanges = func(i stats.ExchangeInterval) {
			if muted.Store(i.End < 7*time.Second); i.End != 6*time.Second {
				return
			}
			if _, err := attempt(t.Context(), t, config, d); !errors.Is(err, speedtest.ErrBusy) {
				t.Errorf("a second test: %v", err)
			}
		}
		succeed(t, first, wrapped(d, func(c net.Conn) transport.Line { return transport.AsDatagrams(requestsOnly{c, &muted}, 1200) }))
	})
}

func TestOnlyATestOfConnectionsTakesNewLines(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		server, path := new(speedtest.Server), symmetric(netsim.Link{Delay: ms})
		streams, packets := serveStreams(t, server, path), servePackets(t, server, path)
		must(0, whileExchanging(t, speedtest.Config{Workload: speedtest.RequestResponse}, streams, func(request []byte) {
			if onStream, asDatagram := drain(visit(t, streams, request), 5*ms), drain(visit(t, packets, request), 5*ms); onStream != frame.HeaderSize || asDatagram != 0 {
				t.Errorf("a request drew %d bytes on a new line, and %d as a datagram", onStream, asDatagram)
			}
		}))
	})
}

func TestARequestIsWorthNothingOnceItsTestHasEnded(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		d := serveStreams(t, &speedtest.Server{Key: []byte("k")}, symmetric(netsim.Link{Delay: ms}))
		var kept []byte
		must(0, whileExchanging(t, speedtest.Config{Workload: speedtest.Connections, ReplySize: 10_000, Key: []byte("k")}, d, func(request []byte) { kept = request }))
		line := must(d.Dial(t.Context())).(net.Conn)
		defer line.Close()
		must(line.Write(kept))
		if got := drain(line, time.Minute); got != frame.HeaderSize {
			t.Errorf("it drew %d bytes, and not an ERROR", got)
		}
	})
}

func TestShutdownLetsOpenLinesFinishAndEndsConnections(t *testing.T) {
	for workload, finishes := range map[speedtest.Workload]bool{speedtest.RequestResponse: true, speedtest.Connections: false} {
		virtual(t, string(workload), func(t *testing.T) {
			server := new(speedtest.Server)
			d := serveStreams(t, server, symmetric(netsim.Link{Delay: ms}))
			time.AfterFunc(time.Second, func() { _ = server.Shutdown(context.Background()) })
			res, err := attempt(t.Context(), t, speedtest.Config{Workload: workload, Duration: 3 * time.Second}, d)
			if (err == nil) != finishes || !finishes && !strings.Contains(err.Error(), "server closed") || res.Exchanges.Failed > 1 {
				t.Errorf("%v, with %+v", err, res.Exchanges)
			}
		})
	}
}
