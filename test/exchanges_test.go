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

var exchangeWorkloads = []speedtest.Workload{speedtest.RequestResponse, speedtest.Connections}

// netsimLines are the ways in which a server takes netsim's lines.
var netsimLines = map[string]func(testing.TB, *speedtest.Server, *netsim.Path) transport.Dialer{
	"streams": serveStreams, "datagrams": serveDatagrams, "packets": servePackets,
}

// eachExchange runs f in virtual time for both workloads on each kind of line.
func eachExchange(t *testing.T, f func(t *testing.T, workload speedtest.Workload, kind string)) {
	t.Helper()
	for _, workload := range exchangeWorkloads {
		for kind := range netsimLines {
			virtual(t, string(workload)+"/"+kind, func(t *testing.T) { f(t, workload, kind) })
		}
	}
}

func checkExchangeIntervals(t testing.TB, e *stats.Exchanges) {
	t.Helper()
	var count, failed int64
	var end time.Duration
	for _, i := range e.Intervals {
		if i.Start != end || i.End <= i.Start || i.Count < 0 || i.Failed < 0 || (i.RTT == nil) != (i.Count == 0) {
			t.Errorf("interval %+v follows one that ended at %v", i, end)
		}
		count, failed, end = count+i.Count, failed+i.Failed, i.End
	}
	if count != e.Count || failed != e.Failed {
		t.Errorf("intervals hold %d exchanges and %d failures, and the totals %d and %d", count, failed, e.Count, e.Failed)
	}
}

// dialTime returns how long the dialer's lines take to open.
func dialTime(t *testing.T, d transport.Dialer) time.Duration {
	began := time.Now()
	defer must(d.Dial(t.Context())).Close()
	return time.Since(began)
}

func TestExchangesTakeWhatTheDelayDictates(t *testing.T) {
	for _, delay := range []time.Duration{7 * ms, 300 * ms} {
		eachExchange(t, func(t *testing.T, workload speedtest.Workload, kind string) {
			d, each := netsimLines[kind](t, new(speedtest.Server), symmetric(netsim.Link{Delay: delay})), 2*delay
			if workload == speedtest.Connections {
				each += dialTime(t, d)
			}
			for _, c := range []speedtest.Config{{Streams: 1}, {Streams: 3, Warmup: 250 * ms}, {Streams: 3, PerSecond: 20}, {Streams: 2, PerSecond: 7.5, Warmup: time.Second}} {
				c.Workload, c.Duration = workload, 2*time.Second
				var live []stats.ExchangeInterval
				c.OnExchanges = func(i stats.ExchangeInterval) { live = append(live, i) }
				res, rate := succeed(t, c, d), float64(c.Streams)/each.Seconds()
				e := res.Exchanges
				if c.PerSecond > 0 {
					if rate = float64(c.Streams) * c.PerSecond; e.Count != int64(2*rate) {
						t.Errorf("%+v: %d were answered", c, e.Count)
					}
				}
				near(t, fmt.Sprintf("%+v: the rate", c), e.PerSecond, rate, 1e-6)
				if r := e.RTT; r.Min != each || r.P50 != each || r.P99 != each || r.Max != each || e.Failed != 0 || len(res.Findings) > 0 {
					t.Errorf("%+v: each should take %v: %+v, %d failed, %v", c, each, r, e.Failed, res.Findings)
				}
				if len(live) != 2 || live[0].Count != e.Intervals[0].Count || res.Upload != nil || res.Settings.Workload != workload || res.Settings.PerSecond != c.PerSecond {
					t.Errorf("%+v: intervals %+v of %+v", c, live, res)
				}
			}
		})
	}
}

// A watchedLine counts its keepalives and the like.
type watchedLine struct {
	net.Conn
	others *atomic.Int64
}

func (l watchedLine) Write(b []byte) (int, error) {
	if h := headerOf(b); h.Type == frame.Start || h.Type == frame.Progress {
		l.others.Add(1)
	}
	return l.Conn.Write(b)
}

// With Nagle's algorithm on, a proxy would hold back the request or reply behind such a frame.
func TestNoOtherFrameComesBetweenExchanges(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		others, path, server := new(atomic.Int64), symmetric(netsim.Link{Delay: 10 * ms}), new(speedtest.Server)
		d := transport.DialerFunc(func(context.Context) (transport.Line, error) {
			near, far := path.Pipe()
			go server.ServeLine(t.Context(), watchedLine{far, others}) //nolint:errcheck // the client is told
			return watchedLine{near, others}, nil
		})
		succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, Duration: 2 * time.Minute, PerSecond: 1, OnExchanges: func(i stats.ExchangeInterval) {
			if i.End == 119*time.Second && others.Load() > 0 {
				t.Errorf("there were %d", others.Load())
			}
		}}, d)
		time.Sleep(time.Second)
	})
}

func TestLargeExchangesTakeWhatTheRateDictates(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		d := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 10 * ms, Rate: mbit}))
		res := succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, PayloadSize: 1 << 20, ReplySize: 8 << 20, Duration: time.Second, Verify: true}, d)
		near(t, "a round trip", res.Exchanges.RTT.P50, 9<<20*8*time.Microsecond, 0.01)
	})
}

func TestAStallShowsInThePercentilesOfAPacedRun(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		virtual(t, string(workload), func(t *testing.T) {
			link := netsim.Link{Delay: 5 * ms}
			path := symmetric(link)
			config := speedtest.Config{Workload: workload, Duration: 5 * time.Second, PerSecond: 1000, OnStart: func() {
				interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 2*time.Second, time.Second)
			}}
			res := succeed(t, config, serveStreams(t, new(speedtest.Server), path))
			// A fifth of the requests fell due in the stall, and waited for what was left of it.
			e := res.Exchanges
			near(t, "p90", e.RTT.P90, 500*ms, 0.15)
			near(t, "p99", e.RTT.P99, 950*ms, 0.05)
			near(t, "the stall", e.LongestStall.Length, time.Second, 0.05)
			near(t, "its start", e.LongestStall.Start, 2*time.Second, 0.01)
			if e.Count != 5000 || e.RTT.P50 > 25*ms || !hasFinding(res, speedtest.FindingOutage) || res.Check(speedtest.Bounds{MaxP99: 100 * ms}) == nil {
				t.Errorf("%+v, %+v, %v", e, e.RTT, res.Findings)
			}
		})
	}
}

func TestAPathThatFallsBehindTheScheduleIsNamed(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		// It carries 100 requests a second.
		d := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms, Rate: 100 * 8 * (frame.HeaderSize + 5000)}))
		began := time.Now()
		res := succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, PayloadSize: 5000, ReplySize: 1, Duration: 2 * time.Second, PerSecond: 1000}, d)
		e := res.Exchanges
		near(t, "the rate", e.PerSecond, 100, 0.02)
		if e.Count+e.Failed != 2000 || time.Since(began) > 9*time.Second || !hasFinding(res, speedtest.FindingFailedExchanges) || !hasFinding(res, speedtest.FindingSenderShort) {
			t.Errorf("after %v: %+v, %v", time.Since(began), e, res.Findings)
		}
		if res.Check(speedtest.Bounds{MaxP99: time.Hour}) == nil {
			t.Error("the slowest exchanges are unknown, and a bound on p99 was met")
		}
	})
}

// isExchange reports whether a datagram is a measured request or reply.
func isExchange(datagram []byte) bool { return isMeasured(headerOf(datagram)) }

func TestEveryLostExchangeIsCountedAndTheStreamGoesOn(t *testing.T) {
	for seed := range uint64(8) {
		for _, workload := range exchangeWorkloads {
			virtual(t, fmt.Sprint(workload, "/", seed), func(t *testing.T) {
				var requests int64
				answered := map[[2]uint64]bool{}
				up := netsim.Link{Delay: 10 * ms, Jitter: 5 * ms, Loss: 0.05, Duplicate: 0.05, Reorder: 0.05, ReorderDelay: 60 * ms}
				down := up
				up.Observe = func(e netsim.Event) {
					if isExchange(e.Data) && !e.Duplicate {
						requests++
					}
				}
				down.Observe = func(e netsim.Event) {
					if h := headerOf(e.Data); isMeasured(h) && e.Fate == netsim.Delivered {
						answered[[2]uint64{uint64(h.Stream), h.Sequence}] = true
					}
				}
				path := must(netsim.New(netsim.Config{Up: up, Down: down, Seed: seed}))
				config := speedtest.Config{Workload: workload, Streams: 3, Duration: 5 * time.Second, Warmup: 300 * ms, Interval: 20 * ms, PerSecond: float64(seed % 2 * 100), Verify: true}
				res := succeed(t, config, netsimLines[[]string{"packets", "datagrams"}[seed/2%2]](t, new(speedtest.Server), path))
				path.Counts() // which waits for the observers
				if e := res.Exchanges; e.Count != int64(len(answered)) || e.Count+e.Failed != requests || e.Failed == 0 || e.Count < 200 || e.RTT.Max < 60*ms {
					t.Errorf("of %d requests %d were answered; the result has %d, and %d failed, in at most %v", requests, len(answered), e.Count, e.Failed, e.RTT.Max)
				}
				if err := res.Check(speedtest.Bounds{MaxP99: time.Second, MaxLoss: new(0.3)}); err != nil || res.Check(speedtest.Bounds{MaxLoss: new(0.01)}) == nil {
					t.Errorf("the gates: %v", err)
				}
			})
		}
	}
}

func TestExchangesOutlastAnOutageAndANewPort(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		config := speedtest.Config{Workload: speedtest.RequestResponse, ReplySize: 1000, Duration: 8 * time.Second, OnStart: func() {
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, time.Second, time.Second)
			time.AfterFunc(4*time.Second, func() { path.Rebind(true) })
		}}
		res := succeed(t, config, servePackets(t, new(speedtest.Server), path))
		e := res.Exchanges
		near(t, "the last second's count", e.Intervals[7].Count, 100, 0.02)
		if e.Failed == 0 || e.LongestStall.Length < time.Second || e.PerSecond > 88 || !hasFinding(res, speedtest.FindingOutage) {
			t.Errorf("%+v, %v", e, res.Findings)
		}
	})
}

func TestAPathThatDiesLowersTheRate(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms, Script: onMeasured(func(sequence uint64) netsim.Fault { return netsim.Fault{Drop: sequence > 100} })}
		res := succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, Duration: 4 * time.Second}, servePackets(t, new(speedtest.Server), symmetric(link)))
		near(t, "the rate", res.Exchanges.PerSecond, 25, 0.001)
		near(t, "the stall", res.Exchanges.LongestStall.Length, 3*time.Second, 0.001)
	})
}

// withReplies returns a path of datagrams whose measured replies meet faults.
func withReplies(delay time.Duration, fault func(n int) netsim.Fault) *netsim.Path {
	n := 0
	return must(netsim.New(netsim.Config{Up: netsim.Link{Delay: delay}, Down: netsim.Link{Delay: delay, Script: onMeasured(func(uint64) netsim.Fault {
		n++
		return fault(n)
	})}}))
}

func TestALostExchangeCostsOnlyItsOwnWait(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		for _, lost := range []int{1, 5, 500} {
			virtual(t, fmt.Sprint(workload, "/", lost), func(t *testing.T) {
				path := withReplies(100*time.Microsecond, func(n int) netsim.Fault { return netsim.Fault{Drop: n == lost} })
				e := succeed(t, speedtest.Config{Workload: workload, Bytes: 500 * 64}, servePackets(t, new(speedtest.Server), path)).Exchanges
				if near(t, "the time", e.Elapsed, 499*200*time.Microsecond+10*ms, 0.001); e.Count != 499 || e.LongestStall.Length > 11*ms {
					t.Errorf("%+v, %+v", e, e.LongestStall)
				}
			})
		}
	}
}

func TestALateReplyIsNoFailureAndNoBacklog(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		virtual(t, string(workload), func(t *testing.T) {
			path := withReplies(5*ms, func(n int) netsim.Fault {
				return netsim.Fault{Delay: map[bool]time.Duration{true: 400 * ms}[n%20 == 0]}
			})
			res := succeed(t, speedtest.Config{Workload: workload, PerSecond: 100}, servePackets(t, new(speedtest.Server), path))
			if near(t, "p99", res.Exchanges.RTT.P99, 410*ms, 0.01); res.Exchanges.Count != 1000 || len(res.Findings) > 0 {
				t.Errorf("%+v, %v", res.Exchanges, res.Findings)
			}
		})
	}
}

func TestAStreamBacksOffInAnOutage(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		virtual(t, string(workload), func(t *testing.T) {
			path := withReplies(ms, func(n int) netsim.Fault { return netsim.Fault{Drop: n > 100} })
			res := succeed(t, speedtest.Config{Workload: workload, Duration: 5 * time.Second}, servePackets(t, new(speedtest.Server), path))
			// It waits 10, 20, 40 ms and so on to 640, and then four times a second.
			if res.Exchanges.Failed != 11 || res.Check(speedtest.Bounds{MaxP99: time.Hour}) == nil {
				t.Errorf("%+v", res.Exchanges)
			}
		})
	}
}

func TestMuchLossDoesNotHoldUpNewConnections(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		path := withReplies(ms, func(n int) netsim.Fault { return netsim.Fault{Drop: n%2 == 0} })
		e := succeed(t, speedtest.Config{Workload: speedtest.Connections, PerSecond: 500, Duration: 3 * time.Second}, servePackets(t, new(speedtest.Server), path)).Exchanges
		if e.Failed != 750 || e.RTT.Max != 2*ms {
			t.Errorf("%+v, %+v", e, e.RTT)
		}
	})
}

func TestOnlyTrueSilenceCounts(t *testing.T) {
	virtual(t, "the warm-up's replies", func(t *testing.T) {
		d := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 3 * time.Second / 2}))
		res := succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, PerSecond: 100, Warmup: 4 * time.Second, Duration: time.Second, ConnectTimeout: time.Minute}, d)
		near(t, "the stall", res.Exchanges.LongestStall.Length, 10*ms, 0.01)
	})
	virtual(t, "a slow schedule, and slow replies", func(t *testing.T) {
		d := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Rate: mbit}))
		if e := succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, PerSecond: 0.01, ReplySize: 1 << 20, Bytes: 3 * 64}, d).Exchanges; e.Count != 3 {
			t.Errorf("%+v", e)
		}
	})
	virtual(t, "the end, after a longer one", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		ctx, cancel := context.WithCancel(t.Context())
		defer time.Sleep(time.Minute)
		res, _ := attempt(ctx, t, speedtest.Config{Workload: speedtest.RequestResponse, Duration: time.Minute, OnStart: func() {
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, time.Second, 4*time.Second)
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 7*time.Second, 4*time.Second)
			time.AfterFunc(10*time.Second, cancel)
		}}, serveStreams(t, new(speedtest.Server), path))
		near(t, "the rate", res.Exchanges.PerSecond, 30, 0.01)
	})
}

// A slowCloser counts the lines that have yet to close.
type slowCloser struct {
	net.Conn
	open *atomic.Int64
}

func (c slowCloser) Close() error {
	time.Sleep(time.Second)
	c.open.Add(-1)
	return c.Conn.Close()
}

func TestConnectionsThatCloseSlowlyDoNotPileUp(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		var open atomic.Int64
		defer time.Sleep(time.Minute)
		succeed(t, speedtest.Config{Workload: speedtest.Connections, Duration: 3 * time.Second}, wrapped(serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms})), func(c net.Conn) transport.Line {
			if n := open.Add(1); n == 6 {
				t.Errorf("%d lines are open", n)
			}
			return slowCloser{c, &open}
		}))
	})
}

// meddler passes on what meddle makes of each write after the first few.
type meddler struct {
	net.Conn
	writes *atomic.Int64
	meddle func(b []byte) []byte
}

func (m meddler) Write(b []byte) (int, error) {
	if !isExchange(b) || m.writes.Add(1) != 5 {
		return m.Conn.Write(b)
	}
	changed := m.meddle(slices.Clone(b))
	if changed == nil {
		return len(b), m.Close()
	}
	_, err := m.Conn.Write(changed)
	return len(b), err
}

type meddlingListener struct {
	net.Listener
	meddler
}

func (l meddlingListener) Accept() (conn net.Conn, err error) {
	l.Conn, err = l.Listener.Accept()
	return l.meddler, err
}

func (l meddlingListener) Close() error { return l.Listener.Close() }

// meddled returns a dialer whose fifth request, or else reply, is changed. Nil closes its line.
func meddled(t *testing.T, direction speedtest.Direction, meddle func([]byte) []byte) transport.Dialer {
	ln, d := symmetric(netsim.Link{Delay: ms}).Listen()
	server, writes := new(speedtest.Server), new(atomic.Int64)
	if direction == speedtest.Upload {
		d = wrapped(d, func(c net.Conn) transport.Line { return meddler{c, writes, meddle} })
	} else {
		ln = meddlingListener{ln, meddler{nil, writes, meddle}}
	}
	serving(t, server, func() error { return server.Serve(ln) })
	return d
}

func TestDamageToAnExchangeIsFound(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			config := speedtest.Config{Workload: workload, Bytes: 640, Verify: true}
			_, err := attempt(t.Context(), t, config, meddled(t, direction, func(b []byte) []byte { b[frame.HeaderSize+7] ^= 1; return b }))
			if found, _ := errors.AsType[*speedtest.CorruptionError](err); found == nil || *found != (speedtest.CorruptionError{Direction: direction, Sequence: 5, Offset: 7}) {
				t.Errorf("%s: %v", workload, err)
			}
			// No bit of a header can change unnoticed, but for that of the stream, which the body shows.
			for bit := range 8 * frame.HeaderSize {
				res, err := attempt(t.Context(), t, config, meddled(t, direction, func(b []byte) []byte { b[bit/8] ^= 1 << (bit % 8); return b }))
				if err == nil && res.Exchanges.Failed == 0 {
					t.Errorf("%s: bit %d of a header changed, and all went well", workload, bit)
				}
			}
		})
	}
}

func TestDamageToARequestIsFoundOnASharedSocket(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		virtual(t, string(workload), func(t *testing.T) {
			d := wrapped(servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms})), func(c net.Conn) transport.Line {
				writes := new(atomic.Int64)
				writes.Store(4)
				return transport.AsDatagrams(meddler{c, writes, func(b []byte) []byte { b[len(b)-1]++; return b }}, 1200)
			})
			if _, err := attempt(t.Context(), t, speedtest.Config{Workload: workload, Bytes: 640, Verify: true}, d); !errors.Is(err, speedtest.ErrCorrupt) {
				t.Error(err)
			}
		})
	}
}

func TestALineThatClosesFailsItsStreamOrItsExchange(t *testing.T) {
	closeIt := func([]byte) []byte { return nil }
	virtual(t, "", func(t *testing.T) {
		res, err := attempt(t.Context(), t, speedtest.Config{Workload: speedtest.RequestResponse, Streams: 2, Duration: time.Second}, meddled(t, speedtest.Download, closeIt))
		if e := res.Exchanges; err == nil || !strings.Contains(err.Error(), "closed during the exchanges") || e.Failed != 1 || e.Count < 500 || (res.Streams[0].Error == "") == (res.Streams[1].Error == "") {
			t.Errorf("%v, with %+v", err, e)
		}
		res = succeed(t, speedtest.Config{Workload: speedtest.Connections, Bytes: 640}, meddled(t, speedtest.Download, closeIt))
		if e := res.Exchanges; e.Count != 9 || e.Failed != 1 || !strings.Contains(fmt.Sprint(res.Findings), "closed before the reply") {
			t.Errorf("%+v, %v", e, res.Findings)
		}
	})
}

func TestAReplyThatNeverComesEndsTheTest(t *testing.T) {
	swallow := func([]byte) []byte { return []byte{} }
	virtual(t, "", func(t *testing.T) {
		res, err := attempt(t.Context(), t, speedtest.Config{Workload: speedtest.RequestResponse, Duration: time.Second}, meddled(t, speedtest.Download, swallow))
		if !errors.Is(err, speedtest.ErrTimeout) || res.Exchanges.Count != 4 || time.Since(res.Start) > 35*time.Second {
			t.Errorf("after %v: %v", time.Since(res.Start), err)
		}
		res = succeed(t, speedtest.Config{Workload: speedtest.Connections, Bytes: 640, ConnectTimeout: time.Second}, meddled(t, speedtest.Download, swallow))
		if res.Exchanges.Failed != 1 || !strings.Contains(fmt.Sprint(res.Findings), "timed out after 1s") {
			t.Errorf("%+v, %v", res.Exchanges, res.Findings)
		}
	})
}

func TestStoppedExchangesKeepTheirFigures(t *testing.T) {
	eachExchange(t, func(t *testing.T, workload speedtest.Workload, kind string) {
		server := new(speedtest.Server)
		d := netsimLines[kind](t, server, symmetric(netsim.Link{Delay: 10 * ms}))
		ctx, cancel := context.WithTimeout(t.Context(), 1505*ms)
		defer cancel()
		res, err := attempt(ctx, t, speedtest.Config{Workload: workload, Streams: 2}, d)
		if e := res.Exchanges; !errors.Is(err, context.DeadlineExceeded) || e.Failed != 0 || time.Since(res.Start) > 1600*ms {
			t.Fatalf("after %v: %v, with %+v", time.Since(res.Start), err, e)
		}
		near(t, "the rate", res.Exchanges.PerSecond, 2/res.Exchanges.RTT.P50.Seconds(), 0.001)
		if time.Sleep(time.Second); server.Stats().ActiveLines != 0 {
			t.Errorf("the server has %+v", server.Stats())
		}
	})
}

// after gives the first line from one dialer, and the rest from another.
func after(first, rest transport.Dialer) transport.Dialer {
	var dialled atomic.Bool
	return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
		if dialled.Swap(true) {
			return rest.Dial(ctx)
		}
		return first.Dial(ctx)
	})
}

func TestRunningOutOfPortsIsNotBlamedOnThePath(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	onePort := net.Dialer{LocalAddr: taken.Addr()}
	res, err := attempt(t.Context(), t, speedtest.Config{Workload: speedtest.Connections}, after(transport.TCP(addr), transport.DialContext(onePort.DialContext, "tcp", addr)))
	if err == nil || !strings.Contains(err.Error(), "run out of local ports") || res.Exchanges.Failed != 0 || res.Exchanges.Elapsed != 0 {
		t.Errorf("%v, with %+v", err, res.Exchanges)
	}
}

func TestOnlyNewConnectionsNeedOneServerAndSeveralLines(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: ms})
		one, another := serveStreams(t, new(speedtest.Server), path), serveStreams(t, new(speedtest.Server), path)
		succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, Streams: 2, Duration: time.Second}, after(one, another))
		succeed(t, speedtest.Config{Workload: speedtest.RequestResponse, Duration: time.Second}, transport.Single(must(one.Dial(t.Context()))))
		config := speedtest.Config{Workload: speedtest.Connections, Duration: time.Second}
		if _, err := attempt(t.Context(), t, config, after(one, another)); err == nil || !strings.Contains(err.Error(), "another server") {
			t.Error(err)
		}
		if _, err := attempt(t.Context(), t, config, transport.Single(must(one.Dial(t.Context())))); !errors.Is(err, transport.ErrSecondLine) {
			t.Error(err)
		}
	})
}

func TestSettingsThatAWorkloadWouldIgnoreAreRefused(t *testing.T) {
	const rr = speedtest.RequestResponse
	for field, configs := range map[string][]speedtest.Config{
		"Workload": {{Workload: "rr"}}, "Direction": {{Workload: rr, Direction: speedtest.Download}}, "Rate": {{Workload: rr, Rate: mbit}},
		"Latency": {{Workload: rr, Latency: true}}, "Plain": {{Workload: rr, Plain: true}},
		"ReplySize": {{ReplySize: 1}, {Workload: rr, ReplySize: -1}, {Workload: rr, Mode: speedtest.UDP, ReplySize: 65_000}},
		"PerSecond": {{PerSecond: 1}, {Workload: rr, PerSecond: -1}, {Workload: rr, PerSecond: 1e-4, Bytes: 1}, {Workload: rr, PerSecond: 0.01}, {Workload: rr, PerSecond: 1e8}},
	} {
		for _, config := range configs {
			if bad, _ := errors.AsType[*speedtest.ConfigError](config.Validate()); bad == nil || bad.Field != field {
				t.Errorf("%+v: got %v, want %s refused", config, bad, field)
			}
		}
	}
	if (speedtest.Bounds{MinRate: 1}).Validate(speedtest.Settings{Workload: rr}) == nil || (speedtest.Bounds{MinPerSecond: 1}).Validate(speedtest.Settings{}) == nil {
		t.Error("a bound of the other workload was accepted")
	}
}
