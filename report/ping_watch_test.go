package report_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
)

var pingEpoch = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

// probeAt is the event of a probe in a run of one a second. With no round trip, it is lost.
func probeAt(sequence int, rtt time.Duration) stats.Probe {
	p := stats.Probe{Sequence: uint64(sequence), Status: stats.ProbeAnswered, Sent: pingEpoch.Add(time.Duration(sequence) * time.Second), RTT: rtt}
	if rtt == 0 {
		p.Status = stats.ProbeLost
	}
	return p
}

func recorded(label string, probes ...stats.Probe) report.PingRow {
	var recorder report.PingRecorder
	for _, p := range probes {
		recorder.Add(p)
	}
	row := recorder.Row(report.PingTarget{Address: "192.0.2.1", Label: label, Settings: report.PingSettings{Mode: speedtest.UDP, Interval: time.Second}})
	row.Start, row.Intervals = recorder.Timeline()
	return row
}

func pingPage(t *testing.T, results ...report.PingResult) string {
	t.Helper()
	var page strings.Builder
	if err := report.PingHTML(&page, results); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestAWeekOfProbesStaysSmallAndKeepsItsOneBadMinute(t *testing.T) {
	const week, outage, spike = 7 * 24 * 3600, 200_000, 500_000
	random := rand.New(rand.NewPCG(1, 2))
	var recorder report.PingRecorder
	for i := range week {
		rtt := 20*time.Millisecond + time.Duration(random.IntN(2e6))
		if i >= outage && i < outage+60 {
			rtt = 0
		} else if i == spike {
			rtt = 2 * time.Second
		}
		recorder.Add(probeAt(i, rtt))
	}
	res := recorder.Row(report.PingTarget{Address: "far.example"}).PingResult
	res.Client = "near.example"
	res.Start, res.Intervals = recorder.Timeline()
	var sent, lost int64
	var end time.Duration
	for _, i := range res.Intervals {
		holds := func(second float64) bool { return i.Start.Seconds() <= second && second < i.End.Seconds() }
		if i.Start != end || (i.Received < i.Sent) != (holds(outage) || holds(outage+59)) || (i.RTT.Max == 2*time.Second) != holds(spike) || (i.RTT.P50-21*time.Millisecond).Abs() > 300*time.Microsecond {
			t.Errorf("after %v: %+v with %+v", end, i, i.RTT)
		}
		sent, lost, end = sent+i.Sent, lost+i.Sent-i.Received, i.End
	}
	if len(res.Intervals) > 400 || sent != week || lost != 60 || end != week*time.Second || !res.Start.Equal(pingEpoch) {
		t.Errorf("%d intervals from %v for %v, with %d of %d lost", len(res.Intervals), res.Start, end, lost, sent)
	}
	page := pingPage(t, res)
	if len(page) > 50_000 || !strings.Contains(page, "from near.example to far.example") || !strings.Contains(page, "Longest round trip") || !strings.Contains(page, "<h2>Loss</h2>") {
		t.Errorf("a page of %d bytes: %.3000s", len(page), page)
	}
}

func TestRecorderCountsEachProbeOnce(t *testing.T) {
	late, again := probeAt(0, 3*time.Second), probeAt(1, 0)
	late.Status, again.Status = stats.ProbeLate, stats.ProbeDuplicate
	// The sender then pauses for a minute.
	resumed := probeAt(4, time.Millisecond)
	resumed.Sent = resumed.Sent.Add(time.Minute)
	row := recorded("", probeAt(1, time.Millisecond), probeAt(0, 0), again, late, probeAt(3, time.Millisecond), probeAt(2, 0), resumed)
	if row.Sent != 5 || row.Lost != 1 || row.RTT.Max != 3*time.Second || !row.Start.Equal(pingEpoch) || len(row.Intervals) != 5 {
		t.Fatalf("%+v", row)
	}
	if i := row.Intervals; i[0].Received != 1 || i[2].Received != 0 || i[2].End != i[3].Start || i[3].End > 5*time.Second || i[4].Start < time.Minute {
		t.Errorf("%+v", i)
	}
}

func TestPingTableFitsAnyScreenAndKeepsTheWorst(t *testing.T) {
	const fast = time.Millisecond
	rows := []report.PingRow{
		recorded("fine", probeAt(0, fast)), recorded("slow", probeAt(0, 90*fast)), recorded("東京\x1b[2J"+strings.Repeat("x", 90), probeAt(0, fast)),
		recorded("lossy", probeAt(0, 0), probeAt(1, fast)), recorded("down", probeAt(0, fast), probeAt(1, fast), probeAt(2, 0)),
	}
	for columns := 1; columns <= 100; columns++ {
		for lines := 1; lines <= 7; lines++ {
			table := report.PingTable(rows, columns, lines)
			if len(table) > lines || slices.ContainsFunc(table, func(line string) bool {
				return utf8.RuneCountInString(line)+strings.Count(line, "東")+strings.Count(line, "京") > columns || strings.Contains(line, "\x1b")
			}) {
				t.Fatalf("%d by %d: %q", columns, lines, table)
			}
		}
	}
	short := strings.Join(report.PingTable(rows, 80, 5), "\n")
	if !regexp.MustCompile(`^Target.*\nslow +1 +0% +90 ms.*\nlossy +2 +50% .* 1 ms\ndown +3 +33.3% .* lost\nand 2 more`).MatchString(short) {
		t.Error(short)
	}
	rows[0].OverStream = true
	if narrow := report.PingTable(rows[:1], 30, 0); !regexp.MustCompile(`^Target +Loss +Latest fine +- +1 ms$`).MatchString(strings.Join(narrow, " ")) {
		t.Errorf("%q", narrow)
	}
}

func readPingLog(t *testing.T, text string) *report.PingLog {
	t.Helper()
	saved, err := report.ReadAny(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return saved.(*report.PingLog)
}

// savedPing returns the lines of three probes and their result.
func savedPing(t *testing.T) (report.PingResult, []string) {
	probes := []stats.Probe{probeAt(0, time.Millisecond), probeAt(1, 0), probeAt(2, 3*time.Millisecond)}
	res := recorded("home", probes...).PingResult
	var saved strings.Builder
	printer := report.NewPingJSONLines(&saved)
	for _, p := range probes {
		_ = printer.Probe(res.PingTarget, p) // Finish returns the first error
	}
	if err := printer.Finish(res); err != nil {
		t.Fatal(err)
	}
	return res, slices.Collect(strings.Lines(saved.String()))
}

func TestASavedPingIsReadBack(t *testing.T) {
	res, lines := savedPing(t)
	var indented bytes.Buffer
	if err := json.Indent(&indented, []byte(lines[3]), "", "  "); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{strings.Join(lines, ""), lines[3], indented.String(), "\ufeff" + strings.ReplaceAll(strings.Join(lines, ""), "\n", "\r\n")} {
		if log := readPingLog(t, text); log.Damaged != 0 || !reflect.DeepEqual(log.Results, []report.PingResult{res}) {
			t.Errorf("%+v from %s", log, text)
		}
	}
}

func TestACrashLosesOnlyItsLine(t *testing.T) {
	_, lines := savedPing(t)
	crashed := lines[0] + lines[1] + lines[2][:40]
	log := readPingLog(t, crashed)
	if res := log.Results[0]; log.Damaged != 1 || len(log.Results) != 1 || res.Success || res.Sent != 2 || res.Lost != 1 || len(res.Intervals) != 2 {
		t.Errorf("%+v", log)
	}
	log = readPingLog(t, lines[0][30:]+crashed+strings.Join(lines, ""))
	if log.Damaged != 2 || len(log.Results) != 2 || log.Results[0].Success || !log.Results[1].Success || log.Results[1].Sent != 3 {
		t.Errorf("with another run appended: %+v", log)
	}
}

func TestOtherTextInALogLosesNoResult(t *testing.T) {
	res, lines := savedPing(t)
	if log := readPingLog(t, lines[3]+"speedtest: a note\n"); log.Damaged != 1 || !reflect.DeepEqual(log.Results, []report.PingResult{res}) {
		t.Errorf("%+v", log)
	}
}

func TestACrashShowsInALogThatHasLostItsStart(t *testing.T) {
	res, lines := savedPing(t)
	var crashed strings.Builder
	probe := probeAt(500, 0)
	probe.Sent = pingEpoch.Add(-time.Hour)
	if err := report.NewPingJSONLines(&crashed).Probe(res.PingTarget, probe); err != nil {
		t.Fatal(err)
	}
	if log := readPingLog(t, crashed.String()+strings.Join(lines, "")); len(log.Results) != 2 || log.Results[0].Success || log.Results[0].Lost != 1 {
		t.Errorf("%+v", log)
	}
}

func TestPingPageDoesNotHideAnEarlierRun(t *testing.T) {
	bad, good := recorded("", probeAt(0, 0)).PingResult, recorded("", probeAt(9, time.Millisecond)).PingResult
	bad.Success, bad.Gates, good.Gates = false, []speedtest.Gate{{}}, []speedtest.Gate{{Met: true}}
	if page := pingPage(t, bad, good); !strings.Contains(page, "1 earlier run missed a gate") || !strings.Contains(page, "1 earlier run<") {
		t.Error(page)
	}
}

func TestASavedPingStaysText(t *testing.T) {
	const odd = "<b>\x1b[2J"
	res, _ := savedPing(t)
	res.Client, res.Protocol, res.Route, res.LastFailure, res.Reconnects, res.Gates = odd, odd, odd, odd, 1, []speedtest.Gate{{Name: odd, Message: odd}}
	var text strings.Builder
	err := report.NewPingText(&text).Finish(res)
	if page := pingPage(t, res); err != nil || strings.Contains(text.String()+page, "\x1b") || strings.Contains(page, "<b>") {
		t.Errorf("%v: %q, %q", err, text.String(), page)
	}
}

func TestAPingThatWouldMisleadIsRefused(t *testing.T) {
	_, lines := savedPing(t)
	for says, edit := range map[string][2]string{
		`line 4: its key "lost" is missing`:   {`"lost":1,`, ``},
		`"sent" is not the sum`:               {`"lost":1,`, `"lost":0,`},
		`"rtt_us.min" is negative`:            {`"min":`, `"min":-`},
		`line 1: its key "rtt_us" is missing`: {`,"rtt_us":1000`, ``},
		`"status" holds "gone"`:               {`"status":"lost"`, `"status":"gone"`},
		`"event" holds "Result"`:              {`"result"`, `"Result"`},
		`"lost_in_outages" is negative`:       {`"lost":1,`, `"lost":1,"lost_in_outages":-1,`},
		`"success" is missing`:                {`"success":true,`, ``},
	} {
		if _, err := report.ReadAny(strings.NewReader(strings.Replace(strings.Join(lines, ""), edit[0], edit[1], 1))); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestPingsOfTheFirstReleaseOpen(t *testing.T) {
	saved, err := os.ReadFile("testdata/ping-0.1.0.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	log := readPingLog(t, string(saved))
	if len(log.Results) != 2 || len(log.Results[1].Intervals) != 3 || !strings.Contains(pingPage(t, log.Results...), "b: round-trip time") {
		t.Errorf("%+v", log)
	}
	// Without the probes, as -J saved it, only the distribution is known.
	log = readPingLog(t, regexp.MustCompile(`.*"probe".*\n`).ReplaceAllString(string(saved), ""))
	if page := pingPage(t, log.Results...); !strings.Contains(page, "a: latency distribution") || strings.Contains(page, "round-trip time") {
		t.Error(page)
	}
}

func TestARestartedPingKeepsBothTimelines(t *testing.T) {
	before := recorded("", probeAt(0, time.Millisecond), probeAt(1, 0), probeAt(2, time.Millisecond), probeAt(3, time.Millisecond))
	after := recorded("", probeAt(5, time.Millisecond), probeAt(6, time.Millisecond))
	// As one step, the first run would have lost 25%.
	if page := pingPage(t, before.PingResult, after.PingResult); !strings.Contains(page, ">100%<") || !strings.Contains(page, ">6 s<") {
		t.Error(page)
	}
}

func TestPingPageJoinsRunsAndKeepsTextAsText(t *testing.T) {
	const hostile = "<script>\x1b"
	var runs []report.PingResult
	for hour := range 1000 {
		res := recorded(hostile, probeAt(0, time.Millisecond), probeAt(1, time.Millisecond)).PingResult
		res.Start, res.Client, res.Success, res.Error = res.Start.Add(time.Duration(hour)*time.Hour), hostile, false, hostile
		runs = append(runs, res)
	}
	page := pingPage(t, runs...)
	if strings.Contains(page, "<script") || strings.Contains(page, "\x1b") || strings.Count(page, "<figure>") != 2 || !strings.Contains(page, ">1000 h<") {
		t.Error(page)
	}
}
