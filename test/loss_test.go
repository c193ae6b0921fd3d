package test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
)

// thousandASecond sends frame n at n milliseconds.
func thousandASecond(direction speedtest.Direction, duration time.Duration) speedtest.Config {
	return speedtest.Config{Direction: direction, Duration: duration, Rate: 800 * speedtest.KbitPerSecond, PayloadSize: 100, Verify: true}
}

func TestWarmupTouchesNoCounter(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: 30 * ms, Script: func(d netsim.Datagram) netsim.Fault {
			if h := headerOf(d.Data); h.Flags&frame.Warmup != 0 {
				return netsim.Fault{Drop: h.Sequence%2 == 0, Copies: []time.Duration{700 * ms}}
			}
			return netsim.Fault{}
		}})
		config := thousandASecond(direction, 2*time.Second)
		config.Warmup = 1500 * ms
		flow := only(succeed(t, config, servePackets(t, new(speedtest.Server), path)))
		if r := flow.Receiver; r.Packets != 2000 || r.Valid != 2000 || r.Lost+r.Duplicates+r.OutOfOrder != 0 {
			t.Errorf("receiver: %+v", r)
		}
		near(t, "the first interval", flow.Intervals[0].Rate, config.Rate, 0.002)
	})
}

func TestDropsSwapsAndDuplicatesAreToldApart(t *testing.T) {
	drops := []uint64{0, 1, 400, 998, 1003, 1500, 1501, 1502, 2990, 2996}
	swaps := []uint64{5, 50, 100, 200, 300, 500, 600, 700, 800, 999, 1100, 1200, 1300, 1400, 1999, 2001, 2500, 2600, 2700, 2998}
	repeats := []uint64{2, 5, 997, 1000, 1001, 1998, 2000, 2800, 2997, 2999}
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: 10 * ms, Script: onMeasured(func(n uint64) (f netsim.Fault) {
			f.Drop = slices.Contains(drops, n)
			if slices.Contains(swaps, n) {
				f.Delay = 20 * ms // the last comes behind the END
			}
			if slices.Contains(repeats, n) {
				f.Copies = []time.Duration{30 * ms}
			}
			return f
		})})
		flow := only(succeed(t, thousandASecond(direction, 3*time.Second), servePackets(t, new(speedtest.Server), path)))
		if r := flow.Receiver; r.Lost != 10 || r.OutOfOrder != 20 || r.Duplicates != 10 || r.Bytes != 2990*100 || r.Valid != 2990 {
			t.Errorf("receiver: %+v", r)
		}
		var lost int64
		for _, interval := range flow.Intervals {
			lost += *interval.Lost
		}
		if lost != 10 {
			t.Errorf("the intervals lost %d", lost)
		}
	})
}

func TestALateDatagramTakesItsLossBackFromAnEarlierInterval(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Script: onMeasured(func(n uint64) netsim.Fault {
			if n == 990 {
				return netsim.Fault{Delay: 1500 * ms}
			}
			return netsim.Fault{}
		})})
		for _, interval := range only(succeed(t, thousandASecond(direction, 3*time.Second), servePackets(t, new(speedtest.Server), path))).Intervals {
			if *interval.Lost != 0 {
				t.Errorf("the interval from %v lost %d", interval.Start, *interval.Lost)
			}
		}
	})
}

func TestSilenceIsNotFreedomFromLoss(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: 10 * ms, Script: onMeasured(func(n uint64) netsim.Fault { return netsim.Fault{Drop: n >= 2000} })})
		config := thousandASecond(direction, 4*time.Second)
		flow := only(succeed(t, config, servePackets(t, new(speedtest.Server), path)))
		if loss, _ := flow.Receiver.Loss(); loss != 0.5 || flow.Rate != config.Rate/2 || len(flow.Intervals) != 4 {
			t.Fatalf("loss %v at %v, in %+v", loss, flow.Rate, flow.Intervals)
		}
		for _, silent := range flow.Intervals[2:] {
			if silent.Bytes != 0 || silent.Lost != nil || silent.Jitter != nil {
				t.Errorf("silent interval: %+v", silent)
			}
		}
	})
}

func TestPercentilesRememberNoiseThatJitterForgets(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Script: onMeasured(func(n uint64) netsim.Fault {
			if n < 900 && n%2 == 1 {
				return netsim.Fault{Delay: 5 * ms}
			}
			return netsim.Fault{}
		})})
		config := speedtest.Config{Direction: direction, Rate: 80 * speedtest.KbitPerSecond, PayloadSize: 100}
		flow := only(succeed(t, config, serveDatagrams(t, new(speedtest.Server), path)))
		if *flow.Receiver.Jitter > 10*time.Microsecond {
			t.Errorf("jitter after a calm second is %v", *flow.Receiver.Jitter)
		}
		near(t, "median variation", flow.Receiver.DelayVariation.P50, 5*ms, 0.01)
		near(t, "jitter in a noisy interval", *flow.Intervals[4].Jitter, 5*ms, 0.01)
	})
}

func TestOversizeDatagramsAreNamedAsTheCause(t *testing.T) {
	for name, policy := range map[string]netsim.MTUPolicy{"silently": netsim.MTUSilent, "with an error": netsim.MTURefused} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, direction speedtest.Direction) {
				dialer := servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms, MTU: 1200, MTUPolicy: policy}))
				res, err := attempt(t.Context(), t, speedtest.Config{Direction: direction, Duration: time.Second, PayloadSize: 3800}, dialer)
				if err == nil || !strings.Contains(err.Error(), "3848 bytes") || !strings.Contains(err.Error(), "size is the likely cause") {
					t.Errorf("error: %v", err)
				}
				if policy == netsim.MTUSilent && (!errors.Is(err, speedtest.ErrNoData) || !hasFinding(res, "over_mtu")) {
					t.Errorf("error %v, with %v", err, res.Findings)
				}
			})
		})
	}
	virtual(t, "declared", func(t *testing.T) {
		dialer := serveDatagrams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms, MTU: 1100}))
		if got := succeed(t, speedtest.Config{Duration: time.Second}, dialer).Settings.PayloadSize; got != 1052 {
			t.Errorf("the default payload became %d", got)
		}
		_, err := attempt(t.Context(), t, speedtest.Config{PayloadSize: 1053}, dialer)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "PayloadSize" || !strings.Contains(bad.Problem, "1052") {
			t.Errorf("error: %v", err)
		}
	})
}

// A ledger is a path's own count of the measured DATA each way.
type ledger struct {
	up, down         netsim.Tally
	upLink, downLink netsim.Link
}

func (l *ledger) path(up, down netsim.Link, seed uint64) *netsim.Path {
	observe := func(tally *netsim.Tally) func(netsim.Event) {
		return func(e netsim.Event) {
			if isMeasured(headerOf(e.Data)) {
				tally.Add(e)
			}
		}
	}
	up.Observe, down.Observe = observe(&l.up), observe(&l.down)
	l.upLink, l.downLink = up, down
	return must(netsim.New(netsim.Config{Up: up, Down: down, Seed: seed}))
}

func (l *ledger) check(t *testing.T, res *speedtest.Result) {
	t.Helper()
	for direction, flow := range res.Flows {
		link := l.up.Counts()
		if direction == speedtest.Download {
			link = l.down.Counts()
		}
		r := flow.Receiver
		got := [...]int64{flow.Sender.Packets, r.Packets, r.Bytes, r.Lost, r.Duplicates, r.OutOfOrder, r.ValidationErrors}
		want := [...]int64{
			link.Sent, link.Delivered, link.DeliveredBytes - frame.HeaderSize*link.Delivered,
			link.Lost + link.QueueDrops + link.ReceiverDrops, link.Duplicated, link.Reordered, link.Corrupted,
		}
		if got != want {
			t.Errorf("%s: sent, packets, bytes, lost, duplicates, out of order, damaged\n got %v\nwant %v", direction, got, want)
		}
		if res.Settings.Verify && r.Valid != r.Packets-r.ValidationErrors || !res.Settings.Verify && r.Valid != 0 {
			t.Errorf("%s: %d of %d packets are valid", direction, r.Valid, r.Packets)
		}
	}
}

func TestEachControlFrameMayBeDroppedDoubledOrDelayed(t *testing.T) {
	faults := map[string]netsim.Fault{"dropped": {Drop: true}, "doubled": {Copies: []time.Duration{0, 400 * ms}}, "delayed": {Delay: 900 * ms}}
	for _, victim := range []frame.Type{frame.Hello, frame.Challenge, frame.Answer, frame.Ack, frame.Start, frame.Progress, frame.End, frame.Report} {
		for name, fault := range faults {
			for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download, speedtest.Bidirectional} {
				virtual(t, fmt.Sprint(victim, " ", name, " ", direction), func(t *testing.T) {
					hits := 0
					link := func() netsim.Link {
						left := 4
						return netsim.Link{Delay: 10 * ms, Script: func(d netsim.Datagram) netsim.Fault {
							if headerOf(d.Data).Type != victim || left == 0 {
								return netsim.Fault{}
							}
							left, hits = left-1, hits+1
							return fault
						}}
					}
					var count ledger
					server := new(speedtest.Server)
					config := thousandASecond(direction, 500*ms)
					config.Interval = 100 * ms
					res := succeed(t, config, servePackets(t, server, count.path(link(), link(), 1)))
					count.check(t, res)
					time.Sleep(10 * time.Second)
					if stats := server.Stats(); hits == 0 || stats.Served != 1 || stats.Failed != 0 || only(res).Receiver.Packets != 500 {
						t.Errorf("after %d faults, %d packets arrived and the server has %+v", hits, only(res).Receiver.Packets, stats)
					}
				})
			}
		}
	}
}

func TestSixteenStreamsFinishAtThirtyPercentLoss(t *testing.T) {
	for seed := range seeds(10) {
		virtual(t, fmt.Sprint(seed), func(t *testing.T) {
			var count ledger
			link := netsim.Link{Delay: 20 * ms, Loss: 0.3}
			config := speedtest.Config{Direction: speedtest.Bidirectional, Streams: 16, Duration: time.Second, Interval: 100 * ms, Rate: 100_000, PayloadSize: 100}
			res := succeed(t, config, servePackets(t, new(speedtest.Server), count.path(link, link, seed)))
			count.check(t, res)
		})
	}
}

// seeds returns how many seeds a property test tries: a tenth under -short.
func seeds(n uint64) uint64 {
	if testing.Short() {
		return n / 10
	}
	return n
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomLink(random *rand.Rand) netsim.Link {
	link := netsim.Link{
		Delay: pick(random, 0, ms, 30*ms, 150*ms), Loss: pick(random, 0, 0, 0.01, 0.2), Reorder: pick(random, 0, 0, 0.1),
		Rate: pick(random, 0, 500*speedtest.KbitPerSecond, 5*mbit), Queue: pick(random, 20*ms, 200*ms),
	}
	if link.Jitter = pick(random, 0, link.Delay/10); link.Loss > 0 || link.Reorder > 0 {
		link.Duplicate = pick(random, 0, 0.1)
	}
	return link
}

// streamPath makes a path of random links, less what only datagrams can suffer.
func streamPath(up, down netsim.Link, seed uint64) *netsim.Path {
	up.Duplicate, down.Duplicate = 0, 0
	return must(netsim.New(netsim.Config{Up: up, Down: down, Seed: seed}))
}

func randomConfig(random *rand.Rand) speedtest.Config {
	config := speedtest.Config{
		Direction: pick(random, speedtest.Upload, speedtest.Download, speedtest.Bidirectional),
		Streams:   pick(random, 1, 1, 2, 5), PayloadSize: pick(random, 1, 47, 333, 1200),
		Duration: time.Duration(300+random.IntN(900)) * ms, Warmup: pick(random, 0, 0, 130*ms), Interval: pick(random, 10*ms, 170*ms, time.Second),
		Verify: random.IntN(2) == 0,
	}
	payload := random.IntN(4)
	config.Incompressible, config.Zeros = payload == 0, payload == 1
	config.Rate = speedtest.Rate(config.PayloadSize * 8 * (100 + random.IntN(200)))
	if random.IntN(3) == 0 {
		config.Bytes = int64(config.PayloadSize * (40*config.Streams + random.IntN(100)))
		config.Bytes += int64(random.IntN(config.PayloadSize))
	}
	return config
}

func TestCountersEqualTheLinksOwn(t *testing.T) {
	for seed := range seeds(300) {
		virtual(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			up, down, config := randomLink(random), randomLink(random), randomConfig(random)
			damages := config.Verify && up.Duplicate+down.Duplicate == 0 && random.IntN(4) == 0
			if damages {
				up.Script = func(d netsim.Datagram) (f netsim.Fault) {
					if h := headerOf(d.Data); isMeasured(h) && h.Sequence%7 == 3 {
						f.Replace = slices.Clone(d.Data)
						f.Replace[len(f.Replace)-1] ^= 4
					}
					return f
				}
				down.Script = up.Script
			}
			var count ledger
			serve := pick(random, serveDatagrams, servePackets)
			res, err := attempt(t.Context(), t, config, serve(t, new(speedtest.Server), count.path(up, down, seed)))
			time.Sleep(10 * time.Second)
			if damages != errors.Is(err, speedtest.ErrCorrupt) || !damages && err != nil {
				t.Fatalf("error: %v", err)
			}
			count.check(t, res)
			checkRates(t, res, up, down)
		})
	}
}

func TestCountersEqualTheLinksOwnThroughOutagesAndMoves(t *testing.T) {
	for seed := range seeds(80) {
		virtual(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			up, down, config := randomLink(random), randomLink(random), randomConfig(random)
			config.Duration, config.Bytes = config.Duration+8*time.Second, 0
			upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
			outage := func() netsim.Outage { return pick(random, 0, netsim.OutageSilent, netsim.OutageUnreachable) }
			var count ledger
			path := count.path(up, down, seed)
			config.OnStart = func() {
				interrupt(path, count.upLink, count.downLink, outage(), outage(), upTo(config.Duration), upTo(4500*ms))
				newHost := random.IntN(2) == 0
				time.AfterFunc(upTo(config.Duration), func() { path.Rebind(newHost) })
			}
			res := succeed(t, config, servePackets(t, new(speedtest.Server), path))
			time.Sleep(10 * time.Second)
			count.check(t, res)
			checkRates(t, res, up, down)
		})
	}
}

func TestStreamsDeliverEverythingOnRandomLinks(t *testing.T) {
	for seed := range seeds(100) {
		virtual(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			up, down, config := randomLink(random), randomLink(random), randomConfig(random)
			if config.Mode = pick(random, speedtest.TCP, speedtest.UDP); up.Rate*down.Rate > 0 && random.IntN(2) == 0 {
				config.Rate, config.PayloadSize = speedtest.Unlimited, pick(random, 1000, 50_000)
			}
			dialer := serveStreams(t, new(speedtest.Server), streamPath(up, down, seed))
			res := succeed(t, config, dialer)
			for direction, flow := range res.Flows {
				if r := flow.Receiver; r.Bytes != flow.Sender.Bytes || r.Lost+r.Duplicates+r.OutOfOrder+r.Stray != 0 {
					t.Errorf("%s: sent %+v, received %+v", direction, flow.Sender, r)
				}
			}
			checkRates(t, res, up, down)
		})
	}
}

// checkRates checks that no rate is above its link's, or its target.
func checkRates(t *testing.T, res *speedtest.Result, up, down netsim.Link) {
	t.Helper()
	for direction, flow := range res.Flows {
		link := up
		if direction == speedtest.Download {
			link = down
		}
		target := res.Settings.Rate * speedtest.Rate(res.Settings.Streams)
		if flow.Rate <= 0 || link.Rate > 0 && flow.Rate > link.Rate || target > 0 && flow.Rate > target {
			t.Errorf("%s: %.0f bit/s on a link of %v with a target of %v, timed by %s", direction, flow.Rate, link.Rate, target, flow.Timing)
		}
	}
}

func TestShortIntervalsKeepUpOnALongPath(t *testing.T) {
	virtual(t, "1.2 s", func(t *testing.T) {
		began := time.Now()
		config := thousandASecond(speedtest.Upload, 5*time.Second)
		config.Interval = 10 * ms
		flow := succeed(t, config, servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 600 * ms}))).Upload
		if took := time.Since(began); len(flow.Intervals) != 500 || took > 10*time.Second {
			t.Errorf("%d intervals, in %v", len(flow.Intervals), took)
		}
	})
}

func TestReportsFitASmallDatagram(t *testing.T) {
	virtual(t, "256", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 100 * ms, Jitter: 10 * ms, Loss: 0.1, MTU: 256})
		config := speedtest.Config{Direction: speedtest.Bidirectional, Duration: time.Second, Interval: 5 * ms, Rate: 1 * mbit, Verify: true}
		succeed(t, config, serveDatagrams(t, new(speedtest.Server), path))
		if up, down := path.Counts(); up.Oversize+down.Oversize != 0 {
			t.Errorf("%d and %d datagrams were too large", up.Oversize, down.Oversize)
		}
		_, err := attempt(t.Context(), t, config, serveDatagrams(t, new(speedtest.Server), symmetric(netsim.Link{MTU: 255})))
		if _, ok := errors.AsType[*speedtest.ConfigError](err); !ok {
			t.Errorf("on a smaller line: %v", err)
		}
	})
}

func TestAServersLiveLossMakesUpForLateDatagrams(t *testing.T) {
	virtual(t, "upload", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 10 * ms, Script: onMeasured(func(n uint64) (f netsim.Fault) {
			if f.Drop = n >= 2500 && n < 2520; n >= 500 && n < 510 {
				f.Delay = time.Second
			}
			return f
		})})
		var lost int64
		served := make(chan struct{})
		server := &speedtest.Server{
			OnInterval: func(_ *speedtest.Request, _ speedtest.Direction, i stats.Interval) {
				if lost += *cmp.Or(i.Lost, new(int64)); i.Lost != nil && *i.Lost < 0 {
					t.Errorf("an interval lost %d", *i.Lost)
				}
			},
			OnResult: func(*speedtest.Request, *speedtest.Result) { close(served) },
		}
		succeed(t, thousandASecond(speedtest.Upload, 3*time.Second), servePackets(t, server, path))
		if <-served; lost != 20 {
			t.Errorf("the intervals lost %d, want 20", lost)
		}
	})
}

func TestAnUploadEndsSoonAfterItsTime(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		began := time.Now()
		succeed(t, speedtest.Config{Rate: mbit, Interval: 990 * ms, Duration: 2 * time.Second}, serve(t, new(speedtest.Server), shortPath()))
		if took := time.Since(began); took > 2060*ms {
			t.Errorf("a test of 2 s took %v", took)
		}
	})
}
