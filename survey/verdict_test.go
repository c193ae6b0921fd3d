package survey

import (
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// soundPath is the result of a path with nothing wrong.
func soundPath() *Result {
	const rtt = 20 * time.Millisecond
	load := func(directions ...speedtest.Direction) *Load {
		l := &Load{Latency: &Latency{Sent: 80, RTT: &stats.Distribution{P50: rtt}, Added: new(time.Millisecond), AddedUpstream: new(time.Duration), AddedDownstream: new(time.Duration)}}
		for _, direction := range directions {
			l.Rate += 50e6
			l.Flows = append(l.Flows, Flow{Direction: direction, Rate: 50e6, Path: &stats.Path{Protocol: "tcp", Congestion: "reno", MinRTT: rtt}})
		}
		return l
	}
	res := &Result{
		Settings: Settings{Duration: DefaultDuration},
		Idle:     &Latency{Sent: 20, RTT: &stats.Distribution{P50: rtt}},
		Download: load(speedtest.Download), Upload: load(speedtest.Upload), Both: load(speedtest.Download, speedtest.Upload),
		UDPCapacity: &UDPCapacity{Upload: &CapacityResult{Rate: 49e6, Limit: LimitPath}, Download: &CapacityResult{Rate: 49e6, Limit: LimitPath}},
	}
	for _, name := range StepNames() {
		res.Steps = append(res.Steps, Step{Name: name, Status: Done})
	}
	return res
}

func TestVerdictSaysWhatIsWrongAndNoMore(t *testing.T) {
	const sound = "rate responsive"
	for name, c := range map[string]struct {
		change      func(*Result)
		codes, says string
	}{
		"nothing": {func(*Result) {}, sound, "rises by 1 ms at most"},
		"acknowledgements fill the upload": {func(r *Result) {
			r.Download.Latency.Added, r.Download.Latency.AddedUpstream = new(200*time.Millisecond), new(199*time.Millisecond)
		}, "rate bufferbloat:upload", "A download fills a queue on the way to the server, which adds 199 ms"},
		"no one-way delays": {func(r *Result) {
			r.Download.Latency = &Latency{RTT: new(stats.Distribution), Added: new(90 * time.Millisecond)}
		}, "rate bufferbloat:download", "from the server, which adds 90 ms"},
		"two small queues":   {func(r *Result) { r.Both.Latency.Added = new(40 * time.Millisecond) }, "rate bufferbloat", "by up to 40 ms"},
		"BBR":                {func(r *Result) { r.Download.Flows[0].Path.Congestion = "bbr" }, sound + " queue_not_filled", "In the download, the sender could not be switched from BBR"},
		"a local proxy":      {func(r *Result) { r.Upload.Flows[0].Path.MinRTT = 0 }, sound + " queue_not_filled", "In the upload, a proxy"},
		"a brief load":       {func(r *Result) { r.Settings.Duration = 400 * time.Millisecond }, sound + " queue_not_filled", "In the download and the upload, the load lasted only 20 round trips"},
		"loss at rest":       {func(r *Result) { r.Idle.Lost = 2 }, "rate idle_loss responsive", "2 of 20"},
		"slow TCP":           {func(r *Result) { r.UDPCapacity.Upload.Rate = 200e6 }, sound + " queue_not_filled tcp_slow:upload", "only 25% of the 200 Mbit/s"},
		"policed UDP":        {func(r *Result) { r.UDPCapacity.Download.Rate = 5e6 }, sound + " udp_slow:download", "only 5 Mbit/s from the server"},
		"UDP short of CPU":   {func(r *Result) { *r.UDPCapacity.Download = CapacityResult{Rate: 5e6, Limit: LimitServerCPU} }, sound + " cpu_bound:download", "the server's processor"},
		"a starved download": {func(r *Result) { r.Both.Flows[0].Rate = 1e6 }, sound + " both_slower:download", "from 50 Mbit/s to 1 Mbit/s"},
		"a black hole":       {func(r *Result) { r.Upload.MSS = 1360 }, "tcp_black_hole " + sound, "1360 bytes"},
		"most probes lost":   {func(r *Result) { r.Upload.Latency.Lost = 70 }, sound + " not_measured", "holds up during the download and the load in both"},
		"small server buffers": {func(r *Result) {
			r.Download.Rate, r.Download.Findings = 5e6, []speedtest.Finding{{Code: speedtest.FindingServerBuffers}}
		}, sound + " server_buffers", "downloads at 5 Mbit/s or more"},
		"a queue that stays": {func(r *Result) { r.Upload.Undrained = true }, sound + " undrained", "after the upload"},
	} {
		res := soundPath()
		c.change(res)
		var codes, text []string
		for _, f := range verdictOf(res) {
			codes, text = append(codes, strings.TrimSuffix(f.Code+":"+string(f.Direction), ":")), append(text, f.Message)
		}
		if strings.Join(codes, " ") != c.codes || !strings.Contains(strings.Join(text, " "), c.says) {
			t.Errorf("%s: %v %q", name, codes, text)
		}
	}
}

func TestFlatteringFiguresMeetNoBound(t *testing.T) {
	res := soundPath()
	res.Download.MSS, res.Upload.Latency.Lost = 1360, 60
	var met []string
	for _, gate := range res.Judge(Bounds{MinDownload: 1, MinUpload: 1, MaxAdded: time.Second}) {
		if gate.Met {
			met = append(met, gate.Name+":"+string(gate.Direction))
		}
	}
	if got := strings.Join(met, " "); got != "max_added:download min_rate:upload max_added:bidirectional" {
		t.Error("met:", got)
	}
}

func TestSteadyRate(t *testing.T) {
	for name, c := range map[string]struct {
		perSecond []int64
		want      speedtest.Rate
	}{
		"slow start is left out":        {[]int64{1, 10, 100, 100, 100}, 800},
		"so is a straggler":             {[]int64{100, 100, 100, 100, 100, 0, 1}, 800},
		"a catch-up is no higher rate":  {[]int64{100, 0, 200, 100, 100}, 800},
		"a long stall is no slow start": {[]int64{0, 0, 0, 150, 150}, 800},
		"a rate that falls is averaged": {[]int64{200, 200, 40, 30, 30}, 800},
	} {
		var intervals []stats.Interval
		for i, bytes := range c.perSecond {
			intervals = append(intervals, stats.Interval{Start: time.Duration(i) * time.Second, End: time.Duration(i+1) * time.Second, Bytes: bytes, Rate: stats.RateOf(bytes, time.Second)})
		}
		if got := steadyRate(intervals, 2*time.Second, 5*time.Second); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

// These are the half seconds of Linux's CUBIC, in Mbit/s, at a round trip of 300 ms.
func TestSteadyRateOfALongPath(t *testing.T) {
	const length = 500 * time.Millisecond
	for link, rates := range map[speedtest.Rate][]float64{
		48.25e6: {5.1, 16.4, 26.1, 25.1, 74.7, 46.8, 46.9, 20.7, 76.6, 46.2, 38.5},
		48.24e6: {5.1, 16.8, 19.4, 40.5, 32.4, 59.0, 51.7, 48.2, 48.2, 31.0, 55.7},
		9.65e6:  {5.1, 3.8, 10.2, 12.2, 9.5, 5.7, 13.6, 9.6, 9.6, 9.6, 8.6},
	} {
		var intervals []stats.Interval
		for i, rate := range rates {
			start := time.Duration(i) * length
			intervals = append(intervals, stats.Interval{Start: start, End: start + length, Bytes: int64(rate * 1e6 / 16), Rate: speedtest.Rate(rate * 1e6)})
		}
		if got := steadyRate(intervals, 5*length, 10*length); got < 0.98*link || got > link {
			t.Errorf("%v, on a link that carries %v", got, link)
		}
	}
}
