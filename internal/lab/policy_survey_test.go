package lab

import (
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// soundSurvey is a made-up survey of the link that has a deep queue in the upload.
func soundSurvey() *survey.Result {
	load := func(added time.Duration, flows ...survey.Flow) *survey.Load {
		return &survey.Load{Rate: flows[0].Rate, MSS: 1360, Latency: &survey.Latency{Added: &added}, Flows: flows}
	}
	up, down := survey.Flow{Direction: speedtest.Upload, Rate: 9.5 * mbit}, survey.Flow{Direction: speedtest.Download, Rate: 28.5 * mbit}
	capacity := func(rate stats.Rate) *survey.CapacityResult {
		return &survey.CapacityResult{Rate: rate, Limit: survey.LimitPath, Elapsed: 3 * time.Second}
	}
	return &survey.Result{
		Success: true, Elapsed: 30 * time.Second, Idle: &survey.Latency{Sent: 100, RTT: &stats.Distribution{Min: 50 * ms, P50: 51 * ms}},
		Upload: load(270*ms, up), Download: load(12*ms, down), Both: load(280*ms, up, down),
		MaxDatagram: &survey.MaxDatagram{UploadSearch: &survey.DatagramResult{Size: 1372}, DownloadSearch: &survey.DatagramResult{Size: 1409}},
		UDPCapacity: &survey.UDPCapacity{Upload: capacity(9.38 * mbit), Download: capacity(28.1 * mbit)},
		Verdict:     []speedtest.Finding{{Code: speedtest.FindingBufferbloat, Direction: speedtest.Upload}, {Code: survey.VerdictSmallMTU}},
	}
}

func TestSurveyRules(t *testing.T) {
	for name, c := range map[string]struct {
		broken string
		spoil  func(*survey.Result)
	}{
		"sound":               {"", func(*survey.Result) {}},
		"failed":              {"fail run", func(r *survey.Result) { *r = survey.Result{} }},
		"a step left out":     {"fail steps", func(r *survey.Result) { r.UDPCapacity = nil }},
		"slow":                {"fail survey-time", func(r *survey.Result) { r.Elapsed = time.Minute }},
		"idle":                {"fail rtt-median", func(r *survey.Result) { r.Idle.RTT.P50 = 60 * ms }},
		"a low rate":          {"fail rate", func(r *survey.Result) { r.Download.Flows[0].Rate = 27 * mbit }},
		"too much both ways":  {"fail both-rate", func(r *survey.Result) { r.Both.Flows[1].Rate = 30 * mbit }},
		"too little uploaded": {"fail both-rate", func(r *survey.Result) { r.Both.Flows[0].Rate = 8 * mbit }},
		"an unfilled queue":   {"fail loaded-rtt", func(r *survey.Result) { r.Upload.Latency.Added = new(20 * ms) }},
		"the wrong queue":     {"fail loaded-rtt", func(r *survey.Result) { r.Download.Latency.Added = new(270 * ms) }},
		"off by a byte":       {"fail largest-datagram", func(r *survey.Result) { r.MaxDatagram.DownloadSearch.Size-- }},
		"a burst's rate":      {"fail capacity", func(r *survey.Result) { r.UDPCapacity.Upload.Rate *= 1.03 }},
		"the wrong limit":     {"fail capacity", func(r *survey.Result) { r.UDPCapacity.Upload.Limit = survey.LimitServerCPU }},
		"a slow search":       {"fail capacity-time", func(r *survey.Result) { r.UDPCapacity.Download.Elapsed = 5 * time.Second }},
		"the wrong direction": {"fail verdict", func(r *survey.Result) { r.Verdict[0].Direction = speedtest.Download }},
		"no word of the MTU":  {"fail finding", func(r *survey.Result) { r.Verdict = r.Verdict[:1] }},
	} {
		t.Run(name, func(t *testing.T) {
			got := soundSurvey()
			c.spoil(got)
			wantBroken(t, DefaultPolicy().judgeSurvey(scenario(t, "survey-deep-upload"), testbed.Relay, got), c.broken)
			summary := (&Report{Results: []*Result{{Survey: got}}}).Summary()
			if !strings.Contains(summary, "UDP capacity") || name == "sound" && !strings.Contains(summary, "| 1372, 1409 ") {
				t.Error(summary)
			}
		})
	}
}
