package report

import (
	"cmp"
	"encoding/json"
	"io"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// A PingTarget names one server of a latency run.
type PingTarget struct {
	Address string `json:"target"`
	// Label is the user's own name for it, if there is one.
	Label string `json:"label,omitempty"`
	// Route describes the whole path, if it goes through a proxy or a command.
	Route string `json:"route,omitempty"`
}

// String returns the label, and the route or else the address, made printable.
func (t PingTarget) String() string {
	where := cmp.Or(t.Route, t.Address)
	if t.Label == "" {
		return Printable(where)
	}
	return Printable(t.Label + " (" + where + ")")
}

func (t PingTarget) name() string { return Printable(cmp.Or(t.Label, t.Address)) }

// A PingResult is the outcome of a latency run to one target. In JSON it is one
// flat object.
type PingResult struct {
	PingTarget
	Success bool   `json:"success"`
	Error   string `json:"error,omitempty"`
	stats.Latency
	// Client is the name of the host that sent the probes. Protocol is "spt1" or "irtt".
	Client   string `json:"client,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	// Start and Intervals are those of [PingRecorder.Timeline].
	Start     time.Time                   `json:"start,omitzero"`
	Gates     []speedtest.Gate            `json:"gates,omitempty"`
	Intervals []speedtest.LatencyInterval `json:"intervals,omitempty"`
}

// A PingPrinter writes latency runs to any number of targets, each call in one
// write. Its methods must not be called concurrently.
type PingPrinter interface {
	// Probe writes one event.
	Probe(PingTarget, stats.Probe) error
	// Finish writes one target's summary.
	Finish(PingResult) error
}

const probeEvent = "probe"

// NewPingJSONLines returns a [PingPrinter] that writes one JSON object a line.
// The key "event" is "probe" or "result". The other keys are those of the
// target, and of the probe or the result.
func NewPingJSONLines(w io.Writer) PingPrinter { return &pingLines{jsonLines{stickyWriter{w: w}}} }

type pingLines struct{ lines jsonLines }

func (p *pingLines) Probe(target PingTarget, probe stats.Probe) error {
	members, err := json.Marshal(struct {
		Event string `json:"event"`
		PingTarget
	}{probeEvent, target})
	if err != nil {
		return err
	}
	p.lines.write(string(members[1:len(members)-1]), probe)
	return p.lines.out.err
}

func (p *pingLines) Finish(res PingResult) error {
	p.lines.write(`"event":"`+resultEvent+`"`, res)
	return p.lines.out.err
}
