package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// trendFlags apply to many results.
type trendFlags struct {
	Trend bool          `help:"Show a trend, even of one or two results."`
	Since time.Duration `placeholder:"TIME" help:"Leave out results that are older than this, such as 24h."`
}

// A savedFile can be read twice, since only reading shows whether it is one result or a log.
type savedFile struct {
	path string
	// A pipe cannot be opened again, so it is kept, with what has been taken from it.
	pipe  *os.File
	taken replay
}

// A replay keeps what is written to it, unless that is over maxReplay bytes.
type replay struct {
	kept     bytes.Buffer
	overflow bool
}

const maxReplay = 64 << 20

func (r *replay) Write(p []byte) (int, error) {
	if r.overflow = r.overflow || r.kept.Len()+len(p) > maxReplay; r.overflow {
		r.kept = bytes.Buffer{}
		return len(p), nil
	}
	return r.kept.Write(p)
}

// read passes the file, from its start, to use.
func (f *savedFile) read(last bool, use func(io.Reader) error) (err error) {
	if f.taken.overflow {
		return usagef("%s: it is too long to be read twice from a pipe: add --trend, or name a file", f.path)
	}
	file := f.pipe
	if file == nil && f.path == "-" {
		file, f.pipe = os.Stdin, os.Stdin
	} else if file == nil {
		if file, err = os.Open(f.path); err != nil {
			return usageError{err}
		}
		if info := fileOf(file); info != nil && info.Mode().IsRegular() {
			defer file.Close()
		} else {
			f.pipe = file
		}
	}
	content := io.MultiReader(&f.taken.kept, file)
	if f.pipe != nil && !last {
		content = io.TeeReader(file, &f.taken)
	}
	if err := use(content); err != nil {
		return usagef("%s: %w", f.path, err)
	}
	return nil
}

// readOne reads a file that holds one result.
func (f *savedFile) readOne() (saved any, err error) {
	err = f.read(false, func(r io.Reader) error {
		saved, err = report.ReadAny(r)
		return err
	})
	return saved, err
}

func (f *savedFile) addTo(trend *report.Trend) error {
	return f.read(true, func(r io.Reader) error { return trend.Read(f.path, r) })
}

func (f *savedFile) info() fs.FileInfo {
	if f.path == "-" {
		return fileOf(os.Stdin)
	}
	return fileAt(f.path)
}

// showTrend shows all the results in the files. refusals says why each of the first files is not one
// result. That is the better error if it turns out to be no log either.
func (c *reportCmd) showTrend(con *console, files []*savedFile, refusals []error) error {
	trend := new(report.Trend)
	if c.Since > 0 {
		trend.Since = time.Now().Add(-c.Since)
	}
	for i, file := range files {
		before := trend.Len()
		if err := file.addTo(trend); err != nil {
			return err
		}
		if i < len(refusals) && refusals[i] != nil && trend.Len() == before {
			return refusals[i]
		}
	}
	if (c.outputFlags != outputFlags{HTML: c.HTML}) || c.Intervals {
		return usagef("a trend is shown as text, and with --html as a page: the other output flags apply to one result")
	}
	if c.gateFlags != (gateFlags{}) || c.surveyGateFlags != (surveyGateFlags{}) {
		return usagef("the gate for a trend is --max-regression: the others apply to one result")
	}
	for _, sentence := range trend.Omitted() {
		con.notef("left out: %s", sentence)
	}
	if trend.Len() == 0 && c.Since > 0 {
		return errors.New("no result is from the last " + c.Since.String())
	} else if trend.Len() == 0 {
		return usagef("there is no result to show")
	}
	gates, err := c.judgeTrend(con, trend)
	if err != nil {
		return err
	}
	html, err := c.openPage()
	if err != nil {
		return err
	}
	return errors.Join(trend.Text(con.stdout, gates), html.render(func(w io.Writer) error { return trend.HTML(w, gates) }), missedGates(gates))
}

func (c *reportCmd) judgeTrend(con *console, trend *report.Trend) (gates []speedtest.Gate, err error) {
	var baseline *report.Trend
	if c.Baseline != "" {
		baseline, err = c.readBaseline(con)
	}
	if err != nil || c.MaxRegression == nil {
		return nil, err
	}
	return trend.JudgeLatest(baseline, float64(*c.MaxRegression))
}
