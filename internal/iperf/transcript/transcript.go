// Package transcript prints a test as iperf3 does: as text, as one JSON document, or as
// a stream of JSON events. docs/iperf3-command.md lists what differs.
//
// The counts first become rows, from which both the text and the JSON are made.
package transcript

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
)

// Options say how a test is printed. The zero value prints a server's text, with no
// intervals but one for the whole test.
type Options struct {
	// Document prints JSON when the test ends, and Events prints a line of JSON at each
	// step. Either replaces the text.
	Document, Events bool
	// Verbose, Unit and Stamp apply to the text. Unit is one of "kmgtKMGT", or 0 for
	// whichever suits each rate. Stamp, if set, returns the start of each line.
	Verbose bool
	Unit    byte
	Stamp   func() string

	Interval time.Duration
	// MayPrint, if set, is asked before each interval is printed.
	MayPrint func() bool
	// Errors, if set, is told why a test failed, unless the JSON says so.
	Errors io.Writer

	// Version and System describe this program and its host.
	Version, System string
	// Client is nil at a server.
	Client *Client
}

// Client has what only a client's command line knows.
type Client struct {
	Host string
	Port int
	// Offload is set by --gsro.
	Offload bool
	Params  *iperf.Params
}

func (o *Options) isJSON() bool { return o.Document || o.Events }

// New returns a Watcher that prints one test on out, in one Write for each step. It
// ignores out's errors.
func New(out io.Writer, options Options) iperf.Watcher {
	t := &transcript{Options: options, out: out, params: new(iperf.Params)}
	if t.Client != nil {
		t.params, t.kept.unbounded = t.Client.Params, true
	}
	return t
}

// Quiet returns a server's Watcher that prints nothing, and keeps the text of its test
// only if the client asks for it.
func Quiet() iperf.Watcher {
	return &quiet{transcript: New(io.Discard, Options{Interval: time.Second})}
}

type quiet struct {
	transcript iperf.Watcher
	asked      bool
}

func (q *quiet) Start(setup *iperf.Setup) time.Duration {
	if q.asked = setup.Params.ServerOutput != 0; !q.asked {
		return 0
	}
	return q.transcript.Start(setup)
}

func (q *quiet) Period(period *iperf.Period) {
	if q.asked {
		q.transcript.Period(period)
	}
}

func (q *quiet) Output(outcome *iperf.Outcome) iperf.Output { return q.transcript.Output(outcome) }

func (q *quiet) End(outcome *iperf.Outcome) {
	if q.asked {
		q.transcript.End(outcome)
	}
}

type transcript struct {
	Options
	out io.Writer

	params *iperf.Params
	setup  *iperf.Setup // nil until the test starts
	began  time.Time
	groups []group

	periods int
	tallies []tally // for each stream
	// The opening is the text before the first interval. It and the intervals are kept
	// if keeps is set, the intervals as text or as JSON.
	keeps   bool
	opening string
	kept    store
}

func (t *transcript) Start(setup *iperf.Setup) time.Duration {
	t.setup, t.params, t.began = setup, setup.Params, time.Now()
	t.groups, t.tallies = groupsOf(setup), make([]tally, len(setup.Streams))
	t.keeps = t.Document || setup.Role == measure.Server && t.params.ServerOutput != 0
	switch {
	case t.Events:
		t.write(event("start", t.start()))
	case !t.Document:
		t.opening = t.openingText()
		t.write([]byte(t.opening))
	}
	return t.Interval
}

func (t *transcript) Period(period *iperf.Period) {
	for i, sample := range period.Streams {
		if !period.Omitted {
			t.tallies[i].add(sample.TCP)
		}
	}
	var printed, kept []byte
	if tables := t.periodTables(period); t.isJSON() {
		if kept = encode(intervalOf(tables)); t.Events {
			printed = event("interval", json.RawMessage(kept))
		}
	} else {
		printed = []byte(t.periodText(tables))
		kept = printed
	}
	if t.periods++; t.keeps {
		t.kept.add(kept)
	}
	if printed != nil && (t.MayPrint == nil || t.MayPrint()) {
		t.write(printed)
	}
}

func (t *transcript) Output(outcome *iperf.Outcome) iperf.Output {
	switch {
	case !t.keeps:
		return iperf.Output{}
	case t.isJSON():
		return iperf.Output{JSON: encode(t.document(withBlanks(outcome)))}
	}
	text := []byte(t.opening)
	for _, interval := range t.kept.items {
		text = append(text, interval...)
	}
	if t.kept.dropped > 0 {
		text = fmt.Appendf(text, "(%d more intervals were not kept)\n", t.kept.dropped)
	}
	return iperf.Output{Text: string(text) + t.summaryText(outcome)}
}

func (t *transcript) End(outcome *iperf.Outcome) {
	defer t.kept.release()
	if t.isJSON() {
		t.write(t.closingJSON(outcome))
		return
	}
	t.write([]byte(t.summaryText(outcome) + t.closingText(outcome)))
	if outcome.Err != nil && t.Errors != nil {
		fmt.Fprintf(t.Errors, "%siperf3: %s\n", t.stamp(), errorLine(outcome.Err))
	}
}

func (t *transcript) write(text []byte) {
	if len(text) > 0 {
		_, _ = t.out.Write(text) // whoever gave the writer can watch it
	}
}
