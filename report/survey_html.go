package report

import (
	"io"
	"slices"
	"time"

	"github.com/speedtest/speedtest/survey"
)

// SurveyHTML writes a survey as one web page, of the kind that [HTML] writes. It charts the
// loads' throughput and the round trip on one time axis.
func SurveyHTML(w io.Writer, res *survey.Result) error {
	p := page{
		Title: "Survey", Noun: "survey", Hosts: describeHosts(res.Client, res.Peer), Failure: surveyFailure(res), Verdict: verdict(res),
		Gates: gateSection(res.Gates).Facts, Charts: surveyCharts(res), Sections: surveySections(res),
	}
	// The loads come first, as they are what most readers look for.
	for _, name := range []survey.StepName{
		survey.StepDownload, survey.StepUpload, survey.StepBoth, survey.StepIdle, survey.StepUDPDownload, survey.StepUDPUpload, survey.StepMaxDatagram,
	} {
		if i := slices.IndexFunc(res.Steps, func(step survey.Step) bool { return step.Name == name }); i >= 0 {
			p.Headlines = append(p.Headlines, stepHeadline(res, res.Steps[i]))
		}
	}
	return p.write(w)
}

func surveyCharts(res *survey.Result) []chart {
	var end time.Duration
	var rates []series
	for _, direction := range downThenUp {
		var steps []step
		for _, load := range res.Loads {
			var rate []step
			for _, i := range orZero(load.Flow(direction)).Intervals {
				end, rate = max(end, i.End), append(rate, rateStep(i))
			}
			steps = append(steps, condense(foldTail(rate))...)
		}
		rates = append(rates, series{string(direction), string(direction), steps})
	}
	for _, i := range res.Probes {
		end = max(end, i.End)
	}
	if end <= 0 {
		return nil
	}
	return []chart{
		throughputChart(end, rates),
		roundTripChart(end, "median and range", res.Probes, orZero(res.Idle).RTT),
	}
}
