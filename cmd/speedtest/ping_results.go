package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// pingGateFlags are the gates of run that apply to probes.
type pingGateFlags struct {
	MaxLoss *percentage `placeholder:"PERCENT" field:"MaxLoss" help:"Fail if a target loses more of its probes. It needs datagrams, so not --tcp or --tls."`
	MaxP99  gateTime    `name:"max-p99" placeholder:"TIME" field:"MaxP99" help:"Fail if a target's 99th percentile round trip is higher, such as 50ms."`
}

func (f pingGateFlags) bounds() speedtest.Bounds {
	return gateFlags{MaxLoss: f.MaxLoss, MaxP99: f.MaxP99}.bounds()
}

// judgePings puts the gates' outcomes in the results, and returns an error for each that
// was missed.
func judgePings(bounds speedtest.Bounds, results []report.PingResult) (err error) {
	var missed []error
	for i := range results {
		res := &results[i]
		if res.Gates, err = res.Judge(bounds); err != nil {
			return err
		}
		for _, gate := range res.Gates {
			if len(results) > 1 {
				gate.Message = res.String() + ": " + gate.Message
			}
			missed = append(missed, missedGate(gate))
		}
	}
	return errors.Join(missed...)
}

func pingPrinter(w io.Writer, json, csv bool) report.PingPrinter {
	switch {
	case json:
		return report.NewPingJSONLines(w)
	case csv:
		return report.NewPingCSV(w)
	}
	return report.NewPingText(w)
}

// printPings prints each result. For a person, a table of several comes last, where it stays on the screen.
func printPings(con *console, printer report.PingPrinter, forPrograms bool, results []report.PingResult) error {
	var rows []report.PingRow
	for _, res := range results {
		if err := printer.Finish(res); err != nil {
			return err
		}
		// A log of many runs has a row for the last of each target.
		rows = slices.DeleteFunc(rows, func(r report.PingRow) bool { return r.PingTarget == res.PingTarget && r.Start.Before(res.Start) })
		rows = append(rows, report.PingRow{PingResult: res})
	}
	if forPrograms || len(rows) < 2 {
		return nil
	}
	_, err := fmt.Fprintf(con.stdout, "\n%s\n", strings.Join(report.PingTable(rows, con.terminalWidth(), 0), "\n"))
	return err
}

func (p page) writePings(results []report.PingResult) error {
	return p.render(func(w io.Writer) error { return report.PingHTML(w, results) })
}

func (c *reportCmd) showPings(con *console, saved *report.PingLog) error {
	if c.PerStream || c.Intervals {
		return usagef("--per-stream and --intervals are for a test, and this is a ping")
	}
	var failures []error
	if c.gateFlags != (gateFlags{}) {
		missed := judgePings(c.bounds(), saved.Results)
		if exitCode(missed) == exitUsage {
			return missed
		}
		if failures = append(failures, missed); saved.Damaged > 0 {
			failures = append(failures, errors.New("a damaged line may have held a result, so the gates are not met"))
		}
	}
	html, err := c.openPage()
	if err != nil {
		return err
	}
	if saved.Damaged > 0 {
		con.notef("damaged lines left out: %d", saved.Damaged)
	}
	err = printPings(con, pingPrinter(con.stdout, c.JSON || c.JSONLines, c.CSV), c.forPrograms(), saved.Results)
	return errors.Join(err, html.writePings(saved.Results), errors.Join(failures...))
}
