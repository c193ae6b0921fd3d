package test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func TestEveryByteOfATransferIsCountedThroughADeepBuffer(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: 200 * ms, Rate: 10 * mbit, SendBuffer: 16 << 20})
		for _, streams := range []int{1, 3, 16} {
			config := speedtest.Config{Direction: direction, Bytes: 1 << 20, Streams: streams, PayloadSize: 100_000, Verify: true}
			if got := only(succeed(t, config, serveStreams(t, new(speedtest.Server), path))).Receiver.Bytes; got != 1_048_576 {
				t.Errorf("%d streams delivered %d bytes", streams, got)
			}
		}
	})
}

func TestTimeBehindTheWarmupIsNotCharged(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 10 * ms, Rate: 10 * mbit, SendBuffer: 4 << 20}))
		near(t, "rate", only(succeed(t, speedtest.Config{Direction: direction, Warmup: time.Second, Duration: 2 * time.Second}, dialer)).Rate, 10*mbit, 0.005)
	})
}

func TestRateIsWhatAProxyForwardsNotWhatItTakes(t *testing.T) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download, speedtest.Bidirectional} {
		virtual(t, string(direction), func(t *testing.T) {
			path := symmetric(netsim.Link{Delay: 10 * ms, Rate: 10 * mbit, SendBuffer: 16 << 20})
			began := time.Now()
			var lateness time.Duration
			config := speedtest.Config{Direction: direction, Duration: 3 * time.Second, OnInterval: func(_ speedtest.Direction, i stats.Interval) {
				lateness = max(lateness, time.Since(began)-i.End)
			}}
			res := succeed(t, config, serveStreams(t, new(speedtest.Server), path))
			for direction, flow := range res.Flows {
				near(t, string(direction), flow.Rate, 10*mbit, 0.01)
				if flow.Rate > 10*mbit || flow.Sender.Rate < 40*mbit || len(flow.Intervals) < 16 {
					t.Errorf("%s: rate %v, offered %v, in %d intervals", direction, flow.Rate, flow.Sender.Rate, len(flow.Intervals))
				}
				for _, interval := range flow.Intervals {
					near(t, fmt.Sprint(direction, " at ", interval.Start), interval.Rate, 10*mbit, 0.05)
				}
			}
			if direction != speedtest.Bidirectional && lateness > 250*ms {
				t.Errorf("an interval was reported %v after its end", lateness)
			}
		})
	}
}

func TestRateIsTheDeliveredOneWhenMostIsDropped(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: ms, Script: onMeasured(func(n uint64) netsim.Fault { return netsim.Fault{Drop: n%20 != 0} })})
		config := speedtest.Config{Direction: direction, Duration: 2 * time.Second, Rate: 20 * mbit, PayloadSize: 1000}
		flow := only(succeed(t, config, serveDatagrams(t, new(speedtest.Server), path)))
		near(t, "delivered", flow.Rate, 1*mbit, 0.001)
		near(t, "offered", flow.Sender.Rate, 20*mbit, 0.001)
	})
}

func TestLiveIntervalsAreTheStoredOnesAndAddUp(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for i := range 40 {
		virtual(t, fmt.Sprint(i), func(t *testing.T) {
			live := map[speedtest.Direction][]stats.Interval{}
			config := speedtest.Config{
				Direction: speedtest.Bidirectional, Streams: 1 + random.IntN(3), Rate: 1 * mbit, PayloadSize: 500,
				Duration: time.Duration(1+random.IntN(1500)) * ms, Interval: time.Duration(20+random.IntN(600)) * ms,
				Plain: i%4 == 0,
				OnInterval: func(direction speedtest.Direction, interval stats.Interval) {
					var sum int64
					for _, bytes := range interval.StreamBytes {
						sum += bytes
					}
					if interval.StreamBytes = nil; sum != interval.Bytes {
						t.Errorf("streams carried %d of an interval's %d bytes", sum, interval.Bytes)
					}
					live[direction] = append(live[direction], interval)
				},
			}
			res := succeed(t, config, serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 7 * ms})))
			for direction, flow := range res.Flows {
				last := flow.Intervals[len(flow.Intervals)-1]
				if !reflect.DeepEqual(live[direction], flow.Intervals) || last.End != flow.Elapsed {
					t.Errorf("%s of %v: live %+v, stored %+v", direction, flow.Elapsed, live[direction], flow.Intervals)
				}
				for _, interval := range flow.Intervals[:len(flow.Intervals)-1] {
					if interval.End-interval.Start != config.Interval {
						t.Errorf("%s: interval %+v, want %v long", direction, interval, config.Interval)
					}
				}
			}
		})
	}
}

func TestRateOfAFewFramesIsNeverAboveTheLinkOrTheTarget(t *testing.T) {
	for _, serve := range []func(testing.TB, *speedtest.Server, *netsim.Path) transport.Dialer{serveStreams, serveDatagrams} {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			dialer := serve(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 20 * ms, Rate: 10 * mbit, Queue: time.Second}))
			for _, payload := range []int{1, 40, 100, 1200, 60_000} {
				for _, frames := range []int64{1, 2, 10} {
					for _, target := range []speedtest.Rate{speedtest.Unlimited, 1 * mbit} {
						config := speedtest.Config{Direction: direction, PayloadSize: payload, Bytes: frames * int64(payload), Rate: target}
						flow := only(succeed(t, config, dialer))
						limit := min(target, 10*mbit)
						if flow.Rate <= 0 || flow.Rate > limit || payload >= 1200 && flow.Rate < 0.9*limit {
							t.Errorf("%d frames of %d bytes at %v: %v, timed by %s", frames, payload, target, float64(flow.Rate), flow.Timing)
						}
						if frames == 1 && payload <= 100 && flow.Timing != speedtest.TimedFromFirstWrite {
							t.Errorf("one small frame was timed by %q", flow.Timing)
						}
					}
				}
			}
		})
	}
}

func TestRateWithAPlainServerIsTimedByRoundTrip(t *testing.T) {
	virtual(t, "upload", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 100 * ms, Rate: 23 * mbit, SendBuffer: 8 << 20})
		res := succeed(t, speedtest.Config{Plain: true, Duration: 2 * time.Second}, serveStreams(t, new(speedtest.Server), path))
		near(t, "rate", res.Upload.Rate, 23*mbit, 0.002)
		if res.Upload.Timing != speedtest.TimedByRoundTrip || res.Upload.Receiver.Source != stats.PlainPeer || res.Findings != nil {
			t.Errorf("timed by %q, counted by %q, with %v", res.Upload.Timing, res.Upload.Receiver.Source, res.Findings)
		}
	})
}

func TestTotalRateIsNotASumOfRates(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		// Stream 1's DATA is held back until stream 0's has all arrived.
		path := symmetric(netsim.Link{Script: func(d netsim.Datagram) netsim.Fault {
			if h := headerOf(d.Data); h.Stream == 1 && (h.Type == frame.Data || h.Type == frame.End) {
				return netsim.Fault{Delay: 200 * ms}
			}
			return netsim.Fault{}
		}})
		config := speedtest.Config{Direction: direction, Streams: 2, Duration: 200 * ms, Rate: 8 * mbit, PayloadSize: 1000}
		near(t, "rate", only(succeed(t, config, servePackets(t, new(speedtest.Server), path))).Rate, 8*mbit, 0.001)
	})
}

func TestPacingHoldsItsTarget(t *testing.T) {
	for _, rate := range []speedtest.Rate{8 * speedtest.KbitPerSecond, 1 * mbit} {
		for _, mode := range []speedtest.Mode{speedtest.TCP, speedtest.UDP} {
			virtual(t, fmt.Sprint(mode, " ", rate), func(t *testing.T) {
				dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 5 * ms}))
				began := time.Now()
				res := succeed(t, speedtest.Config{Mode: mode, Direction: speedtest.Bidirectional, Rate: rate}, dialer)
				if took := time.Since(began); took < 10*time.Second || took > 10*time.Second+50*ms {
					t.Errorf("a test of 10 s took %v", took)
				}
				for direction, flow := range res.Flows {
					near(t, string(direction), flow.Rate, rate, 0.005)
					if len(flow.Intervals) != 10 {
						t.Errorf("%s has %d intervals", direction, len(flow.Intervals))
					}
					for _, interval := range flow.Intervals {
						near(t, fmt.Sprint(direction, " at ", interval.Start), interval.Rate, rate, 0.05)
					}
				}
			})
		}
	}
}

// batchLine makes a datagram line take batches.
type batchLine struct {
	transport.DatagramLine
	largest *int
}

func (l batchLine) WriteBatch(datagrams [][]byte) (int, error) {
	*l.largest = max(*l.largest, len(datagrams))
	// Like a real system call, this one is sometimes slow.
	if len(datagrams) > 0 && headerOf(datagrams[0]).Sequence%97 == 0 {
		time.Sleep(3 * ms)
	}
	for i, d := range datagrams {
		if _, err := l.Write(d); err != nil {
			return i, err
		}
	}
	return len(datagrams), nil
}

func (l batchLine) ReadBatch(buffers [][]byte, sizes []int) (_ int, err error) {
	sizes[0], err = l.Read(buffers[0])
	return 1, err
}

func TestBatchesDoNotOverflowAShallowQueue(t *testing.T) {
	virtual(t, "30 into 40 Mbit", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 5 * ms, Rate: 40 * mbit, Queue: 5 * ms})
		var largest int
		dialer := wrapped(servePackets(t, new(speedtest.Server), path), func(c net.Conn) transport.Line {
			return batchLine{c.(transport.DatagramLine), &largest}
		})
		flow := succeed(t, speedtest.Config{Duration: time.Second, Rate: 30 * mbit, PayloadSize: 1200}, dialer).Upload
		if flow.Receiver.Lost != 0 || largest != 1 {
			t.Errorf("lost %d, in batches of up to %d", flow.Receiver.Lost, largest)
		}
		near(t, "rate", flow.Rate, 30*mbit, 0.005)
	})
}

// hookedLine calls before ahead of each write.
type hookedLine struct {
	net.Conn
	before func(b []byte)
}

func (l hookedLine) Write(b []byte) (int, error) {
	l.before(b)
	return l.Conn.Write(b)
}

func TestPacingDoesNotBurstAfterAStall(t *testing.T) {
	virtual(t, "3 s", func(t *testing.T) {
		const payload, target = 1000, 8 * mbit
		var stall sync.Once
		var departures []time.Time
		dialer := wrapped(serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{})), func(c net.Conn) transport.Line {
			return hookedLine{c, func(b []byte) {
				if h := headerOf(b); h.Type == frame.Data && h.Sequence >= 1000 {
					stall.Do(func() { time.Sleep(3 * time.Second) })
					departures = append(departures, time.Now())
				}
			}}
		})
		res := succeed(t, speedtest.Config{Duration: 6 * time.Second, Rate: target, PayloadSize: payload}, dialer)
		busiest := 0
		for first, last := 0, 0; last < len(departures); last++ {
			for departures[last].Sub(departures[first]) >= 100*ms {
				first++
			}
			busiest = max(busiest, last-first+1)
		}
		if busiest <= 100 || busiest > 121 {
			t.Errorf("the busiest 100 ms had %d frames, want over the target's 100 and at most 121", busiest)
		}
		near(t, "forgiven", res.Upload.Sender.Forgiven, 2950*ms, 0.001)
		if !hasFinding(res, "sender_short") {
			t.Errorf("findings: %v", res.Findings)
		}
	})
}

func TestFirstLimitEndsTheTest(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms}))
		for limit, want := range map[int64]int64{123_456: 123_456, 1 << 40: 1_000_000} {
			config := speedtest.Config{Direction: direction, Duration: time.Second, Warmup: time.Second, Bytes: limit, Rate: 8 * mbit}
			if got := only(succeed(t, config, dialer)).Receiver.Bytes; got != want {
				t.Errorf("with a limit of %d bytes, %d arrived, want %d", limit, got, want)
			}
		}
	})
}

func TestAProxysSlowDialDoesNotFlatterAPlainUpload(t *testing.T) {
	virtual(t, "500 ms", func(t *testing.T) {
		dialer := wrapped(serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms, Rate: 10 * mbit})), func(c net.Conn) transport.Line {
			return hookedLine{c, func(b []byte) {
				if headerOf(b).Type == frame.Hello {
					time.Sleep(500 * ms)
				}
			}}
		})
		near(t, "rate", succeed(t, speedtest.Config{Plain: true, Duration: 2 * time.Second}, dialer).Upload.Rate, 10*mbit, 0.03)
	})
}

// A gulper takes so many bytes at once, and then nothing for a while, as a proxy's socket does.
type gulper struct {
	net.Conn
	gulps []int
}

func (g *gulper) Write(b []byte) (int, error) {
	if len(g.gulps) > 0 {
		if g.gulps[0] -= len(b); g.gulps[0] <= 0 {
			g.gulps = g.gulps[1:]
			time.Sleep(2 * time.Second)
		}
	}
	return g.Conn.Write(b)
}

func TestWaitingForTheWarmupToDrainIsNotCharged(t *testing.T) {
	for _, measured := range []int{10_000, 300_000} {
		virtual(t, strconv.Itoa(measured), func(t *testing.T) {
			dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 10 * ms, Rate: 3 * mbit, SendBuffer: 8 << 20}))
			dialer = wrapped(dialer, func(conn net.Conn) transport.Line { return &gulper{conn, []int{2 << 20, measured}} })
			near(t, "rate", succeed(t, speedtest.Config{Warmup: time.Second, Duration: time.Second, PayloadSize: 5000}, dialer).Upload.Rate, 3*mbit, 0.05)
		})
	}
}
