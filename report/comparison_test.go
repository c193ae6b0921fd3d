package report

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
)

func sampleComparison() *survey.Comparison {
	return &survey.Comparison{
		Schema: speedtest.Schema, Kind: survey.ComparisonKind, Success: true, Confidence: 0.95, PlannedRounds: 12,
		Baseline: survey.ComparedPath{Peer: "tcp 192.0.2.1:9000"}, Candidate: survey.ComparedPath{Peer: "tcp 192.0.2.2:9000"},
		Changes: []survey.Change{
			{Metric: survey.MetricUploadRate, Baseline: 100e6, Candidate: 90e6, Relative: true, Estimate: -0.1, Interval: &survey.ChangeInterval{Low: -0.12, High: -0.0004}, Differs: true},
			{Metric: survey.MetricIdleRTT, Baseline: 20_000, Candidate: 20_400, Estimate: 400, Interval: &survey.ChangeInterval{Low: 150, High: 1200}, Differs: true},
			{Metric: survey.MetricClientCPUPerByte, Baseline: 2, Candidate: 2.1, Relative: true, Estimate: 0.05, Interval: &survey.ChangeInterval{Low: -0.03, High: 0.2}},
			{Metric: survey.MetricServerCPUPerByte, Baseline: 1, Candidate: 3, Relative: true, Estimate: 2},
		},
	}
}

func TestComparisonSaysWhatDiffersAndWhatCannotBeToldApart(t *testing.T) {
	var b strings.Builder
	if err := Comparison(&b, sampleComparison()); err != nil {
		t.Fatal(err)
	}
	wantWithin(t, pageWidth, b.String())
	wantLines(t, b.String(),
		"Upload rate 100 Mbit/s 90 Mbit/s -10.0% -12.0% to -0.040%",
		"Idle latency 20 ms 20.4 ms +400 µs +150 µs to +1.2 ms",
		"Server CPU 1 ns/B 3 ns/B +200.0% -",
		"The candidate is lower in upload rate.",
		"The candidate is higher in idle latency.",
		"The paths cannot be told apart in client CPU: any real change is likely to lie",
		"There were too few rounds to judge server CPU.")
}

func TestASavedComparisonReadsBackAndStaysText(t *testing.T) {
	const escape = "\x1b[2J"
	c := sampleComparison()
	c.Success, c.Error, c.Baseline.Peer, c.Changes[0].Metric, c.Changes[1].Metric = false, escape, escape, escape, ""
	c.Rounds, c.Candidate.Findings = []survey.CompareRound{{Error: escape}}, []speedtest.Finding{{Message: escape}}
	text, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	if back, err := ReadAny(strings.NewReader(string(text))); err != nil || !reflect.DeepEqual(back, c) {
		t.Errorf("%v: it reads back as %+v", err, back)
	}
	var b strings.Builder
	if Comparison(&b, c) != nil || ComparisonRound(&b, c) != nil || strings.Contains(b.String(), "\x1b") || strings.Count(b.String(), `\x1b`) != 6 {
		t.Errorf("%q", &b)
	}
}

func TestTwoSingleRunsClaimNothingOfThePaths(t *testing.T) {
	// Both vary by 20% from second to second, and only the download has halved.
	a, b := sample(10), sample(10)
	for i := range 10 {
		a.Upload.Intervals[i].Bytes += int64(i%2) * 2_500_000
		b.Upload.Intervals[i].Bytes += int64(1-i%2) * 2_500_000
		b.Download.Intervals[i].Bytes /= 2
	}
	var out strings.Builder
	if err := Compare(&out, a, b); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"upload rate is between -16.7% and +20.0%. The two runs cannot be told apart.",
		"download rate is between -50.0% and -50.0%. The two runs differ by more than they vary.",
		oneRunEach,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}

	b.Upload.Intervals[3].Bytes, b.Download.Intervals = 0, b.Download.Intervals[:4]
	if said := variationWithin(a, b); said != nil {
		t.Errorf("an outage and a short run give %q", said)
	}
}
