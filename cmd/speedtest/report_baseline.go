package main

import (
	"errors"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// baselineFlags set the gate that compares a result with earlier ones.
type baselineFlags struct {
	Baseline      string      `placeholder:"FILE" help:"A saved result, or a log of them, for --max-regression."`
	MaxRegression *percentage `placeholder:"PERCENT" field:"MaxRegression" help:"Fail if a rate, a median latency or loss is worse than the baseline's by more, such as 10%."`
}

// readBaseline returns nil if no baseline was asked for. One that holds no result is no error,
// so that a log can be its own baseline from its first run. The gate is then missed.
func (f baselineFlags) readBaseline(con *console) (*report.Trend, error) {
	switch {
	case f == baselineFlags{}:
		return nil, nil
	case f.Baseline == "":
		return nil, usagef("--max-regression needs --baseline, or else a log to report on")
	case f.MaxRegression == nil:
		return nil, usagef("--baseline needs --max-regression, such as 10%%")
	}
	baseline := new(report.Trend)
	if _, err := baseline.JudgeLatest(nil, float64(*f.MaxRegression)); err != nil {
		return nil, err
	}
	file := &savedFile{path: f.Baseline}
	if info := file.info(); info != nil && info.Mode().IsRegular() && info.Size() == 0 {
		con.notef("the baseline is empty, so this first result has nothing to be compared with")
		return baseline, nil
	}
	if err := file.addTo(baseline); err != nil {
		return nil, usagef("--baseline: %w", err)
	}
	for _, sentence := range baseline.Omitted() {
		con.notef("left out of the baseline: %s", sentence)
	}
	return baseline, nil
}

// judgeAgainst adds the gate's outcomes to those in res, and returns an error for each that
// was missed. It does nothing if there is no baseline.
func (f baselineFlags) judgeAgainst(baseline *report.Trend, res *speedtest.Result) error {
	if baseline == nil {
		return nil
	}
	gates, err := baseline.Judge(res, float64(*f.MaxRegression))
	res.Gates = append(res.Gates, gates...)
	return errors.Join(err, missedGates(gates))
}
