package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// A severable is a client's lines, which a test can break in several ways.
type severable struct {
	mu    sync.Mutex
	lines []net.Conn
	dark  atomic.Bool
}

// A severableLine carries nothing either way once its path is dark.
type severableLine struct {
	net.Conn
	dark *atomic.Bool
}

func (l severableLine) Write(b []byte) (int, error) {
	if l.dark.Load() {
		time.Sleep(10 * ms) // or an unpaced sender would stop the clock
		return len(b), nil
	}
	return l.Conn.Write(b)
}

func (l severableLine) Read(b []byte) (int, error) {
	for {
		if n, err := l.Conn.Read(b); err != nil || !l.dark.Load() {
			return n, err
		}
	}
}

func (s *severable) wrap(c net.Conn) transport.Line {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, c)
	if datagrams, ok := c.(transport.DatagramLine); ok {
		return transport.AsDatagrams(severableLine{c, &s.dark}, datagrams.MaxDatagramSize())
	}
	return severableLine{c, &s.dark}
}

func (s *severable) closeLines() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range s.lines {
		_ = line.Close()
	}
}

var cutShortCauses = []string{"cancelled", "server closed", "route lost", "line closed"}

// cutShort runs a test that ends for a cause, so long after it starts. It returns
// the client's result and the server's.
func cutShort(t *testing.T, config speedtest.Config, serve serveFunc, path *netsim.Path, cause string, after time.Duration) []*speedtest.Result {
	var mu sync.Mutex
	var results []*speedtest.Result
	server := &speedtest.Server{OnResult: func(_ *speedtest.Request, res *speedtest.Result) {
		mu.Lock()
		defer mu.Unlock()
		results = append(results, res)
	}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var lines severable
	cut := map[string]func(){
		"cancelled": cancel, "server closed": func() { _ = server.Close() },
		"route lost": func() { lines.dark.Store(true) }, "line closed": lines.closeLines,
	}[cause]
	config.OnStart = func() { time.AfterFunc(after, cut) }
	res, _ := attempt(ctx, t, config, wrapped(serve(t, server, path), lines.wrap))
	time.Sleep(2 * time.Minute)
	synctest.Wait()
	mu.Lock()
	defer mu.Unlock()
	return append([]*speedtest.Result{res}, results...)
}

func TestNoFigureIsAboveThePathHoweverATestEnds(t *testing.T) {
	var failed, timed int
	for seed := range seeds(400) {
		cause := cutShortCauses[seed%4]
		virtual(t, fmt.Sprint(seed, " ", cause), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			up, down, config := randomLink(random), randomLink(random), randomConfig(random)
			serve := pick(random, nil, serveDatagrams, servePackets) // nil is a stream
			if config.Plain = config.Bytes == 0 && !config.Incompressible && random.IntN(5) == 0; config.Plain {
				serve = nil
			}
			if up.Rate*down.Rate > 0 && random.IntN(2) == 0 {
				serve, config.Rate, config.PayloadSize = nil, speedtest.Unlimited, pick(random, 1000, 50_000)
			}
			var count ledger
			path := count.path(up, down, seed)
			if serve == nil {
				serve, path = serveStreams, streamPath(up, down, seed)
			}
			after := time.Duration(random.Int64N(int64(pick(random, 20*ms, config.Warmup+config.Duration))))
			results := cutShort(t, config, serve, path, cause, after)
			for _, res := range results {
				for direction, flow := range res.Flows {
					link, carried := up, count.up.Counts()
					if direction == speedtest.Download {
						link, carried = down, count.down.Counts()
					}
					checkPartial(t, res, flow, link)
					if r := flow.Receiver; res.Settings.CountsLoss() && (r.Packets > carried.Delivered || r.Lost > carried.Sent-r.Packets) {
						t.Errorf("%s: the receiver has %+v, and the link %+v", direction, r, carried)
					}
				}
			}
			if !results[0].Success {
				if failed++; only(results[0]).Timing != "" {
					timed++
				}
			}
		})
	}
	if failed < int(seeds(400))/2 || timed < failed/10 {
		t.Errorf("only %d tests were cut short, and %d of those had a rate", failed, timed)
	}
}

// checkPartial checks a flow's rate and intervals against its link and its target.
func checkPartial(t *testing.T, res *speedtest.Result, flow *speedtest.Flow, link netsim.Link) {
	t.Helper()
	target := res.Settings.Rate * speedtest.Rate(len(res.Streams))
	if link.Rate > 0 && flow.Rate > link.Rate || target > 0 && flow.Rate > target || (flow.Rate > 0) != (flow.Timing != "") {
		t.Errorf("%.0f bit/s on a link of %v with a target of %v, timed by %q", flow.Rate, link.Rate, target, flow.Timing)
	}
	if n := len(flow.Intervals); n > 0 && flow.Intervals[n-1].End == flow.Intervals[n-1].Start {
		t.Errorf("the last interval took no time: %+v", flow.Intervals[n-1])
	}
}

func TestATestCutShortInItsFirstSecondReadsItsRate(t *testing.T) {
	for _, cause := range cutShortCauses {
		t.Run(cause, func(t *testing.T) {
			eachWay(t, func(t *testing.T, direction speedtest.Direction) {
				config := speedtest.Config{Direction: direction, Rate: 10 * mbit}
				path := symmetric(netsim.Link{Delay: ms, Rate: 10_000 * mbit})
				near(t, "after 0.8 s", only(cutShort(t, config, serveStreams, path, cause, 800*ms)[0]).Rate, 10*mbit, 0.001)
				// One frame shows only how fast the last hop is.
				config.Rate, config.Bytes = speedtest.Unlimited, 1<<30
				if flow := only(cutShort(t, config, serveStreams, path, cause, 3*ms)[0]); flow.Rate != 0 || flow.Timing != "" {
					t.Errorf("after 3 ms: %v, timed by %q", flow.Rate, flow.Timing)
				}
			})
		})
	}
}

func TestBytesHeldBackAndLetGoTogetherAreNoFaster(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		// It is as if a slow path ended in a proxy that forwards whole files.
		path := symmetric(netsim.Link{Delay: ms, Script: func(d netsim.Datagram) netsim.Fault {
			if h := headerOf(d.Data); h.Type == frame.Data && h.Flags&frame.Warmup == 0 {
				return netsim.Fault{Delay: 200*ms + time.Duration(h.Sequence)*time.Microsecond}
			}
			return netsim.Fault{}
		}})
		config := speedtest.Config{Direction: direction, Rate: speedtest.Unlimited, Bytes: 250_000, PayloadSize: 1000}
		dialer := serveDatagrams(t, new(speedtest.Server), path)
		near(t, "rate", only(succeed(t, config, dialer)).Rate, 10*mbit, 0.01)
		config.Rate, config.Warmup = 10_000*mbit, ms
		near(t, "after a warm-up", only(succeed(t, config, dialer)).Rate, 10*mbit, 0.01)
	})
}

func TestADownloadThatIsStoppedAfterItsTimeIsServed(t *testing.T) {
	for after, served := range map[time.Duration]bool{1500 * ms: false, 2500 * ms: true} {
		virtual(t, after.String(), func(t *testing.T) {
			path := streamPath(netsim.Link{Delay: 5 * ms}, netsim.Link{Delay: 5 * ms, Rate: 1 * mbit, SendBuffer: 4 << 20}, 1)
			config := speedtest.Config{Direction: speedtest.Download, Duration: 2 * time.Second}
			if results := cutShort(t, config, serveStreams, path, "cancelled", after); results[0].Success || results[1].Success != served {
				t.Errorf("the client has %q, and the server %q", results[0].Error, results[1].Error)
			}
		})
	}
}
