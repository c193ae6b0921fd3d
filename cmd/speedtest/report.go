package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
)

type reportCmd struct {
	A string `arg:"" name:"a" help:"A result or a survey saved with -J or --json-lines, or - for stdin."`
	B string `arg:"" name:"b" optional:"" help:"A second result, to compare with the first."`

	outputFlags     `group:"Output"`
	Intervals       bool `group:"Output" help:"Add the intervals to the text."`
	gateFlags       `group:"Gates"`
	surveyGateFlags `group:"Gates"`
}

func (*reportCmd) Help() string {
	return `Examples:

	speedtest run HOST -J >before.json
	speedtest report before.json --html before.html
	speedtest report before.json after.json`
}

func (c *reportCmd) Run(con *console) error {
	if c.B != "" && (c.outputFlags != outputFlags{} || c.Intervals || c.gateFlags != gateFlags{} || c.surveyGateFlags != surveyGateFlags{}) {
		return usagef("output flags and gates apply to one result, not to a comparison")
	}
	if c.B != "" {
		return c.sideBySide(con)
	}
	saved, err := readSaved(c.A, report.ReadAny)
	if err != nil {
		return err
	}
	if res, ok := saved.(*survey.Result); ok {
		return c.showSurvey(con, res)
	}
	if c.surveyGateFlags != (surveyGateFlags{}) {
		return usagef("--min-download, --min-upload, --max-added and --min-datagram are for a survey, and %s is not one", c.A)
	}
	if pings, ok := saved.(*report.PingLog); ok {
		return c.showPings(con, pings)
	}
	if comparison, ok := saved.(*survey.Comparison); ok {
		return c.showComparison(con, comparison)
	}
	res := saved.(*speedtest.Result)
	var missed error
	if c.gateFlags != (gateFlags{}) {
		if missed = c.gateFlags.judge(res); exitCode(missed) == exitUsage {
			return missed
		}
		// Empty bounds are missed only by a test that failed.
		missed = errors.Join(res.Check(speedtest.Bounds{}), missed)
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
		return usagef("--json-lines, --csv, --per-stream, --intervals, --min-per-second and --max-loss are for a test, and %s is a survey", c.A)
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
	if c.A == "-" {
		return openPage(c.HTML, fileOf(os.Stdin))
	}
	return openPage(c.HTML, fileAt(c.A))
}

func (c *reportCmd) sideBySide(con *console) error {
	a, err := readSaved(c.A, report.Read)
	if err != nil {
		return err
	}
	b, err := readSaved(c.B, report.Read)
	if err != nil {
		return err
	}
	fmt.Fprintf(con.stdout, "A is %s\nB is %s\n\n", report.Printable(c.A), report.Printable(c.B))
	return report.Compare(con.stdout, a, b)
}

func readSaved[T any](path string, read func(io.Reader) (T, error)) (res T, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return res, usageError{err}
		}
		defer file.Close()
	}
	if res, err = read(file); err != nil {
		return res, usagef("%s: %w", path, err)
	}
	return res, nil
}
