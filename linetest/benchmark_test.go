package linetest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// measure runs a benchmark once with b.N = 1, as the testing package always does,
// and then with n. A failed one has N = 0.
func measure(t *testing.T, n int, f func(*testing.B)) testing.BenchmarkResult {
	t.Helper()
	benchtime := flag.Lookup("test.benchtime").Value
	defer benchtime.Set(benchtime.String()) //nolint:errcheck // it was valid before
	if err := benchtime.Set(fmt.Sprint(n, "x")); err != nil {
		t.Fatal(err)
	}
	return testing.Benchmark(f)
}

func TestBenchmarkMovesExactlyNPayloads(t *testing.T) {
	const n = 1001
	for _, config := range []speedtest.Config{
		{},
		{Direction: speedtest.Download, Streams: 3, PayloadSize: 100, Duration: time.Nanosecond, Bytes: 5, Warmup: time.Hour},
		{Direction: speedtest.Bidirectional, Mode: speedtest.UDP, Verify: true},
	} {
		var res *speedtest.Result
		got := measure(t, n, func(b *testing.B) { res = Benchmark(b, Pairs(b, pipe), config) })
		if got.N != n {
			t.Fatalf("%+v failed", config)
		}
		var bytes int64
		var longest time.Duration
		for direction, flow := range res.Flows {
			if r := flow.Receiver; r.Packets != n || r.Bytes != n*int64(res.Settings.PayloadSize) {
				t.Errorf("%s: %+v", direction, r)
			}
			bytes, longest = bytes+flow.Receiver.Bytes, max(longest, flow.Elapsed)
		}
		if res.Settings.Rate != 0 {
			t.Errorf("paced at %v", res.Settings.Rate)
		}
		wantMetric(t, got, "ns/op", float64(longest)/n)
		wantMetric(t, got, "MB/s", float64(bytes)/1e6/longest.Seconds())
		if _, reported := got.Extra["%lost"]; reported != (config.Mode == speedtest.UDP) {
			t.Errorf("mode %q reports %v", config.Mode, got.Extra)
		}
	}
}

func TestBenchmarkMakesExactlyNExchanges(t *testing.T) {
	for _, workload := range []speedtest.Workload{speedtest.RequestResponse, speedtest.Connections} {
		var res *speedtest.Result
		got := measure(t, 1001, func(b *testing.B) {
			res = Benchmark(b, Pairs(b, pipe), speedtest.Config{Workload: workload, Streams: 3})
		})
		e := res.Exchanges
		if got.N != 1001 || e.Count != 1001 || res.Settings.PayloadSize != speedtest.DefaultRequestSize {
			t.Fatalf("%s: %+v", workload, e)
		}
		for unit, want := range map[string]float64{"ns/op": float64(e.Elapsed) / 1001, "exchanges/s": e.PerSecond, "p50-ns": float64(e.RTT.P50), "p99-ns": float64(e.RTT.P99)} {
			wantMetric(t, got, unit, want)
		}
	}
}

func TestAFailedExchangeFailsABenchmarkAndACheck(t *testing.T) {
	config := speedtest.Config{Workload: speedtest.Connections}
	fifthFails := func(tb testing.TB) transport.Dialer {
		var dials atomic.Int64
		return Pairs(tb, func() (client, server transport.Line, err error) {
			if dials.Add(1) == 5 {
				return nil, nil, errors.New("no room")
			}
			return pipe()
		})
	}
	if got := measure(t, 10, func(b *testing.B) { Benchmark(b, fifthFails(b), config) }); got.N != 0 {
		t.Errorf("the benchmark gave %v", got)
	}
	wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, fifthFails(tb), Options{Config: config}) }), "failed exchanges", "no room")
	Check(t, Pairs(t, pipe), Options{Config: config})
}

func TestBenchmarkCountsTheTunnelsCPU(t *testing.T) {
	const work = 2 * time.Millisecond
	for unit, config := range map[string]speedtest.Config{"cpu-ns/B": {PayloadSize: 1000}, "cpu-ns/op": {Workload: speedtest.RequestResponse, PayloadSize: 1}} {
		got := measure(t, 50, func(b *testing.B) {
			Benchmark(b, Pairs(b, broken(b, pipe, func(h *hooked, _ func() (int, error)) {
				h.write = func(p []byte) (int, error) {
					for meter, used := cpu.Start(), time.Duration(0); used < work; used, _ = meter.Used() {
						runtime.Gosched()
					}
					return h.line.Write(p)
				}
			})), config)
		})
		if each := time.Duration(got.Extra[unit] * float64(config.PayloadSize)); each < work/2 || each > 50*work {
			t.Errorf("%v of work in each write shows as %v", work, got.Extra)
		}
	}
}

func wantMetric(t *testing.T, result testing.BenchmarkResult, unit string, want float64) {
	t.Helper()
	if got, ok := result.Extra[unit]; !ok || math.Abs(got-want) > 1e-9*want {
		t.Errorf("%s is %v, want %v", unit, got, want)
	}
}

func TestBenchmarkCountsOnlyWhatArrives(t *testing.T) {
	// The first round's one payload is lost too, which must not fail it.
	link := netsim.Link{Script: func(d netsim.Datagram) netsim.Fault {
		var h frame.Header
		return netsim.Fault{Drop: h.Decode(d.Data) == nil && h.Type == frame.Data && h.Sequence%4 == 0}
	}}
	var res *speedtest.Result
	got := measure(t, 400, func(b *testing.B) { res = Benchmark(b, Pairs(b, datagrams(link)), speedtest.Config{}) })
	wantMetric(t, got, "%lost", 25)
	wantMetric(t, got, "ns/op", float64(res.Upload.Elapsed)/300)
	wantMetric(t, got, "MB/s", 300*1152/1e6/res.Upload.Elapsed.Seconds())
}

func TestBenchmarkLeavesSetUpOut(t *testing.T) {
	const setUp = 300 * time.Millisecond
	var began time.Time
	got := measure(t, 1, func(b *testing.B) {
		began = time.Now()
		Benchmark(b, Pairs(b, func() (transport.Line, transport.Line, error) {
			time.Sleep(setUp)
			return pipe()
		}), speedtest.Config{})
	})
	if whole := time.Since(began); got.N != 1 || got.T > whole-setUp {
		t.Errorf("the timer ran for %v of %v", got.T, whole)
	}
}

var garbage atomic.Pointer[[64]byte]

func TestBenchmarkAllocationsAreTheTunnels(t *testing.T) {
	for perWrite := range 3 {
		got := measure(t, 20_000, func(b *testing.B) {
			Benchmark(b, Pairs(b, broken(b, pipe, func(h *hooked, _ func() (int, error)) {
				h.write = func(p []byte) (int, error) {
					for range perWrite {
						garbage.Store(new([64]byte))
					}
					return h.line.Write(p)
				}
			})), speedtest.Config{PayloadSize: 100, Verify: true})
		})
		if extra := got.AllocedBytesPerOp() - int64(64*perWrite); got.N == 0 || got.AllocsPerOp() != int64(perWrite) || extra > 32 {
			t.Errorf("a tunnel with %d allocations of 64 bytes in each write shows %s", perWrite, got.MemString())
		}
	}
}

func TestALossyBenchmarkHasOneDenominator(t *testing.T) {
	// Each write allocates once, and one payload in four arrives.
	got := measure(t, 100_000, func(b *testing.B) {
		Benchmark(b, Pairs(b, broken(b, pipe, func(h *hooked, _ func() (int, error)) {
			h.write = func(p []byte) (int, error) {
				garbage.Store(new([64]byte))
				var header frame.Header
				if header.Decode(p) == nil && header.Type == frame.Data && header.Sequence%4 != 0 {
					return len(p), nil
				}
				return h.line.Write(p)
			}
		})), speedtest.Config{PayloadSize: 100, Mode: speedtest.UDP})
	})
	wantMetric(t, got, "%lost", 75)
	if extra := got.AllocedBytesPerOp() - 4*64; got.AllocsPerOp() != 4 || extra < 0 || extra > 32 {
		t.Errorf("4 allocations of 64 bytes for each payload that arrives show as %s", got.MemString())
	}
}

func TestBenchmarksFailABrokenTunnel(t *testing.T) {
	blackHole := netsim.Link{MTU: 1000, MTUPolicy: netsim.MTUSilent}
	for name, f := range map[string]func(*testing.B){
		"corrupt": func(b *testing.B) {
			Benchmark(b, Pairs(b, broken(b, pipe, flipsBit(10_000))), speedtest.Config{Verify: true})
		},
		"delivers nothing": func(b *testing.B) { Benchmark(b, Pairs(b, datagrams(blackHole)), speedtest.Config{}) },
		"a tunnel that delivers nothing": func(b *testing.B) {
			Overhead(b, Pairs(b, pipe), Pairs(b, datagrams(blackHole)), speedtest.Config{})
		},
		"cannot dial": func(b *testing.B) {
			BenchmarkDial(b, transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, context.Canceled }))
		},
	} {
		if got := measure(t, fewPayloads, f); got.N != 0 {
			t.Errorf("%s: it passed with %v", name, got)
		}
	}
}

func TestBenchmarkDialReportsItsParts(t *testing.T) {
	addr := Listen(t)
	for _, d := range []transport.Dialer{transport.TCP(addr), transport.UDP(addr)} {
		got := measure(t, 20, func(b *testing.B) { BenchmarkDial(b, d) })
		parts := got.Extra["dial-ns/op"] + got.Extra["reply-ns/op"] + got.Extra["close-ns/op"]
		if got.N != 20 || len(got.Extra) != 3 || parts <= 0 || parts > float64(got.NsPerOp()+1) {
			t.Errorf("%v: %v", d, got)
		}
	}
}

func TestDialsAreTimedStepByStep(t *testing.T) {
	const ms = time.Millisecond
	losesFirst := netsim.Link{Delay: 5 * ms, Script: func(d netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: d.Line == 0 && d.Seq == 0} }}
	for _, c := range []struct {
		lines func(netsim.Link) opener
		link  netsim.Link
		reply time.Duration
	}{
		{streams, netsim.Link{Delay: 5 * ms}, 3 * 10 * ms},
		{datagrams, losesFirst, 3*10*ms + 2*helloRetry},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := Pairs(t, broken(t, c.lines(c.link), func(h *hooked, _ func() (int, error)) {
				time.Sleep(7 * ms)
				h.close = func() error {
					time.Sleep(2 * ms)
					return h.line.Close()
				}
			}))
			spent, err := timeDials(t.Context(), d, 3)
			if want := [steps]time.Duration{3 * 7 * ms, c.reply, 3 * 2 * ms}; err != nil || spent != want {
				t.Errorf("got %v, %v; want %v", spent, err, want)
			}
		})
	}
}

func TestAStalledDialIsNamed(t *testing.T) {
	for step, f := range map[string]fault{
		"dial":  func(_ *hooked, hang func() (int, error)) { _, _ = hang() },
		"reply": func(h *hooked, _ func() (int, error)) { h.write = func(b []byte) (int, error) { return len(b), nil } },
		"close": func(h *hooked, hang func() (int, error)) { h.close = func() error { _, err := hang(); return err } },
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := timeDials(t.Context(), Pairs(t, broken(t, pipe, f)), 3)
			wantText(t, fmt.Sprint(err), step+" of line 1: the tunnel stalled")
		})
	}
}
