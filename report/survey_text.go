package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// SurveyJSON writes a survey as one indented JSON object, which [ReadAny] reads.
func SurveyJSON(w io.Writer, res *survey.Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(res)
}

// A SurveyText writes a survey for people, within 80 columns: a line for each step as it ends,
// and at last the verdict. Its methods must not be called concurrently.
//
//	text := report.NewSurveyText(os.Stdout, 0)
//	config.OnStart, config.OnInterval, config.OnStep = text.Start, text.Interval, text.Step
//	res, err := survey.Run(ctx, config, path)
//	err = errors.Join(err, text.Finish(res))
//
// For a survey that has already run, Finish alone writes it all.
type SurveyText struct {
	out     stickyWriter
	screen  *progress
	status  atomic.Pointer[string] // what the progress line says
	printed int                    // steps

	step  survey.StepName
	rates map[speedtest.Direction]speedtest.Rate
}

// NewSurveyText returns a SurveyText. A terminalWidth other than zero says that w is a terminal
// of so many columns, and turns the progress line on.
func NewSurveyText(w io.Writer, terminalWidth int) *SurveyText {
	t := &SurveyText{out: stickyWriter{w: w}}
	t.screen = newProgress(&t.out, speedtest.Settings{}, terminalWidth)
	t.screen.draw = func() string {
		return fmt.Sprintf("\r%-*.*s", t.screen.width-len("^C "), t.screen.width-len("^C "), fmt.Sprintf("%3.0f s  %s", t.screen.elapsed().Seconds(), *t.status.Load()))
	}
	return t
}

// Start marks the beginning of a step.
func (t *SurveyText) Start(step survey.StepName) {
	first := t.step == ""
	t.step, t.rates = step, map[speedtest.Direction]speedtest.Rate{}
	if t.showStatus(); first {
		t.screen.start()
	}
}

// Interval shows the present rate of a load.
func (t *SurveyText) Interval(direction speedtest.Direction, i stats.Interval) {
	t.rates[direction] = i.Rate
	t.showStatus()
}

func (t *SurveyText) showStatus() {
	steps := survey.StepNames()
	status := fmt.Sprintf("step %d of %d: %s", slices.Index(steps, t.step)+1, len(steps), strings.ToLower(stepLabel(t.step)))
	for _, direction := range downThenUp {
		if rate, known := t.rates[direction]; known {
			status += fmt.Sprint(", ", rate)
		}
	}
	t.status.Store(&status)
}

// Step writes the steps that have ended since it was last called.
func (t *SurveyText) Step(res *survey.Result) {
	var b strings.Builder
	for ; t.printed < len(res.Steps); t.printed++ {
		writeHeadline(&b, stepHeadline(res, res.Steps[t.printed]))
	}
	t.screen.print(b.String())
}

// Finish writes the rest of the result, and returns the first error in writing.
func (t *SurveyText) Finish(res *survey.Result) error {
	t.screen.stop()
	t.Step(res)
	var b strings.Builder
	origin := section{Title: "Survey"}
	if t.step == "" { // a saved one must be told from others
		origin.addOrigin(res.Client, res.Peer, res.Start)
	}
	for _, s := range []section{origin, roundTripSection(res), gateSection(res.Gates)} {
		if len(s.Facts) > 0 {
			writeSection(&b, s)
		}
	}
	writeSentences(&b, "Verdict", verdict(res))
	if reason := surveyFailure(res); reason != "" && (res.Verdict != nil || t.step == "") {
		b.WriteString("\n")
		hang(&b, "FAILED    ", reason)
	}
	t.screen.print(b.String())
	return t.out.err
}
