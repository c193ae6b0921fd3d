package lab

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

const us = time.Microsecond

func scenario(t *testing.T, name string) Scenario {
	t.Helper()
	scenarios, err := Named([]string{name})
	if err != nil {
		t.Fatal(err)
	}
	return scenarios[0]
}

// wantBroken checks exactly which rules did not pass, as "verdict rule, ...".
func wantBroken(t *testing.T, checks Checks, want string) {
	t.Helper()
	var broken []string
	for _, check := range checks {
		if check.Verdict != Pass {
			broken = append(broken, string(check.Verdict)+" "+check.Rule)
		}
	}
	slices.Sort(broken)
	if got := strings.Join(slices.Compact(broken), ", "); got != want {
		t.Errorf("broken rules: %q, want %q\n%+v", got, want, checks)
	}
	verdict := Pass
	if want != "" {
		verdict = Verdict(want[:4])
	}
	if checks.verdict() != verdict {
		t.Errorf("verdict %s, want %s", checks.verdict(), verdict)
	}
}

// A probing is a made-up run of both clients, for a test to spoil.
type probing struct {
	upstream, ours compare.Run
	link           testbed.Counts
	policy         Policy
}

// client is a run of 200 probes whose RTTs spread evenly over rtt ± spread.
func client(lost int, rtt, spread time.Duration) compare.Run {
	f := &compare.Figures{Sent: 200, Received: int64(200 - lost), MeanRTT: &rtt}
	for i := range f.Received {
		f.Samples = append(f.Samples, rtt+scale(spread, 2*float64(i)/float64(f.Received-1)-1))
	}
	return compare.Run{Figures: f}
}

// drops counts a link that carried two such runs, their opens and their closes.
func drops(up, down int64) testbed.Counts {
	return testbed.Counts{Up: testbed.Count{Delivered: 404 - up, Lost: up}, Down: testbed.Count{Delivered: 402 - up - down, Lost: down}}
}

// stall makes the slowest probe late enough to raise the mean by d.
func stall(run compare.Run, d time.Duration) {
	f := run.Figures
	f.Samples[len(f.Samples)-1] += d * time.Duration(len(f.Samples))
	*f.MeanRTT += d
}

func TestProbeRules(t *testing.T) {
	const baseline, steady, skewed, jittery, lossy = "baseline-no-netem", "symmetric-20ms", "asymmetric-delay", "symmetric-50ms-jitter", "packet-loss"
	both := func(lost int, rtt, spread time.Duration) func(*probing) {
		return func(p *probing) { p.upstream, p.ours = client(lost, rtt, spread), client(lost, rtt, spread) }
	}
	type example struct {
		name, scenario string
		spoil          func(*probing)
		want           string
	}
	var examples []example
	for _, s := range []string{baseline, steady, skewed, jittery, lossy} {
		examples = append(examples, []example{
			{"true figures", s, func(*probing) {}, ""},
			{"irtt exits with 1", s, func(p *probing) { p.upstream.ExitCode = 1 }, "fail run"},
			{"ours exits with 1", s, func(p *probing) { p.ours.ExitCode = 1 }, "fail run"},
			{"irtt fails but exits with 0", s, func(p *probing) { p.upstream.Error = "stopped" }, "fail run"},
			{"no counts", s, func(p *probing) { p.ours.Figures = nil }, "fail run"},
			{"no mean", s, func(p *probing) { p.upstream.Figures.MeanRTT = nil }, "fail run"},
			{"no replies", s, func(p *probing) { p.ours.Figures.Received, p.policy.LossWarning = 0, 1 }, "fail run"},
		}...)
	}
	examples = append(examples, []example{
		{"0.5% loss", steady, func(p *probing) {
			p.ours, p.link.Down = client(1, 40*ms, 0), testbed.Count{Delivered: 401, QueueDrops: 1}
		}, ""},
		{"1% loss", steady, func(p *probing) {
			p.ours, p.link.Down = client(2, 40*ms, 0), testbed.Count{Delivered: 400, QueueDrops: 2}
		}, "fail unexpected-loss"},

		{"means 2 ms apart", baseline, func(p *probing) { stall(p.ours, 2*ms) }, ""},
		{"means over 2 ms apart", baseline, func(p *probing) { stall(p.ours, 2001*us) }, "fail mean-delta"},
		{"irtt's mean is the higher", steady, func(p *probing) { stall(p.upstream, 2001*us) }, "fail mean-delta"},
		{"means 5% apart", skewed, func(p *probing) { stall(p.ours, 2500*us) }, ""},
		{"means over 5% apart", skewed, func(p *probing) { stall(p.ours, 2501*us) }, "fail mean-delta"},
		{"a wider tolerance", skewed, func(p *probing) { stall(p.ours, 4*ms); p.policy.MeanShare = 0.08 }, ""},
		{"means 10% apart", jittery, func(p *probing) { stall(p.ours, 10*ms) }, ""},
		{"means over 10% apart", jittery, func(p *probing) { stall(p.ours, 10001*us) }, "fail mean-delta"},
		{"means over 8 ms apart", jittery, func(p *probing) { stall(p.ours, 8001*us); p.policy.JitterMeanShare = 0 }, "fail mean-delta"},
		{"means far apart", lossy, func(p *probing) { stall(p.ours, time.Second) }, ""},
		{"losses 10 points apart", lossy, func(p *probing) { p.upstream, p.ours = client(10, 0, 0), client(30, 0, 0) }, ""},
		{"losses 11 points apart", lossy, func(p *probing) { p.upstream, p.ours = client(31, 0, 0), client(9, 0, 0) }, "warn loss-delta"},

		{"a mean that is not the samples'", steady, func(p *probing) { *p.ours.Figures.MeanRTT -= ms }, "fail samples"},
		{"a missing sample", steady, func(p *probing) { p.ours.Figures.Samples = p.ours.Figures.Samples[1:] }, "fail samples"},
		{"delay not applied", steady, both(0, 100*us, 0), "fail rtt-floor, fail rtt-median"},
		{"delay applied one way", skewed, both(0, 40*ms, 0), "fail rtt-floor, fail rtt-median"},
		{"both a little too fast", steady, both(0, 39900*us, 0), "fail rtt-floor"},
		{"both too slow", steady, both(0, 45*ms, 0), "fail rtt-median"},
		{"both too slow", lossy, both(20, 5*ms, 0), "fail rtt-median"},
		{"jitter not applied", jittery, both(0, 100*ms, 500*us), "fail link-jitter"},
		{"directions right", skewed, func(p *probing) { p.ours.Figures.MinUp, p.ours.Figures.MinDown = new(40*ms), new(10*ms) }, ""},
		{"directions swapped", skewed, func(p *probing) { p.ours.Figures.MinUp, p.ours.Figures.MinDown = new(10*ms), new(40*ms) }, "warn one-way"},

		{"both closes lost", lossy, func(p *probing) { p.link.Up = testbed.Count{Delivered: 382, Lost: 22} }, ""},
		{"one loss too many", lossy, func(p *probing) { p.ours = client(21, 0, 0) }, "fail loss-count"},
		{"both see too little loss", lossy, both(17, 0, 0), "fail loss-count"},
		{"both leave lost probes out", lossy, func(p *probing) { p.upstream.Figures.Sent, p.ours.Figures.Sent = 180, 180 }, "fail loss-count"},
		{"probes that the link never saw", steady, func(p *probing) { p.link = testbed.Counts{} }, "fail loss-count"},
		{"loss not applied", lossy, func(p *probing) { both(0, 0, 0)(p); p.link = drops(0, 0) }, "fail link-loss"},
		{"loss applied one way", lossy, func(p *probing) { both(10, 0, 0)(p); p.link = drops(20, 0) }, "fail link-loss"},
		{"too much loss applied", lossy, func(p *probing) { both(50, 0, 0)(p); p.link = drops(80, 20) }, "fail link-loss"},
	}...)

	for _, e := range examples {
		t.Run(e.scenario+"/"+e.name, func(t *testing.T) {
			s, p := scenario(t, e.scenario), probing{link: drops(0, 0), policy: DefaultPolicy()}
			both(0, s.rtt(), s.jitter()*7/10)(&p)
			if s.lossy() {
				both(20, 0, 0)(&p)
				p.link = drops(20, 20)
			}
			e.spoil(&p)
			wantBroken(t, p.policy.judgeComparison(s, compare.New(p.upstream, p.ours), p.link), e.want)
		})
	}
}

func TestTransferRules(t *testing.T) {
	const tcp, within, overload, full = "tcp-upload", "udp-within-rate", "udp-overload", "udp-full-queue"
	const upload, lossy, firewalled, compressed = "udp-overload-upload", "udp-loss", "udp-no-fragments", "tcp-compressed"
	latency := func(idle, loaded time.Duration) *speedtest.Latency {
		return &speedtest.Latency{
			Idle:   &stats.Latency{Received: 20, RTT: &stats.Distribution{Min: idle, P50: idle}},
			Loaded: &stats.Latency{RTT: &stats.Distribution{P50: loaded}},
		}
	}
	type counts = testbed.Counts
	for _, e := range []struct {
		name, scenario string
		spoil          func(*Transfer, *counts)
		want           string
	}{
		{"true figures", tcp, func(*Transfer, *counts) {}, ""},
		{"true figures", within, func(*Transfer, *counts) {}, ""},
		{"true figures", overload, func(*Transfer, *counts) {}, ""},
		{"true figures", full, func(*Transfer, *counts) {}, ""},
		{"true figures", upload, func(*Transfer, *counts) {}, ""},
		{"true figures", lossy, func(*Transfer, *counts) {}, ""},
		{"true figures", firewalled, func(*Transfer, *counts) {}, ""},
		{"true figures", compressed, func(*Transfer, *counts) {}, ""},
		{"the run fails", tcp, func(x *Transfer, _ *counts) { x.Error = "refused" }, "fail run"},

		{"headers counted as payload", tcp, func(x *Transfer, _ *counts) { x.Rate = 20 * mbit }, "fail rate"},
		{"6% slow", tcp, func(x *Transfer, _ *counts) { x.Rate *= 0.94 }, "fail rate"},
		{"4% slow", tcp, func(x *Transfer, _ *counts) { x.Rate *= 0.96 }, ""},
		{"2.9% slow", upload, func(x *Transfer, _ *counts) { x.Rate *= 0.971 }, ""},
		{"3.1% slow", upload, func(x *Transfer, _ *counts) { x.Rate *= 0.969 }, "fail rate"},
		{"3.1% slow", compressed, func(x *Transfer, _ *counts) { x.Rate *= 0.969 }, "fail rate"},
		{"a payload that compresses", compressed, func(x *Transfer, _ *counts) { x.Rate *= 50 }, "fail rate"},
		{"a relay that only copies", compressed, func(x *Transfer, _ *counts) { x.Zeros.Rate = x.Rate }, "fail compression"},
		{"the run with zeros fails", compressed, func(x *Transfer, _ *counts) { x.Zeros.Error = "reset" }, "fail compression"},
		{"the largest datagram that fits", within, func(x *Transfer, _ *counts) { x.Size = 1472 }, ""},
		{"a datagram that fragments", within, func(x *Transfer, _ *counts) { x.Size = 1473 }, "fail datagram-size"},
		{"three packets to a datagram", lossy, func(x *Transfer, link *counts) {
			x.Received, x.Lost, link.Up = 4850, 150, testbed.Count{Delivered: 14855, Lost: 150}
		}, "fail loss-share"},
		{"one loss too many", lossy, func(x *Transfer, _ *counts) { x.Lost++; x.Received-- }, "fail loss-count"},
		{"no loss seen", lossy, func(x *Transfer, _ *counts) { x.Received, x.Lost = 5000, 0 }, "fail loss-count, fail loss-share"},
		{"the sender's rate", overload, func(x *Transfer, _ *counts) { x.Rate = 15 * mbit }, "fail rate"},
		{"counts that do not add up", overload, func(x *Transfer, _ *counts) { x.Received++ }, "fail packets"},
		{"one loss too many", overload, func(x *Transfer, _ *counts) { x.Lost++; x.Received-- }, "fail loss-count"},
		{"the tail's loss missed", overload, func(x *Transfer, _ *counts) { x.Lost -= 20; x.Sent -= 20 }, "fail loss-count"},
		{"lost probes", full, func(x *Transfer, link *counts) {
			x.Latency.Loaded.Sent, x.Latency.Loaded.Lost = 200, 200
			link.Up.QueueDrops += 200
		}, ""},
		{"lost probes not reported", full, func(x *Transfer, link *counts) { x.Latency.Loaded.Sent = 200; link.Up.QueueDrops += 200 }, "fail loss-count"},
		{"loss below the rate", within, func(x *Transfer, link *counts) {
			x.Received, x.Lost, link.Up = 4900, 100, testbed.Count{Delivered: 4905, QueueDrops: 100}
		}, "fail unexpected-loss"},
		{"random loss that was not asked for", tcp, func(_ *Transfer, link *counts) { link.Up.Lost = 1 }, "fail link-loss"},

		{"no latency", tcp, func(x *Transfer, _ *counts) { x.Latency = nil }, "fail latency"},
		{"idle RTT shows the queue", tcp, func(x *Transfer, _ *counts) { x.Latency = latency(50*ms, 50*ms) }, "fail rtt-median"},
		{"loaded RTT shows none", tcp, func(x *Transfer, _ *counts) { x.Latency = latency(20*ms, 25*ms) }, "fail loaded-rtt"},
		{"loaded RTT shows half", full, func(x *Transfer, _ *counts) { x.Latency = latency(20*ms, 45*ms) }, "fail loaded-rtt"},
		{"loaded RTT shows more", full, func(x *Transfer, _ *counts) { x.Latency = latency(20*ms, 80*ms) }, "fail loaded-rtt"},

		{"iperf3 agrees", tcp, func(x *Transfer, _ *counts) { x.Iperf = &IperfRun{Expected: x.Expected, Rate: 19 * mbit} }, ""},
		{"iperf3 differs", tcp, func(x *Transfer, _ *counts) { x.Iperf = &IperfRun{Expected: x.Expected, Rate: 17 * mbit} }, "warn iperf3"},
		{"iperf3 is 2% slow", upload, func(x *Transfer, _ *counts) { x.Iperf = &IperfRun{Expected: 49 * mbit, Rate: 48 * mbit} }, ""},
		{"iperf3 is 4% slow, and we 2%", upload, func(x *Transfer, _ *counts) {
			x.Rate, x.Iperf = 0.98*x.Rate, &IperfRun{Expected: 49 * mbit, Rate: 47 * mbit}
		}, "warn iperf3"},
		{"iperf3 fails", tcp, func(x *Transfer, _ *counts) { x.Iperf = &IperfRun{Error: "refused"} }, "warn iperf3"},
	} {
		t.Run(e.scenario+"/"+e.name, func(t *testing.T) {
			s := scenario(t, e.scenario)
			w := s.work.(transfer)
			// 20 × 1448/1500 for TCP, and the link's rate × 1152/1228 for UDP.
			rate := map[string]stats.Rate{
				tcp: 19.30e6, within: 10e6, overload: 9.38e6, full: 18.76e6,
				upload: 46.90e6, lossy: 19.795e6, firewalled: 18.76e6, compressed: 19.30e6,
			}[e.scenario]
			got := &Transfer{
				Expected: w.expectedRate(s, testbed.Relay, 1152, 48), Rate: rate,
				Datagrams: &Datagrams{Size: 1200, Sent: 5000}, Latency: latency(20*ms, 70*ms), Zeros: &Transfer{Rate: 1000 * mbit},
			}
			if excess := got.Expected - rate; excess < 0 || excess > 1e4 {
				t.Fatalf("expected rate %v, want %v", got.Expected, rate)
			}
			var link counts
			count := along(w, &link.Up, &link.Down)
			if s.lossy() {
				count.Lost = 50
			} else if w.offered > rate {
				count.QueueDrops = 1000
			}
			got.Lost = count.Dropped()
			got.Received = got.Sent - got.Lost
			count.Delivered = got.Received + 5
			e.spoil(got, &link)
			wantBroken(t, DefaultPolicy().judgeTransfer(s, w, got, link), e.want)
		})
	}
}

func TestExpectedRateFollowsTheDatagramSize(t *testing.T) {
	s := scenario(t, "udp-overload-upload")
	for _, e := range []struct {
		backend            testbed.Backend
		payload, ownHeader int
		want               stats.Rate
	}{
		{testbed.Relay, 100, 48, 50e6 * 100.0 / 176},
		{testbed.Netem, 1448, 0, 50e6 * 1448.0 / 1490},
		// A size that fragments, or is unknown, counts as the largest that fits.
		{testbed.Relay, 3800, 48, 50e6 * 1424.0 / 1500},
		{testbed.Relay, 0, 48, 50e6 * 1424.0 / 1500},
	} {
		if got := s.work.(transfer).expectedRate(s, e.backend, e.payload, e.ownHeader); math.Abs(float64(got-e.want)) > 1 {
			t.Errorf("%+v: got %v", e, got)
		}
	}
}

func TestPlausible(t *testing.T) {
	for _, e := range []struct {
		n            int64
		p            float64
		fewest, most int64
	}{
		{0, 0.5, 0, 0}, {100, 0, 0, 0}, {100, 1, 100, 100},
		{19, 0.5, 0, 19}, // 2⁻¹⁹ is not rare, and 2⁻²⁰ is
		{20, 0.5, 1, 19},
		{400, 0.05, 3, 44}, // by exact fractions
	} {
		if fewest, most := plausible(e.n, e.p); fewest != e.fewest || most != e.most {
			t.Errorf("plausible(%d, %v) = %d, %d; want %d, %d", e.n, e.p, fewest, most, e.fewest, e.most)
		}
	}
}

func TestOnlyAFailureOrAShortRunIsAnError(t *testing.T) {
	report := Report{Planned: 2, Results: []*Result{{Name: "a", Verdict: Pass}, {Name: "b", Verdict: Warn}}}
	if err := report.Err(); err != nil {
		t.Errorf("a warning gave %v", err)
	}
	report.Planned, report.Results[0].Verdict = 3, Fail
	if err := report.Err(); err == nil || err.Error() != "failed: a\nstopped after 2 of 3 scenarios" {
		t.Errorf("error %q", err)
	}
}
