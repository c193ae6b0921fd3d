package main

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
)

type reportCmd struct {
	Files []string `arg:"" name:"file" help:"What -J or --json-lines saved, or - for stdin. One result is shown, two are compared, and more make a trend."`

	outputFlags     `group:"Output"`
	Intervals       bool `group:"Output" help:"Add the intervals to the text."`
	gateFlags       `group:"Gates"`
	surveyGateFlags `group:"Gates"`
	baselineFlags   `group:"Gates"`
	trendFlags      `group:"Trend"`
}

func (*reportCmd) Help() string {
	return `Examples:

	speedtest run HOST -J >before.json
	speedtest report before.json --html before.html
	speedtest report before.json after.json
	speedtest run HOST -J >>log        # every hour, say
	speedtest report log --html trend.html
	speedtest report log --max-regression 10%`
}

func (c *reportCmd) Run(con *console) error {
	files := make([]*savedFile, len(c.Files))
	for i, path := range c.Files {
		files[i] = &savedFile{path: path}
	}
	if len(files) > 2 || c.trendFlags != (trendFlags{}) {
		return c.showTrend(con, files, nil)
	}
	saved, refusals := make([]any, len(files)), make([]error, len(files))
	for i, file := range files {
		saved[i], refusals[i] = file.readOne()
	}
	_, isTest := saved[0].(*speedtest.Result)
	switch {
	case errors.Join(refusals...) != nil, c.baselineFlags != baselineFlags{} && (len(files) == 2 || !isTest):
		return c.showTrend(con, files, refusals)
	case len(files) == 2:
		return c.sideBySide(con, saved)
	}
	return c.showOne(con, saved[0])
}

func (c *reportCmd) showOne(con *console, saved any) error {
	if res, ok := saved.(*survey.Result); ok {
		return c.showSurvey(con, res)
	}
	if c.surveyGateFlags != (surveyGateFlags{}) {
		return usagef("--min-download, --min-upload, --max-added and --min-datagram are for a survey, and %s is not one", c.Files[0])
	}
	if pings, ok := saved.(*report.PingLog); ok {
		return c.showPings(con, pings)
	}
	if comparison, ok := saved.(*survey.Comparison); ok {
		return c.showComparison(con, comparison)
	}
	res := saved.(*speedtest.Result)
	baseline, err := c.readBaseline(con)
	if err != nil {
		return err
	}
	var missed error
	if c.gateFlags != (gateFlags{}) || baseline != nil {
		if missed = c.gateFlags.judge(res); exitCode(missed) == exitUsage {
			return missed
		}
		// Empty bounds are missed only by a test that failed.
		missed = errors.Join(res.Check(speedtest.Bounds{}), missed, c.judgeAgainst(baseline, res))
	}
	html, err := c.openPage()
	if err != nil {
		return err
	}

	out := bufio.NewWriter(con.stdout)
	printer := c.printer(out, report.TextOptions{Plan: res.Settings, Latency: res.Latency != nil})
	if c.Intervals || c.forPrograms() {
		err = report.Replay(printer, res)
	} else {
		err = printer.Finish(res)
	}
	if err == nil {
		err = out.Flush()
	}
	return errors.Join(err, html.write(res), missed)
}

func (c *reportCmd) showSurvey(con *console, res *survey.Result) error {
	if c.JSONLines || c.CSV || c.PerStream || c.Intervals || c.MinPerSecond != nil || c.MaxLoss != nil {
		return usagef("--json-lines, --csv, --per-stream, --intervals, --min-per-second and --max-loss are for a test, and %s is a survey", c.Files[0])
	}
	html, err := c.openPage()
	if err != nil {
		return err
	}
	var failed, missed error
	if c.gateFlags != (gateFlags{}) || c.surveyGateFlags != (surveyGateFlags{}) {
		if missed = c.surveyGateFlags.judge(res, c.MinRate, c.MaxP99); !res.Success {
			failed = errors.New("the survey failed: " + res.Error)
		}
	}
	if c.JSON {
		err = report.SurveyJSON(con.stdout, res)
	} else {
		err = report.NewSurveyText(con.stdout, 0).Finish(res)
	}
	return errors.Join(err, html.writeSurvey(res), failed, missed)
}

func (c *reportCmd) openPage() (page, error) {
	var inputs []fs.FileInfo
	for _, path := range append(c.Files, c.Baseline) {
		inputs = append(inputs, (&savedFile{path: path}).info())
	}
	return openPage(c.HTML, inputs...)
}

func (c *reportCmd) sideBySide(con *console, saved []any) error {
	if (c.outputFlags != outputFlags{} || c.Intervals || c.gateFlags != gateFlags{} || c.surveyGateFlags != surveyGateFlags{}) {
		return usagef("output flags and gates apply to one result, not to a comparison; --trend shows the two as a trend, which has a page")
	}
	var pair [2]*speedtest.Result
	for i := range pair {
		if pair[i], _ = saved[i].(*speedtest.Result); pair[i] == nil {
			return usagef("%s: only two single tests can be shown side by side, and this is a ping, a survey or a comparison; --trend follows pings and surveys", c.Files[i])
		}
	}
	fmt.Fprintf(con.stdout, "A is %s\nB is %s\n\n", report.Printable(c.Files[0]), report.Printable(c.Files[1]))
	return report.Compare(con.stdout, pair[0], pair[1])
}
