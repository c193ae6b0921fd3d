package test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func TestLoadedLatencyShowsTheQueueAndIdleDoesNot(t *testing.T) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		t.Run(string(direction), func(t *testing.T) {
			eachLine(t, func(t *testing.T, serve serveFunc) {
				path := symmetric(netsim.Link{Delay: 10 * ms, Rate: 10 * mbit, Queue: 500 * ms})
				config := speedtest.Config{Direction: direction, Latency: true, Warmup: time.Second, Duration: 3 * time.Second, Rate: 20 * mbit, PayloadSize: 1200}
				res := succeed(t, config, serve(t, new(speedtest.Server), path))
				l := res.Latency
				near(t, "idle", l.Idle.RTT.Max, 20*ms, 0.02)
				near(t, "loaded", l.Loaded.RTT.P50, 520*ms, 0.02)
				near(t, "added", *l.Added, 500*ms, 0.02)
				var sent, received int64
				for _, interval := range l.Intervals {
					sent, received = sent+interval.Sent, received+interval.Received
					near(t, "an interval's median", interval.RTT.P50, 520*ms, 0.02)
				}
				if l.Idle.Received != 100 || len(l.Intervals) != 3 || sent != l.Loaded.Sent || received != l.Loaded.Received || !hasFinding(res, "bufferbloat") {
					t.Errorf("idle %+v, loaded %+v, in %+v", l.Idle, l.Loaded, l.Intervals)
				}
				if res.Check(speedtest.Bounds{MaxP99: 100 * ms}) == nil || res.Check(speedtest.Bounds{MaxP99: time.Second}) != nil {
					t.Errorf("bounds disagree with a p99 of %v", l.Loaded.RTT.P99)
				}
			})
		})
	}
}

// A pausingLine holds its writes back for a while, as a stream does in an outage.
type pausingLine struct {
	net.Conn
	from, to time.Time
	held     [][]byte
}

func (l *pausingLine) Write(b []byte) (int, error) {
	l.held = append(l.held, bytes.Clone(b))
	if now := time.Now(); now.After(l.from) && now.Before(l.to) {
		return len(b), nil
	}
	_, err := l.Conn.Write(bytes.Join(l.held, nil))
	l.held = nil
	return len(b), err
}

func TestDelayIsBlamedOnAQueueOnlyIfItIsSteady(t *testing.T) {
	virtual(t, "an outage", func(t *testing.T) {
		began := time.Now()
		dialer := wrapped(serveStreams(t, new(speedtest.Server), shortPath()), func(c net.Conn) transport.Line {
			return &pausingLine{Conn: c, from: began.Add(1500 * ms), to: began.Add(3500 * ms)}
		})
		res := succeed(t, speedtest.Config{Latency: true, Duration: 3 * time.Second, Rate: mbit}, dialer)
		if *res.Latency.Added < 400*ms || len(res.Findings) != 2 || !hasFinding(res, speedtest.FindingOutage) || !hasFinding(res, speedtest.FindingProbesHeld) {
			t.Errorf("%v was added, with %v", *res.Latency.Added, res.Findings)
		}
	})
	for seed := range seeds(30) {
		virtual(t, fmt.Sprint("loss ", seed), func(t *testing.T) {
			link := netsim.Link{Delay: 50 * ms, Loss: 0.05}
			dialer := serveStreams(t, new(speedtest.Server), must(netsim.New(netsim.Config{Up: link, Down: link, Seed: seed})))
			if res := succeed(t, speedtest.Config{Latency: true, Duration: 3 * time.Second, Rate: mbit}, dialer); hasFinding(res, speedtest.FindingBufferbloat) {
				t.Errorf("with no bottleneck: %v", res.Findings)
			}
		})
	}
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 10 * ms, Rate: 10 * mbit, Queue: 20 * ms}))
		if res := succeed(t, speedtest.Config{Latency: true, Duration: time.Second, Rate: 12 * mbit}, dialer); hasFinding(res, speedtest.FindingBufferbloat) || hasFinding(res, speedtest.FindingProbesHeld) {
			t.Errorf("with a short queue: %v", res.Findings)
		}
	})
}

func TestPingEqualsTheLinksOwnFigures(t *testing.T) {
	for seed := range uint64(20) {
		virtual(t, "seeded", func(t *testing.T) {
			var up, down netsim.Tally
			observe := func(tally *netsim.Tally) func(netsim.Event) {
				return func(e netsim.Event) {
					if h := headerOf(e.Data); (h.Type == frame.Probe || h.Type == frame.Echo) && len(e.Data) == 300 {
						tally.Add(e)
					}
				}
			}
			path := must(netsim.New(netsim.Config{
				Up:   netsim.Link{Delay: 40 * ms, Loss: 0.1, Observe: observe(&up)},
				Down: netsim.Link{Delay: 10 * ms, Loss: 0.2, Observe: observe(&down)},
				Seed: seed,
			}))
			var events int64
			config := speedtest.PingConfig{Interval: 10 * ms, Duration: 2 * time.Second, Length: 300, OnProbe: func(stats.Probe) { events++ }}
			l := must(speedtest.Ping(t.Context(), config, servePackets(t, new(speedtest.Server), path)))
			if l.Sent != 200 || events != 200 || *l.LostUpstream != up.Counts().Lost || *l.LostDownstream != down.Counts().Lost || l.LostUndetermined != 0 {
				t.Errorf("lost %d up and %d down of %d; the link lost %d and %d", *l.LostUpstream, *l.LostDownstream, l.Sent, up.Counts().Lost, down.Counts().Lost)
			}
			if l.RTT.Min != 50*ms || l.RTT.Max != 50*ms || l.UpstreamDelay.Mean != 40*ms || l.DownstreamDelay.Mean != 10*ms {
				t.Errorf("RTT %+v, up %+v, down %+v", l.RTT, l.UpstreamDelay, l.DownstreamDelay)
			}
		})
	}
}

func TestPingEndsWithWhatItHas(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute+500*ms)
		defer cancel()
		l, err := speedtest.Ping(ctx, speedtest.PingConfig{Interval: time.Minute}, serve(t, new(speedtest.Server), shortPath()))
		if !errors.Is(err, context.DeadlineExceeded) || l.Received != 6 || l.RTT.Max != 10*ms {
			t.Errorf("%v, with %+v", err, l)
		}
	})
	virtual(t, "no reply", func(t *testing.T) {
		path := symmetric(netsim.Link{Script: func(d netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: headerOf(d.Data).Type == frame.Probe} }})
		l, err := speedtest.Ping(t.Context(), speedtest.PingConfig{Duration: 3 * time.Second}, servePackets(t, new(speedtest.Server), path))
		if !errors.Is(err, speedtest.ErrNoData) || !strings.Contains(err.Error(), "3 probes in") || l.Lost != 3 {
			t.Errorf("%v, with %+v", err, l)
		}
	})
}

// aDayAhead rewrites a frame as a peer with a wrong clock would have sent it.
func aDayAhead(d netsim.Datagram) netsim.Fault {
	h := headerOf(d.Data)
	if h.Time != 0 {
		h.Time += uint64(24 * time.Hour / time.Microsecond)
	}
	body := append([]byte(nil), d.Data[frame.HeaderSize:]...)
	switch h.Type {
	case frame.Data:
		h.Aux1 = extension.DataCheck(&h)
		return netsim.Fault{Replace: h.Frame(body)}
	case frame.Echo:
		for _, clock := range [][]byte{body, body[8:]} {
			binary.BigEndian.PutUint64(clock, binary.BigEndian.Uint64(clock)+uint64(24*time.Hour))
		}
	}
	return netsim.Fault{Replace: extension.AppendSealed(nil, h, body[:len(body)-extension.ChecksumSize])}
}

func TestAWrongClockMovesNothing(t *testing.T) {
	virtual(t, "a day", func(t *testing.T) {
		run := func(script func(netsim.Datagram) netsim.Fault) *speedtest.Result {
			path := must(netsim.New(netsim.Config{Up: netsim.Link{Delay: 20 * ms}, Down: netsim.Link{Delay: 20 * ms, Script: func(d netsim.Datagram) netsim.Fault {
				fault := script(d)
				fault.Delay = time.Duration(headerOf(d.Data).Sequence%3) * 200 * time.Microsecond
				return fault
			}}}))
			config := thousandASecond(speedtest.Download, time.Second)
			config.Latency = true
			return succeed(t, config, servePackets(t, new(speedtest.Server), path))
		}
		right, wrong := run(func(netsim.Datagram) netsim.Fault { return netsim.Fault{} }), run(aDayAhead)
		if r, w := right.Download, wrong.Download; *r.Receiver.Jitter < 200*time.Microsecond || *w.Receiver.Jitter != *r.Receiver.Jitter || w.Rate != r.Rate {
			t.Errorf("jitter %v became %v, and rate %v became %v", *r.Receiver.Jitter, *w.Receiver.Jitter, r.Rate, w.Rate)
		}
		if r, w := right.Latency.Loaded, wrong.Latency.Loaded; *w.RTT != *r.RTT || w.UpstreamDelay.Min != r.UpstreamDelay.Min+24*time.Hour {
			t.Errorf("RTT %+v became %+v, and the delay up %v", r.RTT, w.RTT, w.UpstreamDelay.Min)
		}
	})
}

func TestAClockThatStandsStillGivesNoRate(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		// On a perfect link in virtual time, a whole test falls within one tick.
		flow := only(succeed(t, speedtest.Config{Direction: direction, Bytes: 1 << 20}, serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{}))))
		if flow.Receiver.Bytes != 1<<20 || flow.Elapsed != 0 || flow.Rate != 0 || flow.Timing != "" {
			t.Errorf("flow: %+v", flow)
		}
	})
}

func TestTimeoutBindsTheProbeLineToo(t *testing.T) {
	for _, diesAfter := range []time.Duration{500 * ms, 1500 * ms} {
		virtual(t, diesAfter.String(), func(t *testing.T) {
			began := time.Now()
			path := symmetric(netsim.Link{Script: func(d netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: d.Sent.Sub(began) > diesAfter} }})
			config := speedtest.Config{Latency: true, Duration: time.Second, Timeout: 3 * time.Second}
			if _, err := attempt(t.Context(), t, config, servePackets(t, new(speedtest.Server), path)); !errors.Is(err, speedtest.ErrTimeout) || time.Since(began) > 6*time.Second {
				t.Errorf("after %v: %v", time.Since(began), err)
			}
		})
	}
}

func TestProbesLeaveASlowPathToTheLoad(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		link := netsim.Link{Delay: 20 * ms, Rate: 128_000, Queue: 300 * ms}
		res := succeed(t, speedtest.Config{Direction: direction, Latency: true}, serveStreams(t, new(speedtest.Server), symmetric(link)))
		near(t, "the rate", only(res).Rate, link.Rate, 0.08)
		if near(t, "the added delay", *res.Latency.Added, link.Queue, 0.1); res.Latency.Loaded.MissedSlots > 50 { // a few wait for their turn at the link
			t.Errorf("%d slots were missed", res.Latency.Loaded.MissedSlots)
		}
	})
	virtual(t, "paced", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: ms, Rate: 40_000, Queue: 300 * ms})
		if got := succeed(t, speedtest.Config{Latency: true, Rate: 5000}, servePackets(t, new(speedtest.Server), path)).Upload.Receiver; got.Lost != 0 {
			t.Errorf("the load has %+v", got)
		}
	})
	virtual(t, "idle", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: ms, Rate: 48_000, Queue: time.Second})
		res := succeed(t, speedtest.Config{Latency: true, Duration: time.Second}, serveStreams(t, new(speedtest.Server), path))
		if idle := res.Latency.Idle.RTT.P50; idle > 100*ms {
			t.Errorf("the idle median is %v", idle)
		}
	})
}
