package lab

import (
	"errors"
	"fmt"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// A Report is the outcome of a run of the lab.
type Report struct {
	Backend         testbed.Backend `json:"backend"`
	Seed            uint64          `json:"seed"`
	UpstreamVersion string          `json:"upstream_version,omitempty"`
	Policy          Policy          `json:"tolerances"`
	// Planned exceeds the number of Results if the run was cut short.
	Planned int       `json:"planned"`
	Results []*Result `json:"scenarios"`
}

// A Result is the outcome of a scenario.
type Result struct {
	Name    string          `json:"name"`
	Verdict Verdict         `json:"verdict"`
	Work    string          `json:"work"`
	Backend testbed.Backend `json:"backend"`
	Up      testbed.Link    `json:"up"`
	Down    testbed.Link    `json:"down"`
	// Link is the link's own count, taken before iperf3 runs.
	Link   testbed.Counts `json:"link"`
	Checks Checks         `json:"checks"`

	// At most one of these is set.
	Comparison *compare.Comparison `json:"comparison,omitempty"`
	Probes     *compare.Run        `json:"probes,omitempty"`
	Transfer   *Transfer           `json:"transfer,omitempty"`
	Disturbed  *Disturbed          `json:"disturbed,omitempty"`
	Pairings   []Pairing           `json:"pairings,omitempty"`
	Survey     *survey.Result      `json:"survey,omitempty"`
}

// A Transfer holds the figures of a speed test. They mean nothing if Error is set.
type Transfer struct {
	Error string `json:"error,omitempty"`
	// Expected is the payload rate that the link was set to deliver.
	Expected stats.Rate `json:"expected_bits_per_second"`
	Rate     stats.Rate `json:"bits_per_second"`
	// Datagrams is nil for TCP.
	*Datagrams
	Latency *speedtest.Latency `json:"latency,omitempty"`
	// Zeros is a short run with --zeros, if the path is meant to compress.
	Zeros *Transfer `json:"zeros,omitempty"`
	// Iperf is nil if iperf3 was not run.
	Iperf *IperfRun `json:"iperf3,omitempty"`
}

// Datagrams are the counts of a UDP test.
type Datagrams struct {
	// Size is that of each datagram, with our header.
	Size     int   `json:"datagram_size"`
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
	Lost     int64 `json:"lost"`
}

// An IperfRun is the receiver's rate by iperf3, or why there is none.
type IperfRun struct {
	// Expected can be above ours for UDP: iperf3 has its own datagram size, and
	// counts its header as payload.
	Expected stats.Rate `json:"expected_bits_per_second,omitzero"`
	Rate     stats.Rate `json:"bits_per_second,omitzero"`
	Error    string     `json:"error,omitempty"`
}

// phases returns both sets of probes, or neither.
func (t *Transfer) phases() (idle, loaded *stats.Latency) {
	if l := t.Latency; l != nil && l.Idle != nil && l.Loaded != nil && l.Idle.RTT != nil && l.Loaded.RTT != nil {
		return l.Idle, l.Loaded
	}
	return nil, nil
}

// withProbes counts datagrams and probes together, as the link does.
func (t *Transfer) withProbes() (sent, lost int64) {
	if idle, loaded := t.phases(); idle != nil {
		sent, lost = idle.Sent+loaded.Sent, idle.Lost+loaded.Lost
	}
	return sent + t.Sent, lost + t.Lost
}

// Err returns an error if a scenario failed or did not finish.
func (r *Report) Err() error {
	var failed []string
	for _, result := range r.Results {
		if result.Verdict == Fail {
			failed = append(failed, result.Name)
		}
	}
	var errs []error
	if failed != nil {
		errs = append(errs, fmt.Errorf("failed: %s", strings.Join(failed, ", ")))
	}
	if len(r.Results) < r.Planned {
		errs = append(errs, fmt.Errorf("stopped after %d of %d scenarios", len(r.Results), r.Planned))
	}
	return errors.Join(errs...)
}

// Summary returns the run as Markdown: a table for each kind of scenario.
func (r *Report) Summary() string {
	tables := [][][]string{
		{{"Scenario", "Up", "Down", "irtt's RTT", "Our RTT", "irtt lost", "We lost", "Link dropped", "Verdict"}},
		{{"Scenario", "Link gives", "iperf3", "Our rate", "We lost", "Link dropped", "Idle RTT", "Loaded RTT", "Verdict"}},
		{{"Scenario", "Up", "Down", "Link delivered", "Link dropped", "Verdict"}},
		{{"Scenario", "The test", "We lost", "Longest stall", "Findings", "Verdict"}},
		{{"Scenario", "Link gives", "Ours to ours", "Ours to iperf3", "iperf3 to ours", "Verdict"}},
		{surveyColumns},
	}
	for _, result := range r.Results {
		table, cells := result.row()
		tables[table] = append(tables[table], append(append([]string{result.Name}, cells...), string(result.Verdict)))
	}
	text := fmt.Sprintf("# Lab\n\nBack end: %s.", r.Backend)
	if r.UpstreamVersion != "" {
		text += fmt.Sprintf(" Upstream: irtt %s.", r.UpstreamVersion)
	}
	text += fmt.Sprintf(" Scenarios finished: %d of %d.\n", len(r.Results), r.Planned)
	parts := []string{text}
	for _, table := range tables {
		if len(table) > 1 {
			parts = append(parts, artifact.Table(table))
		}
	}
	return strings.Join(parts, "\n")
}

// unknown is a cell with no figure.
const unknown = "-"

// row returns which of the summary's tables the result belongs in, and its cells.
func (r *Result) row() (table int, cells []string) {
	dropped := fmt.Sprint(r.Link.Up.Dropped() + r.Link.Down.Dropped())
	probes := func(run *compare.Run) (rtt, lost string) {
		if run == nil || run.Problem() != "" {
			return unknown, unknown
		}
		return millis(*run.Figures.MeanRTT), fmt.Sprintf("%d of %d", run.Figures.Lost(), run.Figures.Sent)
	}
	upstream, ours := (*compare.Run)(nil), r.Probes
	if c := r.Comparison; c != nil {
		upstream, ours = &c.Upstream, &c.Ours
	}
	switch t := r.Transfer; {
	case ours != nil:
		upstreamRTT, upstreamLost := probes(upstream)
		ourRTT, ourLost := probes(ours)
		return 0, []string{r.Up.String(), r.Down.String(), upstreamRTT, ourRTT, upstreamLost, ourLost, dropped}
	case t != nil:
		cells = []string{t.Expected.String(), unknown, unknown, unknown, dropped, unknown, unknown}
		if t.Iperf != nil && t.Iperf.Error == "" {
			cells[1] = t.Iperf.Rate.String()
		}
		if t.Error == "" {
			cells[2] = t.Rate.String()
		}
		if t.Error == "" && t.Datagrams != nil {
			sent, lost := t.withProbes()
			cells[3] = fmt.Sprintf("%d of %d", lost, sent)
		}
		if idle, loaded := t.phases(); idle != nil {
			cells[5], cells[6] = millis(idle.RTT.P50), millis(loaded.RTT.P50)
		}
		return 1, cells
	case r.Pairings != nil:
		return 4, pairingCells(r.Pairings)
	case r.Survey != nil:
		return 5, surveyCells(r.Survey)
	case r.Disturbed != nil:
		return 3, r.Disturbed.cells()
	}
	return 2, []string{r.Up.String(), r.Down.String(), fmt.Sprint(r.Link.Up.Delivered + r.Link.Down.Delivered), dropped}
}

// Summary returns the scenario as Markdown, with every check.
func (r *Result) Summary() string {
	link := [][]string{{"Direction", "Set to", "Delivered", "Lost", "Queue drops"}}
	add := func(direction string, set testbed.Link, count testbed.Count) {
		link = append(link, []string{direction, set.String(), fmt.Sprint(count.Delivered), fmt.Sprint(count.Lost), fmt.Sprint(count.QueueDrops)})
	}
	add("up", r.Up, r.Link.Up)
	add("down", r.Down, r.Link.Down)
	checks := [][]string{{"Rule", "Verdict", "Detail"}}
	for _, check := range r.Checks {
		checks = append(checks, []string{check.Rule, string(check.Verdict), check.Detail})
	}
	return fmt.Sprintf("# %s: %s\n\nBack end: %s. Ran: %s.\n\n%s\n%s",
		r.Name, r.Verdict, r.Backend, artifact.Text(r.Work), artifact.Table(link), artifact.Table(checks))
}

// List returns a Markdown table of scenarios.
func List(scenarios []Scenario) string {
	rows := [][]string{{"Scenario", "Up", "Down", "Runs"}}
	for _, s := range scenarios {
		rows = append(rows, []string{s.Name, s.Up.String(), s.Down.String(), s.String()})
	}
	return artifact.Table(rows)
}
