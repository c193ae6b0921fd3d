package main

import (
	"io"

	"github.com/speedtest/speedtest/report"
)

// outputFlags choose the form of a result.
type outputFlags struct {
	JSON      bool   `short:"J" xor:"format" help:"Print one JSON result, also on failure."`
	JSONLines bool   `xor:"format" aliases:"json-stream" help:"Print each interval, then the result, as a JSON line."`
	CSV       bool   `xor:"format" help:"Print intervals and totals as CSV."`
	PerStream bool   `help:"Add a row for each stream to the text."`
	HTML      string `placeholder:"FILE" help:"Also write a web page with charts."`
}

func (f outputFlags) forPrograms() bool { return f.JSON || f.JSONLines || f.CSV }

func (f outputFlags) printer(w io.Writer, options report.TextOptions) report.Printer {
	switch {
	case f.JSON:
		return report.NewJSON(w)
	case f.JSONLines:
		return report.NewJSONLines(w)
	case f.CSV:
		return report.NewCSV(w)
	}
	options.PerStream = f.PerStream
	return report.NewText(w, options)
}
