package report

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// hourly is an invented TCP upload that started some hours into 4 May 2026.
func hourly(hour int, mbits float64, changes ...func(*speedtest.Result)) *speedtest.Result {
	res := &speedtest.Result{
		Schema: speedtest.Schema, Protocol: "spt1", Success: true, Client: "a", Peer: "tcp b:9000",
		Start:    time.Date(2026, 5, 4, hour, 0, 0, 0, time.UTC),
		Settings: speedtest.Settings{Mode: speedtest.TCP, Direction: speedtest.Upload, Streams: 1, PayloadSize: 1000, Interval: time.Second},
		Upload: &speedtest.Flow{
			Rate: stats.Rate(mbits * 1e6), Elapsed: time.Second, Timing: speedtest.TimedByArrivals,
			Receiver: stats.Received{Bytes: 1000, Packets: 1, Source: stats.Peer},
		},
	}
	for _, change := range changes {
		change(res)
	}
	return res
}

func broke(res *speedtest.Result) { res.Success, res.Error = false, "the line broke" }

func trendOf(results ...*speedtest.Result) *Trend {
	trend := new(Trend)
	for _, res := range results {
		trend.Add(res)
	}
	return trend
}

func readTrend(t testing.TB, log string) *Trend {
	t.Helper()
	trend := new(Trend)
	if err := trend.Read("log", iotest.HalfReader(strings.NewReader(log))); err != nil {
		t.Fatal(err)
	}
	return trend
}

func showTrend(t testing.TB, trend *Trend) (text, page string) {
	t.Helper()
	var inText, inPage strings.Builder
	if err := trend.Text(&inText, nil); err != nil {
		t.Fatal(err)
	}
	if err := trend.HTML(&inPage, nil); err != nil {
		t.Fatal(err)
	}
	return inText.String(), inPage.String()
}

func TestTrendSortsByTimeAndKeepsFailuresOutOfTheFigures(t *testing.T) {
	elsewhere := func(res *speedtest.Result) { res.Start = res.Start.In(time.FixedZone("", -8*3600)) }
	text, page := showTrend(t, trendOf(hourly(4, 50, elsewhere), hourly(1, 100), hourly(2, 1, broke), hourly(0, 110), hourly(3, 90)))
	wantLines(t, text, "From a to tcp b:9000", "results 5, from 2026-05-04 00:00:00 to 2026-05-04 04:00:00",
		"FAILED 1 of them (20%)", "2026-05-04 02:00:00: the line broke", "Upload rate 50 Mbit/s 100 Mbit/s 50 Mbit/s -50.0% █▇x▇▄")
	wantWithin(t, pageWidth, text)
	if !regexp.MustCompile(`"line" d="M0.0 [\d.]+H200.0V[\d.]+H400.0M600.0 `).MatchString(page) || !strings.Contains(page, `d="M400.0 2H600.0"`) {
		t.Errorf("the failure is not a gap with a mark:\n%s", page)
	}

	text, _ = showTrend(t, trendOf(hourly(0, 100), hourly(1, 1, broke)))
	wantLines(t, text, "Upload rate 100 Mbit/s 100 Mbit/s FAILED - █x")
}

func TestTrendLeavesAGapWhereNoTestRan(t *testing.T) {
	_, page := showTrend(t, trendOf(hourly(0, 100), hourly(1, 100), hourly(2, 100), hourly(15, 100), hourly(16, 100)))
	if !regexp.MustCompile(`H150.0M750.0 `).MatchString(page) {
		t.Errorf("no gap:\n%s", page)
	}
}

func TestTrendGroupsLikeWithLike(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*speedtest.Result)
		series int
	}{
		"client":   {func(r *speedtest.Result) { r.Client = "c" }, 2},
		"peer":     {func(r *speedtest.Result) { r.Peer = "tcp b:9001" }, 2},
		"protocol": {func(r *speedtest.Result) { r.Protocol = "iperf3" }, 2},
		"streams":  {func(r *speedtest.Result) { r.Settings.Streams = 4 }, 2},
		"probes":   {func(r *speedtest.Result) { r.Latency = new(speedtest.Latency) }, 2},
		"plain":    {func(r *speedtest.Result) { r.PlainPeer = true }, 2},
		"interval": {func(r *speedtest.Result) { r.Settings.Interval = time.Minute }, 1},

		"failed to open its probes":  {func(r *speedtest.Result) { broke(r); r.Settings.Latency = true }, 2},
		"failed with no line":        {func(r *speedtest.Result) { broke(r); r.Settings.Mode, r.Settings.PayloadSize = "", 0 }, 1},
		"failed with other settings": {func(r *speedtest.Result) { broke(r); r.Settings.Rate = 1e6 }, 2},
		"failed in another mode":     {func(r *speedtest.Result) { broke(r); r.Settings.Mode, r.Settings.PayloadSize = speedtest.UDP, 0 }, 2},
	} {
		if got := len(trendOf(hourly(0, 1), hourly(1, 1, c.change)).histories()); got != c.series {
			t.Errorf("%s: %d series, want %d", name, got, c.series)
		}
	}
	plain := func(r *speedtest.Result) { r.PlainPeer = true }
	if got := len(trendOf(hourly(0, 1, plain), hourly(1, 1, broke)).histories()); got != 1 {
		t.Errorf("a test that never met its plain peer made %d series", got)
	}
}

func TestTrendKeepsApartTheLogsOfUnnamedHosts(t *testing.T) {
	one := render(t, "json", hourly(0, 1, func(r *speedtest.Result) { r.Client = "" }))
	for content, series := range map[string]int{one: 1, one + one: 2} {
		var trend Trend
		for _, name := range []string{"a", "b"} {
			if err := trend.Read(name, strings.NewReader(content)); err != nil {
				t.Fatal(err)
			}
		}
		if got := len(trend.histories()); got != series {
			t.Errorf("%d series, want %d", got, series)
		}
	}
}

func TestTrendTotalsTheLinesInAServersLog(t *testing.T) {
	line := func(hour, stream int, mbits float64, took time.Duration) *speedtest.Result {
		return hourly(hour, mbits, func(r *speedtest.Result) {
			r.Client, r.Peer, r.TestID = "", fmt.Sprint("192.0.2.1:", 40000+10*hour+stream), fmt.Sprint(hour)
			r.Settings.Streams, r.Streams, r.Upload.Elapsed = 2, []speedtest.Stream{{ID: stream}}, took
		})
	}
	probes := line(0, 0, 0, 0)
	probes.Upload = nil
	trend := trendOf(line(0, 0, 10, time.Second), line(2, 1, 40, time.Second), probes, line(1, 0, 5, time.Second), line(0, 1, 10, time.Second), line(2, 0, 20, 2*time.Second))
	text, _ := showTrend(t, trend)
	wantLines(t, text, "From 192.0.2.1", "2026-05-04 01:00:00: the log has only 1 of its 2 streams", "Upload rate 20 Mbit/s 20 Mbit/s 40 Mbit/s +100.0% ▅x█")
	if omitted := trend.Omitted(); trend.Len() != 3 || len(omitted) != 1 || !strings.Contains(omitted[0], "1 line of latency probes") {
		t.Errorf("%d results, and left out %q", trend.Len(), omitted)
	}
}

func TestTrendFollowsSurveys(t *testing.T) {
	var trend Trend
	for hour, rate := range []stats.Rate{100e6, 80e6} {
		trend.AddSurvey(&survey.Result{Success: true, Start: hourly(hour, 0).Start, Download: &survey.Load{Rate: rate}, Idle: &survey.Latency{RTT: &stats.Distribution{P50: 5 * ms}}})
	}
	text, _ := showTrend(t, &trend)
	wantLines(t, text, "Download rate 80 Mbit/s 100 Mbit/s 80 Mbit/s -20.0% █▇", "Idle latency p50 5 ms 5 ms 5 ms none ██")
}

func TestTrendFollowsPingsAmongTests(t *testing.T) {
	var log strings.Builder
	for hour, lost := range []int64{0, 20} {
		log.WriteString(render(t, "json", hourly(hour, 1)))
		if err := NewPingJSONLines(&log).Finish(PingResult{
			PingTarget: PingTarget{Address: "b:9000", Client: "a", Settings: PingSettings{Mode: speedtest.UDP}}, Success: true, Start: hourly(hour, 0).Start,
			Latency: stats.Latency{Sent: 100, Received: 100 - lost, Lost: lost, RTT: &stats.Distribution{P50: 5 * ms}},
		}); err != nil {
			t.Fatal(err)
		}
	}
	trend := readTrend(t, log.String())
	text, _ := showTrend(t, trend)
	wantLines(t, text, "From a to b:9000", "Latency p50 5 ms 5 ms 5 ms none ██", "Probe loss 20% 0% 20% from zero ▁█", "From a to tcp b:9000")
	gates, _ := trend.JudgeLatest(nil, 0.1)
	if _, messages := outcome(gates); !strings.Contains(messages, "probe loss 20% misses") {
		t.Error(messages)
	}
}

func TestTrendKeepsTextAsText(t *testing.T) {
	const odd = "<b>\x1b[2J\n"
	trend := trendOf(hourly(0, 1, func(r *speedtest.Result) {
		r.Client, r.Peer, r.Settings.Congestion, r.Success, r.Error = odd, odd, odd, false, odd
	}))
	if err := trend.Read(odd, strings.NewReader("?")); err != nil {
		t.Fatal(err)
	}
	if text, page := showTrend(t, trend); strings.Contains(text+page+trend.Omitted()[0], "\x1b") || strings.Contains(page, "<b>") {
		t.Errorf("%s\n%s", text, page)
	}
}

var cutStep = flag.Int("cut-step", 8, "the most bytes between two cuts of a log; 1 tries them all")

// A crash may cut a log at any byte, and the next test is then appended straight after it.
func TestACutLosesOnlyItsOwnResult(t *testing.T) {
	tricky := func(r *speedtest.Result) {
		r.Findings = []speedtest.Finding{{Code: "x", Message: `\ {"schema": 1, "intervals":[{`}}
		r.Upload.Intervals = []stats.Interval{{End: time.Second}, {Start: time.Second, End: 2 * time.Second}}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, format := range []string{"json", "lines"} {
		first, victim := render(t, format, hourly(0, 10)), strings.TrimSpace(render(t, format, hourly(1, 20, tricky)))
		tails := []string{"", render(t, "json", hourly(2, 30)), render(t, "lines", hourly(2, 30, tricky)), "\x00\x00\x00" + first}
		if whole := readTrend(t, first+victim+first); whole.Len() != 3 || whole.Omitted() != nil {
			t.Fatalf("whole: %d results, and left out %q", whole.Len(), whole.Omitted())
		}
		for cut := 1; cut < len(victim); cut += 1 + random.IntN(*cutStep) {
			// A cut between JSON lines damages nothing.
			between := format == "lines" && (victim[cut] == '\n' || victim[cut-1] == '\n')
			tail := tails[random.IntN(len(tails))]
			trend := readTrend(t, first+victim[:cut]+tail)
			line := fmt.Sprintf("log, line %d: ", 1+strings.Count(first, "\n")+map[string]int{"lines": strings.Count(victim[:cut], "\n")}[format])
			if omitted := trend.Omitted(); trend.Len() != 1+min(len(tail), 1) || !between && (len(omitted) != 1 || !strings.HasPrefix(omitted[0], line)) {
				t.Fatalf("%q then %.30q: %d results, and left out %q", victim[:cut], tail, trend.Len(), omitted)
			}
		}
	}
}

func TestTrendSaysWhatItLeftOut(t *testing.T) {
	const start = `{"event":"start"}` + "\n"
	good := start + render(t, "lines", hourly(0, 1))
	for log, want := range map[string]string{
		start + good + good:                   "1 test that began and left no result",
		good + `{"schema": 2}`:                "log, line 3: it has schema 2",
		good + "speedtest: a note\n" + good:   "log, line 3: it is cut off, or is not JSON",
		strings.Repeat(`{"schema":`+"x", 12):  "2 more records",
		good + `{"schema":1,"success":false}`: "1 result with no start time",
		"":                                    "it is empty",
	} {
		if omitted := readTrend(t, log).Omitted(); len(omitted) == 0 || !strings.Contains(omitted[len(omitted)-1], want) {
			t.Errorf("got %q, want %q", omitted, want)
		}
	}
}

func TestShortenedResultsGiveTheSameTrend(t *testing.T) {
	res := sample(500) // longer than the first buffer
	res.Client = "a"
	want, _ := showTrend(t, trendOf(res, res))
	if got, _ := showTrend(t, readTrend(t, render(t, "json", res)+render(t, "lines", res))); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if short := cutLists([]byte(render(t, "json", res))); len(short) > len(render(t, "json", sample(2))) {
		t.Errorf("%d bytes are left", len(short))
	}
}

func TestRegressionGate(t *testing.T) {
	latency := func(median time.Duration) func(*speedtest.Result) {
		return func(r *speedtest.Result) {
			r.Latency = &speedtest.Latency{Idle: &stats.Latency{RTT: &stats.Distribution{P50: ms}}}
			if median > 0 {
				r.Latency.Loaded = &stats.Latency{RTT: &stats.Distribution{P50: median}}
			}
		}
	}
	losing := func(percent int64) func(*speedtest.Result) {
		return func(r *speedtest.Result) {
			r.Settings.Mode, r.Upload.Receiver.Packets, r.Upload.Receiver.Lost = speedtest.UDP, 100-percent, percent
		}
	}
	to := func(peer string) func(*speedtest.Result) { return func(r *speedtest.Result) { r.Peer = peer } }
	unmeasured := func(r *speedtest.Result) { r.Upload = new(speedtest.Flow) }
	usual := trendOf(hourly(0, 100), hourly(1, 1000), hourly(2, 1, broke), hourly(3, 99), hourly(3, 5, to("c")),
		hourly(4, 100, latency(10*ms)), hourly(5, 100, losing(0)))
	for _, c := range []struct {
		baseline *Trend
		res      *speedtest.Result
		met      bool
		says     string
	}{
		{usual, hourly(9, 90), true, "upload rate 90 Mbit/s meets the limit of 90 Mbit/s; the baseline is 100 Mbit/s, the median of 3, and 10% worse is allowed"},
		{usual, hourly(9, 89.9), false, "upload rate 89.9 Mbit/s misses"},
		{usual, hourly(9, 500), true, "meets"},
		{usual, hourly(9, 5, to("c")), true, "the baseline is 5 Mbit/s,"},
		{usual, hourly(9, 100, latency(11*ms)), true, "loaded latency p50 11 ms meets"},
		{usual, hourly(9, 100, latency(12*ms)), false, "loaded latency p50 12 ms misses the limit of 11 ms"},
		{usual, hourly(9, 100, losing(9)), true, "upload loss 9% meets"},
		{usual, hourly(9, 100, losing(11)), false, "upload loss 11% misses"},
		{usual, hourly(9, 100, latency(0)), false, "loaded latency p50 was not measured"},
		{usual, hourly(9, 100, unmeasured), false, "upload rate was not measured"},
		{usual, hourly(9, 100, broke), false, "the test failed: the line broke"},
		{usual, hourly(9, 100, to("d")), false, "on 2 other paths"},
		{usual, hourly(9, 100, func(r *speedtest.Result) { r.Settings.Streams = 4 }), false, `same settings: this one has "upload, TCP, 4 streams`},
		{trendOf(hourly(0, 100)), hourly(9, 100, to("d")), true, "on another path: from a to tcp b:9000"},
		{trendOf(hourly(0, 100, latency(0))), hourly(9, 100, latency(ms)), false, "the baseline has no loaded latency p50"},
		{trendOf(hourly(0, 100, latency(0))), hourly(9, 100, latency(0)), false, "loaded latency p50 was not measured"},
		{trendOf(hourly(0, 1, broke)), hourly(9, 100), false, "no successful result"},
		{trendOf(), hourly(9, 100), false, "no successful result"},
	} {
		gates, err := c.baseline.Judge(c.res, 0.1)
		if met, messages := outcome(gates); err != nil || met != c.met || !strings.Contains(messages, c.says) {
			t.Errorf("met %v, %v; want %v and %q in:\n%s", met, err, c.met, c.says, messages)
		}
	}
	if gates, _ := usual.Judge(hourly(9, 100, latency(12*ms)), 0.5); *gates[2].Measured != 12000 || gates[2].Bound != 15000 || gates[0].Direction != speedtest.Upload {
		t.Errorf("%+v", gates)
	}
	if _, err := usual.Judge(hourly(9, 1), 1); err == nil {
		t.Error("a gate that no rate could miss was accepted")
	}
}

func TestAResultIsNoPartOfItsOwnBaseline(t *testing.T) {
	gates, _ := trendOf(hourly(0, 100), hourly(1, 85)).Judge(hourly(1, 85), 0.1)
	if met, messages := outcome(gates); met || !strings.Contains(messages, "the baseline is 100 Mbit/s,") {
		t.Error(messages)
	}
}

func TestAFailedLatencyTestOfTheFirstReleaseKeepsItsSeries(t *testing.T) {
	old := hourly(0, 1, func(r *speedtest.Result) { r.Protocol, r.Success, r.Error = "", false, "latency line: refused" })
	if text, _ := showTrend(t, readTrend(t, render(t, "json", old))); !regexp.MustCompile(`with\s+latency`).MatchString(text) {
		t.Error(text)
	}
}

func outcome(gates []speedtest.Gate) (met bool, messages string) {
	for _, gate := range gates {
		messages += gate.Message + "\n"
	}
	return !slices.ContainsFunc(gates, func(g speedtest.Gate) bool { return !g.Met }), messages
}

func TestTheLatestOfEachSeriesIsJudged(t *testing.T) {
	steady := render(t, "json", hourly(1, 100)) + render(t, "json", hourly(0, 100))
	elsewhere := render(t, "json", hourly(2, 100, func(r *speedtest.Result) { r.Peer = "c" }))
	for _, c := range []struct {
		trend, baseline *Trend
		met             bool
		says            string
	}{
		{readTrend(t, steady), nil, true, "from a to tcp b:9000 (upload, TCP"},
		{readTrend(t, `{"sch`+steady), nil, true, "meets"},
		{readTrend(t, steady+`{"sch`), nil, false, "log has lost a result"},
		{readTrend(t, steady+`{"sch`+elsewhere+elsewhere), nil, false, "log has lost a result"},
		{readTrend(t, steady+"speedtest: a note\n"), nil, true, "meets"},
		{readTrend(t, steady+steady[:200]), nil, true, "meets"},
		{readTrend(t, elsewhere[:200]+steady), nil, false, "log has lost a result"},
		{readTrend(t, steady+`{"schema":1,"success":true}`), nil, false, "log has lost a result"},
		{readTrend(t, "?"), nil, false, "log has no result"},
		{readTrend(t, steady+`{"event":"start"}`), nil, false, "log has lost a result"},
		{readTrend(t, steady), trendOf(hourly(0, 200)), false, "misses"},
		{trendOf(hourly(1, 85), hourly(0, 100)), nil, false, "misses the limit of 90 Mbit/s"},
		{trendOf(hourly(0, 100)), nil, false, "no successful result"},
		{trendOf(), nil, false, "no result to judge"},
	} {
		gates, err := c.trend.JudgeLatest(c.baseline, 0.1)
		if met, messages := outcome(gates); err != nil || met != c.met || !strings.Contains(messages, c.says) {
			t.Errorf("met %v, %v; want %v and %q in:\n%s", met, err, c.met, c.says, messages)
		}
	}
}

func TestATrendsOutputDoesNotGrowWithItsResults(t *testing.T) {
	var trend Trend
	for hour := range 20_000 {
		trend.Add(hourly(hour, float64(90+hour%20), func(r *speedtest.Result) { r.Success = hour%7 != 0 }))
	}
	if text, page := showTrend(t, &trend); len(text) > 2000 || len(page) > 30_000 {
		t.Errorf("%d bytes of text, and a page of %d", len(text), len(page))
	}
}

// Any log must be read, shown and judged without a panic or a broken chart.
func FuzzTrend(f *testing.F) {
	lines := render(f, "lines", sample(2))
	f.Add(lines + lines[:len(lines)-50] + render(f, "json", hourly(0, 1e300)))
	f.Add(`{"schema":1,"success":true,"start":"0001-01-01T00:00:01Z"}` + lines + strings.ReplaceAll(lines, "2026-", "9999-"))
	f.Fuzz(func(t *testing.T, log string) {
		trend := readTrend(t, log)
		if _, page := showTrend(t, trend); regexp.MustCompile(`\b(d|x1|y1)="[^"]*NaN`).MatchString(page) {
			t.Error(page)
		}
		if gates, err := trend.JudgeLatest(trend, 0.1); err != nil || len(gates) == 0 {
			t.Error(gates, err)
		}
	})
}

func BenchmarkTrendRead(b *testing.B) {
	log := strings.Repeat(render(b, "json", sample(10))+render(b, "lines", sample(10)), 50)
	b.SetBytes(int64(len(log)))
	for b.Loop() {
		readTrend(b, log)
	}
}
