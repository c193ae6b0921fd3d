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
	A string `arg:"" name:"a" help:"A result saved with -J or --json-lines, or - for stdin."`
	B string `arg:"" name:"b" optional:"" help:"A second result, to compare with the first."`

	outputFlags `group:"Output"`
	Intervals   bool `group:"Output" help:"Add the intervals to the text."`
	gateFlags   `group:"Gates"`
}

func (*reportCmd) Help() string {
	return `Examples:

	speedtest run HOST -J >before.json
	speedtest report before.json --html before.html
	speedtest report before.json after.json`
}

func (c *reportCmd) Run(con *console) error {
	if c.B != "" && (c.outputFlags != outputFlags{} || c.Intervals || c.gateFlags != gateFlags{}) {
		return usagef("output flags and gates apply to one result, not to a comparison")
	}
	if c.B != "" {
		return c.sideBySide(con)
	}
	saved, err := readSaved(c.A, report.ReadAny)
	if err != nil {
		return err
	}
	if comparison, ok := saved.(*survey.Comparison); ok {
		return c.showComparison(con, comparison)
	}
	res := saved.(*speedtest.Result)
	var missed error
	if c.gateFlags != (gateFlags{}) {
		if missed = c.judge(res); exitCode(missed) == exitUsage {
			return missed
		}
		// Empty bounds are missed only by a test that failed.
		missed = errors.Join(res.Check(speedtest.Bounds{}), missed)
	}
	input := fileAt(c.A)
	if c.A == "-" {
		input = fileOf(os.Stdin)
	}
	html, err := openPage(c.HTML, input)
	if err != nil {
		return err
	}

	out := bufio.NewWriter(con.stdout)
	printer := c.printer(out, report.TextOptions{Plan: res.Settings})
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
