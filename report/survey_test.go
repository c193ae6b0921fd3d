package report

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// hostileText must stay text in a terminal and on a page.
const hostileText = "<b>\x1b[2J"

func sampleSurvey() *survey.Result {
	rtt := &stats.Distribution{Min: 20 * ms, P50: 420 * ms, P99: 500 * ms, Max: 510 * ms}
	return &survey.Result{
		Schema: survey.Schema, Kind: survey.Kind, Error: hostileText, Client: "laptop", Peer: "tcp far.example:9000",
		Verdict: []speedtest.Finding{{Code: "rate", Message: "A sentence. " + hostileText}},
		Steps: []survey.Step{
			{Name: survey.StepIdle, Status: survey.Done},
			{Name: survey.StepMaxDatagram, Status: survey.Done},
			{Name: survey.StepDownload, Status: survey.NotAllowed},
			{Name: survey.StepUpload, Status: survey.Interrupted},
			{Name: survey.StepUDPUpload, Status: survey.Done},
			{Name: hostileText, Status: survey.Failed},
		},
		Idle:        &survey.Latency{Sent: 20, RTT: &stats.Distribution{P50: 20 * ms}},
		MaxDatagram: &survey.MaxDatagram{Upload: 1372, UploadSearch: &survey.DatagramResult{Size: 1372, Larger: hostileText}},
		Upload: &survey.Load{
			Rate: 9.5e6, Latency: &survey.Latency{Sent: 80, Lost: 1, RTT: rtt, Added: new(400 * ms), AddedDownstream: new(-ms)},
			Flows: []survey.Flow{{Direction: speedtest.Upload, Rate: 9.5e6, Intervals: []stats.Interval{{Start: time.Second, End: 2 * time.Second, Rate: 1e7}}}},
		},
		UDPCapacity: &survey.UDPCapacity{Upload: &survey.CapacityResult{Rate: 9e6, Limit: survey.LimitServer}},
		Probes:      []speedtest.LatencyInterval{{End: 4 * time.Second, Sent: 5, Received: 5, RTT: rtt}},
	}
}

func TestSurveyText(t *testing.T) {
	var b strings.Builder
	if err := NewSurveyText(&b, 0).Finish(sampleSurvey()); err != nil || strings.Contains(b.String(), "\x1b") {
		t.Fatalf("%v: %q", err, &b)
	}
	wantWithin(t, 80, b.String())
	wantLines(t, b.String(), "Idle 20 ms median round trip", "Datagram 1,372 bytes the largest up; - down", "Download not allowed",
		"Upload 9.5 Mbit/s latency +400 ms; interrupted before its end", "UDP up 9 Mbit/s or more: limited by the server's settings",
		"client laptop", "peer tcp far.example:9000", "upload p50 420 ms, p99 500 ms, max 510 ms; 1 of 80 probes lost", "Verdict", `- A sentence. <b>\x1b[2J`, `FAILED <b>\x1b[2J`)
}

func TestSurveyShowsProgressAndEachStepOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b strings.Builder
		text, res := NewSurveyText(&b, 60), sampleSurvey()
		text.Start(survey.StepDownload)
		text.Interval(speedtest.Download, stats.Interval{Rate: 5e6})
		time.Sleep(2100 * ms)
		text.Step(res)
		if err := text.Finish(res); err != nil || strings.Count(b.String(), "Idle ") != 1 || !strings.Contains(b.String(), "\r  2 s  step 3 of 7: download, 5 Mbit/s ") {
			t.Errorf("%v: %q", err, &b)
		}
	})
}

func TestSurveyPage(t *testing.T) {
	var b strings.Builder
	if err := SurveyHTML(&b, sampleSurvey()); err != nil {
		t.Fatal(err)
	}
	if found := regexp.MustCompile("<b>|\x1b|NaN").FindString(b.String()); found != "" {
		t.Errorf("the page has %q", found)
	}
	// The upload runs through the second of the probes' four seconds.
	for _, want := range []string{"from laptop to tcp far.example:9000", "<li>A sentence.", "<strong>not allowed</strong>", `d="M250.0 10.0H500.0"`, "<h2>Round-trip time"} {
		if !strings.Contains(b.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestReadingASurvey(t *testing.T) {
	var b strings.Builder
	if err := SurveyJSON(&b, sampleSurvey()); err != nil {
		t.Fatal(err)
	}
	if saved, err := ReadAny(strings.NewReader(b.String())); err != nil || *saved.(*survey.Result).Upload.Latency.AddedDownstream != -ms {
		t.Fatal(saved, err)
	}
	for figure, want := range map[string]string{
		`"bits_per_second": 9500000,`: "upload.bits_per_second", `"bits_per_second": 9000000,`: "udp_capacity.upload.bits_per_second",
		`"size": 1372,`: "max_datagram.upload_search.size", `"lost": 1,`: "upload.latency.lost", `not_`: "steps[2].status",
	} {
		if _, err := ReadAny(strings.NewReader(strings.Replace(b.String(), figure, "", 1))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without %s: %v", figure, err)
		}
	}
}
