package report

import (
	"cmp"
	"encoding/json"
	"io"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/stats"
)

// A PingTarget names one server of a latency run, and says how it is probed. Each saved
// probe repeats it, so a log that lacks its start or its result can still be read.
type PingTarget struct {
	Address string `json:"target"`
	// Label is the user's own name for it, if there is one.
	Label string `json:"label,omitempty"`
	// Route describes the whole path, if it goes through a proxy or a command.
	Route string `json:"route,omitempty"`
	// Client is the name of the host that sends the probes. Protocol is "spt1" or "irtt".
	Client   string       `json:"client,omitempty"`
	Protocol string       `json:"protocol,omitempty"`
	Settings PingSettings `json:"settings,omitzero"`
}

// PingSettings are what two pings must share to be compared.
type PingSettings struct {
	// Mode is UDP on any datagram line, and TCP on any stream line.
	Mode     speedtest.Mode `json:"mode,omitempty"`
	Interval time.Duration  `json:"interval_s,omitzero"`
	// Length is zero for the smallest probes.
	Length int `json:"length,omitzero"`
	DSCP   int `json:"dscp,omitzero"`
}

// MarshalJSON implements [json.Marshaler].
func (s PingSettings) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *PingSettings) UnmarshalJSON(data []byte) error { return unitjson.Unmarshal(data, s) }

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
	// Start and Intervals are those of [PingRecorder.Timeline].
	Start     time.Time                   `json:"start,omitzero"`
	Gates     []speedtest.Gate            `json:"gates,omitempty"`
	Intervals []speedtest.LatencyInterval `json:"intervals,omitempty"`

	// lineUnknown is set if it was read from a file that does not show which kind of line it used.
	lineUnknown bool
}

const unknownLine = "the file does not say whether the ping used datagrams"

func (r PingResult) overStream() bool { return r.OverStream || r.Settings.Mode == speedtest.TCP }

// countsLoss reports whether what the path dropped is known to show as loss.
func (r PingResult) countsLoss() bool { return !r.overStream() && !r.lineUnknown }

// Judge is [speedtest.Bounds.JudgePing] for a result that may have been read from a file.
// If that does not show that the probes were datagrams, a bound on loss is missed.
func (r PingResult) Judge(b speedtest.Bounds) ([]speedtest.Gate, error) {
	r.OverStream = r.overStream()
	gates, err := b.JudgePing(r.Latency, r.Success)
	for i, gate := range gates {
		if r.lineUnknown && gate.Met && gate.Name == "max_loss" {
			gates[i] = speedtest.Gate{Name: gate.Name, Bound: gate.Bound, Message: unknownLine + ", so the maximum loss is not met"}
		}
	}
	return gates, err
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
