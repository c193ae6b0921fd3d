package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// interrupt gives a path's links outages, from some time on and for so long.
func interrupt(path *netsim.Path, up, down netsim.Link, upOutage, downOutage netsim.Outage, from, length time.Duration) {
	brokenUp, brokenDown := up, down
	brokenUp.Outage, brokenDown.Outage = upOutage, downOutage
	time.AfterFunc(from, func() { must(0, path.SetLinks(brokenUp, brokenDown)) })
	time.AfterFunc(from+length, func() { must(0, path.SetLinks(up, down)) })
}

func finding(res *speedtest.Result, code string) string {
	for _, f := range res.Findings {
		if f.Code == code {
			return f.Message
		}
	}
	return ""
}

func TestAnOutageIsMeasuredWhereverItFalls(t *testing.T) {
	link := netsim.Link{Delay: 5 * ms}
	for name, c := range map[string]struct{ from, length, start time.Duration }{
		"in the middle": {1500 * ms, 2 * time.Second, 1500 * ms}, "at the end": {3 * time.Second, 2 * time.Second, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eachLine(t, func(t *testing.T, serve serveFunc) {
				path, config := symmetric(link), thousandASecond(speedtest.Bidirectional, 5*time.Second)
				config.OnStart = func() {
					interrupt(path, link, link, netsim.OutageUnreachable, netsim.OutageUnreachable, c.from, c.length+10*ms)
				}
				res := succeed(t, config, serve(t, new(speedtest.Server), path))
				for direction, flow := range res.Flows {
					near(t, string(direction)+": the stall", flow.LongestStall.Length, c.length, 0.01)
					near(t, string(direction)+": its start", flow.LongestStall.Start, c.start, 0.01)
					if res.Settings.CountsLoss() {
						near(t, string(direction)+": the loss", flow.Receiver.Lost, c.length.Milliseconds(), 0.01)
					}
				}
				if said := finding(res, speedtest.FindingOutage); !strings.Contains(said, "2.0 s") || strings.Contains(said, "leaves out") || res.Settings.CountsLoss() && !strings.Contains(said, "unreachable") {
					t.Errorf("findings: %v", res.Findings)
				}
			})
		})
	}
	t.Run("for ever", func(t *testing.T) {
		eachLine(t, func(t *testing.T, serve serveFunc) {
			path, config := symmetric(link), thousandASecond(speedtest.Download, 5*time.Second)
			config.OnStart = func() { interrupt(path, link, link, 0, netsim.OutageSilent, 2*time.Second, time.Minute+30*time.Second) }
			res, err := attempt(t.Context(), t, config, serve(t, new(speedtest.Server), path))
			if err == nil || strings.Contains(finding(res, speedtest.FindingOutage), "The loss leaves out") != res.Settings.CountsLoss() {
				t.Errorf("%v; findings: %v", err, res.Findings)
			}
		})
	})
	virtual(t, "at the start", func(t *testing.T) {
		path, config := symmetric(link), thousandASecond(speedtest.Upload, 5*time.Second)
		config.OnStart = func() { interrupt(path, link, link, netsim.OutageSilent, 0, 0, 600*ms); time.Sleep(ms) }
		stall := succeed(t, config, servePackets(t, new(speedtest.Server), path)).Upload.LongestStall
		if near(t, "the stall", stall.Length, 600*ms, 0.01); stall.Start != 0 {
			t.Errorf("it began at %v", stall.Start)
		}
	})
	t.Run("in the first intervals", func(t *testing.T) {
		eachLine(t, func(t *testing.T, serve serveFunc) {
			path, config := symmetric(link), thousandASecond(speedtest.Upload, 5*time.Second)
			config.OnStart = func() { interrupt(path, link, link, netsim.OutageSilent, 0, 0, 2500*ms); time.Sleep(ms) }
			flow := succeed(t, config, serve(t, new(speedtest.Server), path)).Upload
			near(t, "the stall", flow.LongestStall.Length, 2500*ms, 0.01)
			if near(t, "the last interval", flow.Intervals[4].Rate, config.Rate, 0.01); flow.Intervals[0].Bytes+flow.Intervals[1].Bytes != 0 {
				t.Errorf("intervals: %+v", flow.Intervals)
			}
		})
	})
	virtual(t, "on a stream that keeps breaking", func(t *testing.T) {
		link := netsim.Link{Delay: 20 * ms, Rate: 2 * mbit}
		path := symmetric(link)
		for _, from := range []time.Duration{time.Second, 4 * time.Second, 7 * time.Second} {
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, from, 1500*ms)
		}
		if res := succeed(t, speedtest.Config{}, serveStreams(t, new(speedtest.Server), path)); !hasFinding(res, speedtest.FindingOutage) {
			t.Errorf("findings: %v", res.Findings)
		}
	})
	t.Run("that ends an upload", func(t *testing.T) {
		eachLine(t, func(t *testing.T, serve serveFunc) {
			path := symmetric(link)
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 3*time.Second, time.Hour)
			res, err := attempt(t.Context(), t, speedtest.Config{Rate: 100_000}, serve(t, new(speedtest.Server), path))
			if err == nil || res.Upload.LongestStall != nil || !strings.Contains(finding(res, speedtest.FindingOutage), "for the last 3") {
				t.Errorf("%v, with a stall of %+v and %v", err, res.Upload.LongestStall, res.Findings)
			}
		})
	})
}

func TestOneStarvedStreamOrASlowPaceIsNoOutage(t *testing.T) {
	virtual(t, "one stream", func(t *testing.T) {
		path := symmetric(netsim.Link{Script: func(d netsim.Datagram) netsim.Fault {
			h := headerOf(d.Data)
			return netsim.Fault{Drop: isMeasured(h) && h.Stream == 1 && h.Sequence > 500}
		}})
		config := thousandASecond(speedtest.Upload, 3*time.Second)
		config.Streams = 2
		if res := succeed(t, config, servePackets(t, new(speedtest.Server), path)); res.Upload.LongestStall.Length != ms {
			t.Errorf("the stall is %+v", res.Upload.LongestStall)
		}
	})
	virtual(t, "a window each round trip", func(t *testing.T) {
		dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 600 * ms, Window: 256 << 10, Rate: 100 * mbit}))
		if res := succeed(t, speedtest.Config{PayloadSize: 1000}, dialer); res.Upload.LongestStall.Length < 500*ms || len(res.Findings) != 0 {
			t.Errorf("the stall is %+v, with %v", res.Upload.LongestStall, res.Findings)
		}
	})
	virtual(t, "our own trickle", func(t *testing.T) {
		link := netsim.Link{Delay: 5 * ms}
		path := symmetric(link)
		interrupt(path, link, link, netsim.OutageSilent, 0, time.Second, 7*time.Second)
		res := succeed(t, speedtest.Config{Direction: speedtest.Download, Streams: 32, Rate: 200_000, PayloadSize: 1152}, servePackets(t, new(speedtest.Server), path))
		if res.Download.LongestStall.Length > 200*ms || !hasFinding(res, speedtest.FindingLoadPaused) || res.Check(speedtest.Bounds{MaxLoss: new(0.0)}) != nil {
			t.Errorf("the stall is %+v, with %v", res.Download.LongestStall, res.Findings)
		}
	})
	eachLine(t, func(t *testing.T, serve serveFunc) {
		res := succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Streams: 16, Rate: 200, PayloadSize: 100, Duration: time.Minute}, serve(t, new(speedtest.Server), shortPath()))
		if res.Download.LongestStall.Length != 4*time.Second || len(res.Findings) != 0 {
			t.Errorf("the stall is %+v, with %v", res.Download.LongestStall, res.Findings)
		}
	})
}

// A troubledLine fails its reads and writes between two times.
type troubledLine struct {
	net.Conn
	from, to time.Time
	err      error
}

func (*troubledLine) MaxDatagramSize() int { return 1400 }

func (l *troubledLine) troubled() bool { return time.Now().After(l.from) && time.Now().Before(l.to) }

func (l *troubledLine) Write(b []byte) (int, error) {
	if l.troubled() {
		return 0, l.err
	}
	return l.Conn.Write(b)
}

func (l *troubledLine) Read(b []byte) (int, error) {
	if l.troubled() {
		return 0, l.err
	}
	return l.Conn.Read(b)
}

func TestOnlyAnErrorThatLastsEndsADatagramLine(t *testing.T) {
	own := errors.New("the tunnel is rekeying")
	for _, c := range []struct {
		err    error
		length time.Duration
		ends   time.Duration // 0 if the test succeeds
	}{
		{syscall.EHOSTUNREACH, 8 * time.Second, 0}, {syscall.EPERM, 8 * time.Second, 0}, {syscall.ECONNREFUSED, 8 * time.Second, 0}, {own, 2 * time.Second, 0},
		{own, time.Hour, 4 * time.Second}, {net.ErrClosed, 2 * time.Second, time.Second}, {syscall.ECONNREFUSED, time.Hour, 10 * time.Second},
	} {
		virtual(t, fmt.Sprint(c.err, " for ", c.length), func(t *testing.T) {
			began := time.Now()
			dialer := wrapped(servePackets(t, new(speedtest.Server), shortPath()), func(conn net.Conn) transport.Line {
				return &troubledLine{conn, began.Add(time.Second), began.Add(time.Second + c.length), c.err}
			})
			_, err := attempt(t.Context(), t, thousandASecond(speedtest.Bidirectional, 10*time.Second), dialer)
			if took := time.Since(began); (err == nil) != (c.ends == 0) || err != nil && (!errors.Is(err, c.err) || (took-c.ends).Abs() > 300*ms) {
				t.Errorf("after %v: %v", took, err)
			}
		})
	}
}

func TestARefusalEndsATestWithNoTimeOnlyAfterThirtySeconds(t *testing.T) {
	for name, config := range map[string]speedtest.Config{
		"bytes": {Bytes: 2_000_000, Rate: 400_000}, "latency": {Warmup: 40 * time.Second, Duration: time.Second, Latency: true, Rate: 100_000},
	} {
		for _, length := range []time.Duration{5 * time.Second, time.Hour} {
			virtual(t, fmt.Sprint(name, " ", length), func(t *testing.T) {
				began := time.Now()
				dialer := wrapped(servePackets(t, new(speedtest.Server), shortPath()), func(conn net.Conn) transport.Line {
					return &troubledLine{conn, began.Add(2 * time.Second), began.Add(2*time.Second + length), syscall.ECONNREFUSED}
				})
				if _, err := attempt(t.Context(), t, config, dialer); (err == nil) != (length < time.Hour) || err != nil && (!errors.Is(err, speedtest.ErrRefused) || time.Since(began) > 34*time.Second) {
					t.Errorf("after %v: %v", time.Since(began), err)
				}
			})
		}
	}
}

// A slowLine takes a millisecond for each write that succeeds, as a full socket does.
type slowLine struct{ *troubledLine }

func (l slowLine) Write(b []byte) (n int, err error) {
	if n, err = l.troubledLine.Write(b); err == nil {
		time.Sleep(ms)
	}
	return n, err
}

func TestAnUnpacedSenderDoesNotRaceThroughALostRoute(t *testing.T) {
	upload := func(t *testing.T, warmup, outage time.Duration) *speedtest.Flow {
		began := time.Now()
		dialer := wrapped(servePackets(t, new(speedtest.Server), shortPath()), func(conn net.Conn) transport.Line {
			return slowLine{&troubledLine{conn, began.Add(time.Second), began.Add(time.Second + outage), syscall.ENETUNREACH}}
		})
		return succeed(t, speedtest.Config{Rate: speedtest.Unlimited, Warmup: warmup, Duration: 3 * time.Second}, dialer).Upload
	}
	virtual(t, "upload", func(t *testing.T) {
		flow := upload(t, 0, time.Second)
		if near(t, "the pause", flow.Sender.Paused, time.Second, 0.1); flow.Receiver.Lost > 30 {
			t.Errorf("%d were lost", flow.Receiver.Lost)
		}
	})
	virtual(t, "a brief loss makes a brief pause", func(t *testing.T) {
		if paused := upload(t, 0, 5*ms).Sender.Paused; paused < 4*ms || paused > 10*ms {
			t.Errorf("the sender paused for %v", paused)
		}
	})
	virtual(t, "a pause in the warm-up does not count", func(t *testing.T) {
		if paused := upload(t, 2*time.Second, 500*ms).Sender.Paused; paused != 0 {
			t.Errorf("the sender paused for %v", paused)
		}
	})
}

func TestLoadFallsToATrickleWhileNobodyIsHeard(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		var offered [12]atomic.Int64 // bits in each second
		began := time.Now()
		link := netsim.Link{Delay: 5 * ms, Observe: func(e netsim.Event) {
			offered[e.Sent.Sub(began)/time.Second%12].Add(8 * int64(len(e.Data)))
		}}
		path := symmetric(link)
		interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 1100*ms, 6800*ms)
		res := succeed(t, speedtest.Config{Direction: direction, Streams: 2}, servePackets(t, new(speedtest.Server), path))
		for _, second := range []int{5, 6} {
			if got := offered[second].Load(); got > 300_000 { // with both ends' statuses
				t.Errorf("second %d carried %d bits", second, got)
			}
		}
		flow := only(res)
		near(t, "the rate after the outage", flow.Intervals[9].Rate, 20*mbit, 0.02)
		near(t, "the stall", flow.LongestStall.Length, 6800*ms, 0.02)
		near(t, "the pause", flow.Sender.Paused, 3900*ms, 0.05)
		// Half of what was sent was lost, in an outage of two thirds of the time.
		if res.Check(speedtest.Bounds{MaxLoss: new(0.6)}) == nil || res.Check(speedtest.Bounds{MaxLoss: new(0.7)}) != nil {
			t.Errorf("the gates disagree with %+v", flow.Receiver)
		}
		if !hasFinding(res, speedtest.FindingLoadPaused) || hasFinding(res, speedtest.FindingSenderShort) {
			t.Errorf("findings: %v", res.Findings)
		}
	})
}

func TestLossIsNotTakenForSilence(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		config := speedtest.Config{Direction: direction, Duration: 5 * time.Minute, Rate: 200_000}
		if paused := only(succeed(t, config, servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 20 * ms, Loss: 0.3})))).Sender.Paused; paused != 0 {
			t.Errorf("the sender paused for %v", paused)
		}
	})
}

func TestSilenceAllowsForALongRoundTrip(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		link := netsim.Link{Delay: time.Second}
		path, config := symmetric(link), speedtest.Config{Direction: direction, Duration: 12 * time.Second, Rate: 200_000}
		config.OnStart = func() {
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 3*time.Second, 4*time.Second)
		}
		if paused := only(succeed(t, config, servePackets(t, new(speedtest.Server), path))).Sender.Paused; paused != 0 {
			t.Errorf("the sender paused for %v", paused)
		}
	})
}

func TestManyStreamsAskASilentPeerNoMoreOftenThanAFew(t *testing.T) {
	virtual(t, "download", func(t *testing.T) {
		var asked atomic.Int64
		began := time.Now()
		up, down := netsim.Link{Observe: func(e netsim.Event) {
			if e.Sent.Sub(began)/time.Second == 3 {
				asked.Add(1)
			}
		}}, netsim.Link{}
		path := must(netsim.New(netsim.Config{Up: up, Down: down}))
		interrupt(path, up, down, 0, netsim.OutageSilent, time.Second, 3*time.Second)
		config := speedtest.Config{Direction: speedtest.Download, Streams: 100, Duration: 5 * time.Second, Rate: 8000, PayloadSize: 100}
		// That is 200 a second, and each stream's heartbeat.
		if succeed(t, config, servePackets(t, new(speedtest.Server), path)); asked.Load() < 200 || asked.Load() > 300 {
			t.Errorf("the client sent %d frames in a second", asked.Load())
		}
	})
}

func TestASilentClientGivesUpItsTurn(t *testing.T) {
	virtual(t, "download", func(t *testing.T) {
		began := time.Now()
		dialer := servePackets(t, &speedtest.Server{Limits: speedtest.Limits{MaxTests: 1}}, symmetric(netsim.Link{Script: func(d netsim.Datagram) netsim.Fault {
			return netsim.Fault{Drop: d.Line == 0 && d.Sent.Sub(began) > 100*ms && d.Sent.Sub(began) < 4*time.Second}
		}}))
		first := make(chan error)
		go func() {
			_, err := attempt(t.Context(), t, speedtest.Config{Direction: speedtest.Download}, dialer)
			first <- err
		}()
		time.Sleep(2 * time.Second)
		if _, err := attempt(t.Context(), t, brief, dialer); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("after 2 s: %v", err)
		}
		time.Sleep(1500 * ms)
		succeed(t, brief, dialer)
		if err := <-first; !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("the one that came back: %v", err)
		}
	})
}

// inBackground runs a test until the result is called.
func inBackground(t *testing.T, config speedtest.Config, dialer transport.Dialer) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _, _ = must(speedtest.NewClient(config, dialer)).Run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func TestAnIdlePhaseThatWasNotIdleIsFlagged(t *testing.T) {
	link := netsim.Link{Delay: 10 * ms, Rate: 5 * mbit, Queue: 300 * ms}
	config := speedtest.Config{Direction: speedtest.Download, Latency: true, Duration: 3 * time.Second, Rate: mbit}
	virtual(t, "a queue that went", func(t *testing.T) {
		path := symmetric(link)
		defer inBackground(t, speedtest.Config{Direction: speedtest.Download, Duration: 2800 * ms, Rate: 6 * mbit}, servePackets(t, new(speedtest.Server), path))()
		time.Sleep(time.Second)
		if res := succeed(t, config, servePackets(t, new(speedtest.Server), path)); res.Latency.Added != nil || !hasFinding(res, speedtest.FindingNotIdle) {
			t.Errorf("%v was added, with %v", res.Latency.Added, res.Findings)
		}
	})
	virtual(t, "a test that stayed", func(t *testing.T) {
		dialer := servePackets(t, new(speedtest.Server), symmetric(link))
		defer inBackground(t, speedtest.Config{Direction: speedtest.Download, Duration: time.Minute, Rate: 2 * mbit}, dialer)()
		if res := succeed(t, config, dialer); !strings.Contains(finding(res, speedtest.FindingNotIdle), "Other tests") {
			t.Errorf("findings: %v", res.Findings)
		}
	})
	for seed := range uint64(10) {
		virtual(t, fmt.Sprint("loss on a stream ", seed), func(t *testing.T) {
			lossy := netsim.Link{Delay: 100 * ms, Loss: 0.05}
			res := succeed(t, config, serveStreams(t, new(speedtest.Server), must(netsim.New(netsim.Config{Up: lossy, Down: lossy, Seed: seed}))))
			if hasFinding(res, speedtest.FindingNotIdle) {
				t.Errorf("findings: %v", res.Findings)
			}
		})
	}
	virtual(t, "jitter", func(t *testing.T) {
		res := succeed(t, config, servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 60 * ms, Jitter: 50 * ms})))
		if res.Latency.Added == nil || hasFinding(res, speedtest.FindingNotIdle) {
			t.Errorf("findings: %v", res.Findings)
		}
	})
}

func TestATimedTestOnASlowStreamEndsNearItsTime(t *testing.T) {
	for _, rate := range []speedtest.Rate{speedtest.Unlimited, 100 * mbit} {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			began := time.Now()
			config := speedtest.Config{Direction: direction, Duration: 5 * time.Second, Rate: rate, Verify: true}
			flow := only(succeed(t, config, serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 20 * ms, Rate: 28_000}))))
			if near(t, "the rate", flow.Rate, 28_000, 0.05); time.Since(began) > 7*time.Second {
				t.Errorf("it took %v", time.Since(began))
			}
		})
	}
	virtual(t, "frames grow on a fast one", func(t *testing.T) {
		config := speedtest.Config{Duration: time.Second}
		if sent := succeed(t, config, serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Rate: 100 * mbit}))).Upload.Sender; sent.Bytes/sent.Packets < 100<<10 {
			t.Errorf("sent %+v", sent)
		}
	})
	virtual(t, "a size that was set", func(t *testing.T) {
		config := speedtest.Config{Duration: time.Second, PayloadSize: 50_000}
		if sent := succeed(t, config, serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Rate: mbit}))).Upload.Sender; sent.Bytes != 50_000*sent.Packets {
			t.Errorf("sent %+v", sent)
		}
	})
}

// A blackHole takes a stream's first large write, and all after it, and delivers none.
type blackHole struct {
	net.Conn
	stuck bool
}

func (l *blackHole) Write(b []byte) (int, error) {
	if l.stuck = l.stuck || len(b) > 1300; l.stuck {
		time.Sleep(100 * ms)
		return len(b), nil
	}
	return l.Conn.Write(b)
}

// A lateLine holds its first large write for 8 s.
type lateLine struct {
	net.Conn
	once sync.Once
}

func (l *lateLine) Write(b []byte) (int, error) {
	if len(b) > 1300 {
		l.once.Do(func() { time.Sleep(8 * time.Second) })
	}
	return l.Conn.Write(b)
}

type blackHoles struct{ net.Listener }

func (ln blackHoles) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	return &blackHole{Conn: conn}, err
}

func TestAnMTUBlackHoleIsNamedWithinSeconds(t *testing.T) {
	for _, c := range [][2]speedtest.Direction{
		{speedtest.Upload, speedtest.Upload}, {speedtest.Download, speedtest.Download},
		{speedtest.Bidirectional, speedtest.Upload}, {speedtest.Bidirectional, speedtest.Download},
	} {
		virtual(t, fmt.Sprint(c), func(t *testing.T) {
			server, began := new(speedtest.Server), time.Now()
			ln, dialer := symmetric(netsim.Link{Delay: 20 * ms, Rate: 10 * mbit}).Listen()
			if c[1] == speedtest.Download {
				ln = blackHoles{ln}
			} else {
				dialer = wrapped(dialer, func(conn net.Conn) transport.Line { return &blackHole{Conn: conn} })
			}
			serving(t, server, func() error { return server.Serve(ln) })
			res, err := attempt(t.Context(), t, speedtest.Config{Direction: c[0], Streams: 2}, dialer)
			if !errors.Is(err, speedtest.ErrTimeout) || !strings.Contains(err.Error(), "MTU") || !hasFinding(res, speedtest.FindingOverMTU) || time.Since(began) > 6*time.Second {
				t.Errorf("after %v: %v, with %v", time.Since(began), err, res.Findings)
			}
		})
	}
	virtual(t, "a full queue that favours small packets", func(t *testing.T) {
		var dialled atomic.Int64
		dialer := wrapped(serveStreams(t, new(speedtest.Server), shortPath()), func(conn net.Conn) transport.Line {
			if dialled.Add(1) == 10 {
				return conn
			}
			return &lateLine{Conn: conn}
		})
		succeed(t, speedtest.Config{Rate: mbit}, dialer)
	})
	virtual(t, "a proxy that is slow to pass data on", func(t *testing.T) {
		dialer := wrapped(serveStreams(t, new(speedtest.Server), shortPath()), func(conn net.Conn) transport.Line {
			return struct{ io.ReadWriteCloser }{&lateLine{Conn: conn}} // with no ports, as behind a forwarder
		})
		if res := succeed(t, speedtest.Config{Rate: mbit}, dialer); hasFinding(res, speedtest.FindingOverMTU) {
			t.Errorf("findings: %v", res.Findings)
		}
	})
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		link := netsim.Link{Delay: 20 * ms, Rate: 10 * mbit}
		path := symmetric(link)
		config := speedtest.Config{Direction: direction, OnStart: func() {
			interrupt(path, link, link, netsim.OutageSilent, netsim.OutageSilent, 0, 8*time.Second)
			time.Sleep(ms)
		}}
		if res := succeed(t, config, serveStreams(t, new(speedtest.Server), path)); hasFinding(res, speedtest.FindingOverMTU) {
			t.Errorf("an outage at the start gave %v", res.Findings)
		}
	})
}
