package iperf3_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func TestBothEndsReadTheLinksRate(t *testing.T) {
	const udp = speedtest.UDP
	for _, link := range []netsim.Link{
		{Rate: 2 * mbit, Delay: ms},
		{Rate: 2 * mbit, Delay: 150 * ms},
		{Rate: 2 * mbit, Delay: 10 * ms, Queue: time.Second},
		{Rate: 2 * mbit, Delay: 10 * ms, SendBuffer: 4 << 20},
	} {
		for name, config := range map[string]speedtest.Config{
			"no settings":   {},
			"short":         {Duration: 2500 * ms},
			"streams":       {Streams: 5},
			"warm-up":       {Warmup: 2 * time.Second, Duration: 5 * time.Second},
			"bytes":         {Bytes: 1_000_001},
			"udp":           {Mode: udp, Rate: 3 * mbit},
			"udp, warm-up":  {Mode: udp, Rate: 3 * mbit, Warmup: 3 * time.Second, Duration: 5 * time.Second},
			"udp, bytes":    {Mode: udp, Rate: 3 * mbit, Bytes: 3 << 20},
			"udp, parallel": {Mode: udp, Rate: mbit, Streams: 3},
		} {
			if config.Mode == udp && link.SendBuffer != 0 {
				continue
			}
			eachWay(t, fmt.Sprintf("%v, queue %v, buffer %d/%s", link.Delay, link.Queue, link.SendBuffer, name), func(t *testing.T, direction speedtest.Direction) {
				r := simulate(t, new(speedtest.Server), link)
				config.Direction = direction
				within(t, "at the client", flowOf(r.run(t, config), direction).Rate, link.Rate, 0.01)
				served := <-r.results
				if within(t, "at the server", flowOf(served, direction).Rate, link.Rate, 0.01); !served.Success || served.Protocol != "iperf3" {
					t.Errorf("the server's result: %+v", served)
				}
			})
		}
	}
}

func TestManyStreamsOnALongPath(t *testing.T) {
	eachWay(t, "tcp", func(t *testing.T, direction speedtest.Direction) {
		r := simulate(t, new(speedtest.Server), netsim.Link{Rate: 10 * mbit, Delay: 300 * ms})
		within(t, "rate", flowOf(r.run(t, speedtest.Config{Direction: direction, Streams: 128, Duration: 2 * time.Second}), direction).Rate, 10*mbit, 0.02)
		for _, stream := range (<-r.results).Streams {
			if flow := stream.Upload; flow != nil && flow.Rate > 0 && flow.Elapsed < 2*time.Second {
				t.Errorf("iperf3 could divide all the bytes by %v", flow.Elapsed)
			}
		}
	})
}

func TestAnIdleStreamIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), netsim.Link{Rate: 24_000, Delay: 10 * ms})
		within(t, "rate", r.run(t, speedtest.Config{Bytes: 128 << 10, Streams: 2}).Upload.Rate, 24_000, 0.02)
	})
}

func TestBothDirectionsAtOnce(t *testing.T) {
	for _, config := range []speedtest.Config{{}, {Mode: speedtest.UDP, Rate: 2 * mbit}} {
		virtual(t, string(config.Mode), func(t *testing.T) {
			r := simulate(t, new(speedtest.Server), netsim.Link{})
			if err := r.path.SetLinks(netsim.Link{Rate: mbit, Delay: 10 * ms}, netsim.Link{Rate: 3 * mbit, Delay: 10 * ms}); err != nil {
				t.Fatal(err)
			}
			config.Direction, config.Streams = speedtest.Bidirectional, 2
			for _, res := range []*speedtest.Result{r.run(t, config), <-r.results} {
				within(t, "upload", res.Upload.Rate, mbit, 0.015)
				within(t, "download", res.Download.Rate, 3*mbit, 0.015)
				if len(res.Streams) != 2 || res.Streams[1].Upload.Rate == 0 || res.Streams[1].Download.Rate == 0 {
					t.Errorf("streams: %+v", res.Streams)
				}
			}
		})
	}
}

func TestAPacedRateIsNeverOverstated(t *testing.T) {
	// Few large blocks, of which the first goes at once.
	for _, config := range []speedtest.Config{{Rate: mbit, PayloadSize: 100_000}, {Mode: speedtest.UDP, Rate: mbit, PayloadSize: 30_000}} {
		eachWay(t, string(config.Mode), func(t *testing.T, direction speedtest.Direction) {
			config.Direction, config.Duration = direction, time.Second
			within(t, "rate", flowOf(simulate(t, new(speedtest.Server), netsim.Link{Rate: 100 * mbit, Delay: ms}).run(t, config), direction).Rate, mbit, 0.001)
		})
	}
}

func TestLossIsTheLinks(t *testing.T) {
	eachWay(t, "random", func(t *testing.T, direction speedtest.Direction) {
		config := speedtest.Config{Mode: speedtest.UDP, Direction: direction, Rate: mbit, Warmup: 2 * time.Second, Duration: 5 * time.Second}
		var dropped int64
		r := scripted(t, &config, func(running time.Duration, d netsim.Datagram) netsim.Fault {
			measured := running > 2100*ms && running < 6900*ms && d.Seq%10 == 0
			if measured {
				dropped++
			}
			return netsim.Fault{Drop: measured || running > 0 && running < 1900*ms && d.Seq%2 == 0}
		})
		for _, res := range []*speedtest.Result{r.run(t, config), <-r.results} {
			if got := flowOf(res, direction).Receiver; got.Lost != dropped || dropped == 0 {
				t.Errorf("%d lost, and the link dropped %d", got.Lost, dropped)
			}
		}
	})
	eachWay(t, "still on its way", func(t *testing.T, direction speedtest.Direction) {
		r := simulate(t, new(speedtest.Server), netsim.Link{Rate: mbit, Delay: 20 * ms, Queue: 5 * time.Second})
		config := speedtest.Config{Mode: speedtest.UDP, Direction: direction, Rate: 1.3 * mbit}
		if flow := flowOf(r.run(t, config), direction); flow.Receiver.Lost != 0 {
			t.Errorf("%d lost, and the link dropped none", flow.Receiver.Lost)
		}
	})
	// No later datagram shows these to be missing.
	eachWay(t, "the last three seconds", func(t *testing.T, direction speedtest.Direction) {
		config := speedtest.Config{Mode: speedtest.UDP, Direction: direction, Rate: mbit}
		r := scripted(t, &config, func(running time.Duration, _ netsim.Datagram) netsim.Fault {
			return netsim.Fault{Drop: running > 7*time.Second}
		})
		atClient, atServer := flowOf(r.run(t, config), direction), flowOf(<-r.results, direction)
		within(t, "loss at the client", lossOf(atClient), 0.3, 0.02)
		within(t, "rate at the client", atClient.Rate, 0.7*mbit, 0.01)
		if within(t, "rate at the server", atServer.Rate, 0.7*mbit, 0.01); direction == speedtest.Upload { // a client reports before it knows what was sent
			within(t, "loss at the server", lossOf(atServer), 0.3, 0.02)
		}
	})
}

func TestALostGreetingOrAnswerIsSentAgain(t *testing.T) {
	eachWay(t, "udp", func(t *testing.T, direction speedtest.Direction) {
		config := speedtest.Config{Mode: speedtest.UDP, Direction: direction, Rate: mbit, Streams: 2}
		r := scripted(t, &config, func(_ time.Duration, d netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: d.Seq == 0} })
		flow := flowOf(r.run(t, config), direction)
		if within(t, "rate", flow.Rate, 2*mbit, 0.01); flow.Receiver.Lost != 0 {
			t.Errorf("%d lost", flow.Receiver.Lost)
		}
	})
}

func TestIntervalsAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var live, atServer int64
		r := simulate(t, &speedtest.Server{OnInterval: func(_ *speedtest.Request, d speedtest.Direction, i stats.Interval) {
			if d == speedtest.Upload {
				atServer += i.Bytes
			}
		}}, netsim.Link{Rate: 2 * mbit, Delay: 10 * ms})
		res := r.run(t, speedtest.Config{Direction: speedtest.Bidirectional, Streams: 2, Duration: 4 * time.Second, OnInterval: func(_ speedtest.Direction, i stats.Interval) { live += i.Bytes }})
		<-r.results
		var offered, arrived int64
		for _, i := range res.Upload.Intervals {
			if offered += i.Bytes; !i.Offered {
				t.Errorf("an upload's interval claims to show what arrived: %+v", i)
			}
		}
		for _, i := range res.Download.Intervals {
			arrived += i.Bytes
		}
		if len(res.Download.Intervals) != 4 || offered != res.Upload.Sender.Bytes || arrived != res.Download.Receiver.Bytes || live != offered+arrived || atServer != res.Upload.Receiver.Bytes {
			t.Errorf("%d offered, %d arrived, %d live and %d at the server, in\n%+v\n%+v", offered, arrived, live, atServer, res.Upload, res.Download)
		}
	})
}

func TestATestThatIsCutShortStillHasARate(t *testing.T) {
	for _, length := range []time.Duration{time.Minute, speedtest.Endless} {
		eachWay(t, fmt.Sprint(length), func(t *testing.T, direction speedtest.Direction) {
			r := simulate(t, new(speedtest.Server), netsim.Link{Rate: 2 * mbit, Delay: 10 * ms})
			ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
			defer cancel()
			res, err := r.client(speedtest.Config{Direction: direction, Duration: length}).Run(ctx)
			if endless := length == speedtest.Endless; res.Success != endless || !endless && !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("success is %v, with %v", res.Success, err)
			}
			within(t, "rate", flowOf(res, direction).Rate, 2*mbit, 0.01)
		})
	}
}

func TestAnOutageEndsTheTestInTime(t *testing.T) {
	eachWay(t, "tcp", func(t *testing.T, direction speedtest.Direction) {
		r := simulate(t, new(speedtest.Server), netsim.Link{Rate: 2 * mbit, Delay: 10 * ms})
		dead := netsim.Link{Rate: 2 * mbit, Outage: netsim.OutageSilent}
		time.AfterFunc(3*time.Second, func() { _ = r.path.SetLinks(dead, dead) })
		began := time.Now()
		res, err := r.client(speedtest.Config{Direction: direction}).Run(t.Context())
		if served := <-r.results; !errors.Is(err, speedtest.ErrTimeout) || res.Success || served.Success || time.Since(began) > 45*time.Second {
			t.Errorf("after %v: %v, and at the server %q", time.Since(began), err, served.Error)
		}
	})
}

func TestWhatThePeerCannotSayIsAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		res := simulate(t, new(speedtest.Server), netsim.Link{Delay: ms}).run(t, speedtest.Config{Mode: speedtest.UDP, Direction: speedtest.Bidirectional, Duration: time.Second})
		if res.Upload.Receiver.Source != stats.IPerf3Peer || res.Download.Sender.Source != stats.IPerf3Peer || res.Download.Receiver.Source != stats.Local {
			t.Errorf("the sources: %+v\n%+v", res.Upload, res.Download)
		}
		for flow, known := range map[*speedtest.Flow]bool{res.Upload: false, res.Download: true} {
			if text := string(must(json.Marshal(flow))); strings.Contains(text, "duplicate_packets") != known || strings.Contains(text, "out_of_order") != known {
				t.Errorf("want repeats known = %v in %s", known, text)
			}
		}
		saved := must(json.Marshal(res))
		if read, err := report.Read(bytes.NewReader(saved)); err != nil || !reflect.DeepEqual(must(json.Marshal(read)), saved) {
			t.Errorf("%v reading %s", err, saved)
		}
		if _, err := report.Read(bytes.NewReader(bytes.ReplaceAll(saved, []byte(stats.IPerf3Peer), []byte(stats.Peer)))); err == nil {
			t.Error("another source may leave them out too")
		}
	})
}

func TestWhatTheProtocolLacksIsAnError(t *testing.T) {
	for field, config := range map[string]speedtest.Config{
		"Verify": {Verify: true}, "Latency": {Latency: true}, "Workload": {Workload: speedtest.RequestResponse}, "Key": {Key: []byte("k")},
		"Incompressible": {Incompressible: true, Direction: speedtest.Download}, "Plain": {Plain: true}, "ServerSummary": {ServerSummary: true},
		"Warmup": {Warmup: 500 * ms}, "Streams": {Streams: 129}, "PayloadSize": {PayloadSize: 2 << 20}, "Mode": {Mode: speedtest.UDP},
	} {
		_, err := iperf3.NewClient(config, transport.TCP("127.0.0.1:1"), nil)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != field {
			t.Errorf("%s: %v", field, err)
		}
	}
}

// A periodWatcher keeps the last period.
type periodWatcher struct{ last *iperf.Period }

func (*periodWatcher) Start(*iperf.Setup) time.Duration   { return time.Second }
func (w *periodWatcher) Period(p *iperf.Period)           { w.last = p }
func (*periodWatcher) Output(*iperf.Outcome) iperf.Output { return iperf.Output{} }
func (*periodWatcher) End(*iperf.Outcome)                 {}

func TestTheLastPeriodLeavesOutTheWaitForTheServer(t *testing.T) {
	eachWay(t, "udp", func(t *testing.T, direction speedtest.Direction) {
		r := simulate(t, new(speedtest.Server), netsim.Link{Delay: 200 * ms})
		var w periodWatcher
		params := iperf.Params{UDP: true, Time: 3, Parallel: 1, Length: 1000, Rate: 1e6, Reverse: direction == speedtest.Download}
		must(0, (&iperf.Client{Control: r.tcp, Data: r.udp, Params: params, Watcher: &w}).Run(t.Context()))
		within(t, "its start", w.last.Start, 2*time.Second, 0.001)
		within(t, "its length", w.last.Streams[0].Elapsed, time.Second, 0.001)
	})
}
