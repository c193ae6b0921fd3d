package test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

var lieRounds = flag.Uint64("lies", 1, "how many tests to try each false claim in")

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// A trial is a test in which one end lies.
type trial struct {
	config                 speedtest.Config
	lies                   []lie
	loss                   float64
	cutAt                  time.Duration // when the server stops, or 0
	ping, clientLies, some bool          // some leaves every other line honest
}

func newTrial(r *rand.Rand, first lie, all []claim) trial {
	tr := trial{lies: []lie{first}, clientLies: !first.probes && r.IntN(4) == 0, some: r.IntN(4) == 0, ping: first.probes && r.IntN(2) == 0}
	if second := oneOf(r, all...); second.plain == first.plain && r.IntN(3) == 0 {
		tr.lies = append(tr.lies, lie{claim: second, falsehood: r.IntN(len(falsehoods))})
	}
	tr.config = speedtest.Config{
		Mode: oneOf(r, speedtest.TCP, speedtest.UDP, speedtest.UDP), Direction: oneOf(r, speedtest.Upload, speedtest.Download, speedtest.Bidirectional, speedtest.Bidirectional),
		Streams: oneOf(r, 1, 1, 3), Duration: time.Second, Interval: 400 * ms, PayloadSize: 100, Rate: 8000, Zeros: true,
		Verify: r.IntN(4) == 0, Plain: first.plain, Latency: first.probes,
	}
	if !first.plain && r.IntN(4) == 0 {
		tr.config.Bytes, tr.config.Rate = 950, oneOf(r, 8000, stats.Unlimited)
	}
	var load time.Duration // when it begins
	if tr.config.Latency && !tr.ping {
		load = time.Second
	}
	for i := range tr.lies {
		l := &tr.lies[i]
		l.from, l.until, l.once = oneOf(r, 0, 0, load+500*ms, load+900*ms), time.Hour, r.IntN(4) == 0
	}
	if tr.config.Mode == speedtest.UDP {
		tr.loss = oneOf(r, 0, 0.1)
	}
	// A server that stops also spares most trials the long wait for a timeout.
	if r.IntN(16) > 0 {
		tr.cutAt = load + oneOf(r, 950*ms, 2*time.Second, 2*time.Second, 2*time.Second, 2*time.Second)
	}
	return tr
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// run checks the figures of both ends.
func (tr trial) run(t *testing.T, seed uint64) {
	var err error
	began, before, link := time.Now(), allocated(), netsim.Link{Delay: 20 * ms, Loss: tr.loss}
	check := func() plausibility { return plausibility{t, time.Since(began), tr.config.Streams} }
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	path := must(netsim.New(netsim.Config{Up: link, Down: link, Seed: seed}))
	server := &speedtest.Server{Trusted: plainNetwork, OnTest: func(res *speedtest.Result) { check().result(res) }}
	if tr.cutAt > 0 {
		defer time.AfterFunc(tr.cutAt, func() { _ = server.Close() }).Stop()
	}
	var serving sync.WaitGroup
	var dialling sync.Mutex
	honest := true
	dialer := transport.DialerFunc(func(context.Context) (transport.Line, error) {
		dialling.Lock()
		defer dialling.Unlock()
		honest = tr.some && !honest
		pipe, kind := path.Pipe, func(c net.Conn) transport.Line { return c }
		if tr.config.Mode == speedtest.UDP {
			pipe = func() (net.Conn, net.Conn) { return path.DatagramPipe() }
			kind = func(c net.Conn) transport.Line { return transport.AsDatagrams(c, 1400) }
		}
		near, far := pipe()
		if !honest && tr.clientLies {
			near = lying(near, began, tr.lies...)
		} else if !honest {
			far = lying(far, began, tr.lies...)
		}
		serving.Go(func() {
			res, _ := server.ServeLineFrom(ctx, kind(far), "198.18.0.1:1")
			check().result(res)
		})
		return kind(near), nil
	})

	if tr.ping {
		var got stats.Latency
		got, err = speedtest.Ping(ctx, speedtest.PingConfig{Interval: 100 * ms, Duration: time.Second}, dialer)
		check().numbers("Latency", reflect.ValueOf(got))
		check().latency(&got)
		for _, printer := range []func(io.Writer) report.PingPrinter{report.NewPingText, report.NewPingCSV, report.NewPingJSONLines} {
			if err := printer(io.Discard).Finish(report.PingResult{Latency: got}); err != nil {
				t.Error(err)
			}
		}
	} else {
		tr.config.OnInterval = func(_ speedtest.Direction, live stats.Interval) { check().numbers("Interval", reflect.ValueOf(live)) }
		var res *speedtest.Result
		res, err = attempt(ctx, t, tr.config, dialer)
		check().result(res)
		check().reports(res)
	}
	serving.Wait()
	check().numbers("Stats", reflect.ValueOf(server.Stats()))
	up, down := path.Counts()
	if spent := allocated() - before; ctx.Err() != nil || spent > 32<<20+uint64(up.Sent+down.Sent)<<14 { // each status leaves garbage
		t.Errorf("it took %v and %d bytes", time.Since(began), spent)
	}
	if t.Failed() {
		t.Logf("it ended with %v: %v in %+v", err, tr.lies, tr)
	}
}

func TestWhateverAPeerClaimsTheFiguresArePossible(t *testing.T) {
	all := claims()
	for i, c := range all {
		for n := range *lieRounds * uint64(len(falsehoods)) {
			if seed := n<<16 | uint64(i); !testing.Short() || (n+uint64(i))%10 == 0 {
				virtual(t, fmt.Sprint(c.name, "/", seed), func(t *testing.T) {
					first := lie{claim: c, falsehood: int(n) % len(falsehoods)}
					newTrial(rand.New(rand.NewPCG(seed, 0)), first, all).run(t, seed)
				})
			}
		}
	}
}
