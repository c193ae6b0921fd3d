package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// A collected is a list that callbacks add to.
type collected[T any] struct {
	mu  sync.Mutex
	all []T
}

func (c *collected[T]) add(v T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(c.all, v)
}

// take returns what has been added once the server has had time to finish.
func (c *collected[T]) take() []T {
	time.Sleep(time.Minute)
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.all
	c.all = nil
	return all
}

func TestOnTestGivesOneResultForAllTheLines(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		var tests collected[*speedtest.Result]
		dialer := serve(t, &speedtest.Server{OnTest: tests.add, Limits: speedtest.Limits{MaxDuration: time.Minute, MaxLines: 4}}, shortPath())
		for _, plain := range []bool{false, true} {
			res := succeed(t, speedtest.Config{Duration: time.Second, Rate: mbit, Streams: 3, Plain: plain, Latency: !plain}, dialer)
			got := tests.take()
			if len(got) != 1 || !got[0].Success || len(got[0].Streams) != 3 || got[0].TestID != res.TestID || got[0].Protocol != "spt1" ||
				got[0].Upload.Receiver.Bytes != res.Upload.Receiver.Bytes {
				t.Fatalf("plain %v: %d results: %+v", plain, len(got), got)
			}
			near(t, "the server's rate", got[0].Upload.Rate, 3*mbit, 0.02)
		}
		_, _ = attempt(t.Context(), t, speedtest.Config{Duration: time.Hour}, dialer)
		// With its probes, this test can never fit.
		if _, err := attempt(t.Context(), t, speedtest.Config{Streams: 4, Latency: true}, dialer); !errors.Is(err, speedtest.ErrRefused) {
			t.Errorf("five lines: %v", err)
		}
		must(speedtest.Ping(t.Context(), speedtest.PingConfig{Duration: ms}, dialer))
		if got := tests.take(); len(got) != 1 || !got[0].Success || got[0].Upload != nil {
			t.Errorf("refusals and a ping gave %+v", got)
		}
	})
}

// plainDownload runs one of two streams, at 8 kbit/s, as a plain client would.
func plainDownload(t *testing.T, dialer transport.Dialer, stream uint32, length time.Duration) {
	line, h := must(dialer.Dial(t.Context())), frame.Header{Type: frame.Hello, Flags: frame.Download | frame.TCPMode, Stream: stream}
	defer line.Close()
	must(line.Write(h.Frame(frame.EncodeBody(frame.HelloBody{
		DurationMillis: uint32(length / ms), IntervalMillis: 1000, PayloadSize: 100, Rate: 8000, Streams: 2, Stream: stream,
	}))))
	time.Sleep(length + 100*ms)
}

func TestOnTestGroupsAPlainClientsStreams(t *testing.T) {
	for name, c := range map[string]struct {
		streams []uint32
		gap     time.Duration
		want    []string
	}{
		"one after another":   {[]uint32{0, 1}, time.Second, []string{""}},
		"two tests at once":   {[]uint32{0, 0, 1, 1}, 300 * ms, []string{"", ""}},
		"the second too late": {[]uint32{0, 1}, 3 * time.Second, []string{"1 of its 2 streams came", "1 of its 2 streams came"}},
	} {
		virtual(t, name, func(t *testing.T) {
			var errs collected[string]
			dialer := serveStreams(t, &speedtest.Server{OnTest: func(res *speedtest.Result) { errs.add(res.Error) }}, shortPath())
			for _, stream := range c.streams {
				plainDownload(t, dialer, stream, ms)
				time.Sleep(c.gap)
			}
			if got := errs.take(); !slices.Equal(got, c.want) {
				t.Errorf("the results' errors are %q", got)
			}
		})
	}
}

func TestAStreamThatStartsLateHasIntervalsOfItsOwn(t *testing.T) {
	virtual(t, "plain", func(t *testing.T) {
		var rates collected[speedtest.Rate]
		dialer := serveStreams(t, &speedtest.Server{OnInterval: func(r *speedtest.Request, _ speedtest.Direction, i stats.Interval) {
			if r.Stream == 1 {
				rates.add(i.Rate)
			}
		}}, shortPath())
		go plainDownload(t, dialer, 0, 3*time.Second)
		time.Sleep(1500 * ms)
		plainDownload(t, dialer, 1, 3*time.Second)
		if got := rates.take(); !slices.Equal(got, []speedtest.Rate{8000, 8000, 8000}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestASlowCallbackHoldsNoPlaceAndStarvesNoDirection(t *testing.T) {
	virtual(t, "cancelled", func(t *testing.T) {
		var directions collected[speedtest.Direction]
		server := &speedtest.Server{OnInterval: func(_ *speedtest.Request, d speedtest.Direction, _ stats.Interval) {
			directions.add(d)
			time.Sleep(2 * time.Second)
		}}
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		_, _ = attempt(ctx, t, speedtest.Config{Direction: speedtest.Bidirectional, Rate: mbit}, serveStreams(t, server, shortPath()))
		if time.Sleep(100 * ms); server.Stats().ActiveLines != 0 {
			t.Error("the line has kept its place")
		}
		if got := directions.take(); got[2] == got[3] {
			t.Errorf("the intervals came in the order %v", got)
		}
	})
}

func TestTheDirectionThatEndsLaterHasTheLastInterval(t *testing.T) {
	fast, slow := netsim.Link{Delay: ms, Rate: 20 * mbit}, netsim.Link{Delay: ms, Rate: 2 * mbit, Queue: 400 * ms}
	for later, links := range map[speedtest.Direction]netsim.Config{speedtest.Upload: {Up: slow, Down: fast}, speedtest.Download: {Up: fast, Down: slow}} {
		virtual(t, string(later), func(t *testing.T) {
			var last speedtest.Direction
			succeed(t, speedtest.Config{
				Mode: speedtest.UDP, Direction: speedtest.Bidirectional, Duration: 3 * time.Second,
				OnInterval: func(d speedtest.Direction, _ stats.Interval) { last = d },
			}, serveDatagrams(t, new(speedtest.Server), must(netsim.New(links))))
			if last != later {
				t.Errorf("the last interval is the %s's", last)
			}
		})
	}
}

func TestAServersIntervalsAreTheClients(t *testing.T) {
	for name, slow := range map[string]time.Duration{"quick": 0, "slow": 1900 * ms} {
		virtual(t, name, func(t *testing.T) {
			var intervals collected[stats.Interval]
			server := &speedtest.Server{OnInterval: func(_ *speedtest.Request, _ speedtest.Direction, i stats.Interval) {
				time.Sleep(slow)
				intervals.add(i)
			}}
			dialer := serveStreams(t, server, symmetric(netsim.Link{Delay: ms, Rate: 10 * mbit}))
			want := succeed(t, speedtest.Config{Duration: 5 * time.Second, Warmup: 2 * time.Second}, dialer).Upload.Intervals
			got := intervals.take()
			if len(got) != len(want) {
				t.Fatalf("%d intervals, and at the client %d", len(got), len(want))
			}
			for i := range got {
				if got[i].Bytes != want[i].Bytes || got[i].Rate != want[i].Rate {
					t.Errorf("got %+v, and at the client %+v", got[i], want[i])
				}
			}
		})
	}
}

// A resending line reports 100 retransmits a second.
type resending struct {
	net.Conn
	since time.Time
}

func (l resending) PathStats() *stats.Path {
	return &stats.Path{Protocol: "tcp", Retransmits: int64(time.Since(l.since) / (10 * ms))}
}

func TestRetransmitsFallInTheirOwnIntervals(t *testing.T) {
	virtual(t, "behind a deep queue", func(t *testing.T) {
		client, far := symmetric(netsim.Link{Delay: ms, Rate: mbit, SendBuffer: 400_000}).Pipe()
		go new(speedtest.Server).ServeLine(t.Context(), resending{far, time.Now()}) //nolint:errcheck // the client's result tells
		config := speedtest.Config{Direction: speedtest.Bidirectional, Duration: 8 * time.Second, PayloadSize: 1000}
		for direction, flow := range succeed(t, config, transport.Single(resending{client, time.Now()})).Flows {
			for _, interval := range flow.Intervals[:8] {
				near(t, fmt.Sprint(direction, "'s retransmits at ", interval.Start), *interval.Retransmits, 100, 0.02)
			}
		}
	})
}

func TestAClientsPanicSurfacesAtOnceAndLeavesNothing(t *testing.T) {
	run := func(config speedtest.Config) func(transport.Dialer) {
		config.Streams, config.Latency, config.Rate = 2, true, mbit
		return func(d transport.Dialer) { _, _ = must(speedtest.NewClient(config, d)).Run(context.Background()) }
	}
	for name, f := range map[string]func(transport.Dialer){
		"OnStart":    run(speedtest.Config{OnStart: func() { panic("ours") }}),
		"OnInterval": run(speedtest.Config{OnInterval: func(speedtest.Direction, stats.Interval) { panic("ours") }}),
		"OnProbe": func(d transport.Dialer) {
			_, _ = speedtest.Ping(context.Background(), speedtest.PingConfig{OnProbe: func(stats.Probe) { panic("ours") }}, d)
		},
	} {
		// The bubble fails if a goroutine is left.
		virtual(t, name, func(t *testing.T) {
			server, began := new(speedtest.Server), time.Now()
			dialer := servePackets(t, server, shortPath())
			defer func() {
				value, took := recover(), time.Since(began)
				if time.Sleep(100 * ms); value != "ours" || took > 3*time.Second || server.Stats().ActiveLines != 0 {
					t.Errorf("%v after %v, with %+v", value, took, server.Stats())
				}
			}()
			f(dialer)
		})
	}
}

func TestAServersPanicEndsOnlyItsLine(t *testing.T) {
	for _, name := range []string{"Admit", "OnInterval", "OnResult", "OnTest"} {
		virtual(t, name, func(t *testing.T) {
			var calls atomic.Int64
			var log bytes.Buffer
			in := func(callback string) {
				if callback == name && calls.Add(1) == 1 {
					panic("a secret")
				}
			}
			server := &speedtest.Server{
				Limits: speedtest.Limits{MaxLines: 1}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
				Admit:      func(context.Context, *speedtest.Request) error { in("Admit"); return nil },
				OnInterval: func(*speedtest.Request, speedtest.Direction, stats.Interval) { in("OnInterval") },
				OnResult:   func(*speedtest.Request, *speedtest.Result) { in("OnResult") },
				OnTest:     func(*speedtest.Result) { in("OnTest") },
			}
			dialer, config := serveStreams(t, server, shortPath()), speedtest.Config{Duration: 3 * time.Second, Rate: mbit}
			_, err := attempt(t.Context(), t, config, dialer)
			if fails := name == "Admit" || name == "OnInterval"; (err != nil) != fails || strings.Contains(fmt.Sprint(err), "secret") {
				t.Errorf("the client got %v", err)
			}
			time.Sleep(time.Second)
			succeed(t, config, dialer)
			time.Sleep(time.Second)
			if synctest.Wait(); !strings.Contains(log.String(), "a secret") {
				t.Errorf("the log has %s", &log)
			}
		})
	}
}

func TestValidateSaysWhatNewClientWould(t *testing.T) {
	bad, ok := errors.AsType[*speedtest.ConfigError](speedtest.Config{Timeout: time.Second}.Validate())
	if err := (speedtest.Config{}).Validate(); err != nil || !ok || bad.Field != "Timeout" {
		t.Errorf("got %v and %v", err, bad)
	}
}
