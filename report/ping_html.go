package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// PingHTML writes pings as one web page, of the kind that [HTML] writes. It charts each
// target's round trip and loss, all on one time axis. If a target was pinged several times,
// its charts cover all those runs, and the figures are those of the last.
func PingHTML(w io.Writer, results []PingResult) error {
	p := page{Title: "Ping", Noun: "ping", Hosts: pingHosts(results)}
	targets := groupByTarget(results)
	origin, end := spanOf(targets)
	var failures []string
	for _, t := range targets {
		prefix := ""
		if len(targets) > 1 {
			prefix = t.name() + ": "
		}
		if !t.Success {
			failures = append(failures, prefix+Printable(t.reason()))
		}
		for _, gate := range gateSection(t.Gates).Facts {
			p.Gates = append(p.Gates, fact{gate.Label, prefix + Printable(gate.Text)})
		}
		if t.missed > 0 {
			p.Gates = append(p.Gates, fact{"MISSED", prefix + formatCountOf(t.missed, "earlier run") + " missed a gate"})
		}
		p.Headlines, p.Sections = append(p.Headlines, t.headline()), append(p.Sections, t.section())
		for _, c := range t.charts(origin, end) {
			if prefix != "" {
				c.Title = prefix + strings.ToLower(c.Title)
			}
			p.Charts = append(p.Charts, c)
		}
	}
	p.Failure = strings.Join(failures, "; ")
	return p.write(w)
}

func pingHosts(results []PingResult) string {
	var clients, targets []string
	for _, res := range results {
		clients, targets = append(clients, res.Client), append(targets, res.Address)
	}
	list := func(names []string, noun string) string {
		slices.Sort(names)
		if names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" }); len(names) > 3 {
			return formatCountOf(int64(len(names)), noun)
		}
		return strings.Join(names, ", ")
	}
	return describeHosts(list(clients, "host"), list(targets, "target"))
}

// A pingedTarget is the last run to a target, with a timeline that covers all of them.
type pingedTarget struct {
	PingResult
	runs int
	// failed and missed count the earlier runs that failed, and that missed a gate.
	failed, missed int64
	since          time.Time
	timeline       []speedtest.LatencyInterval
}

func groupByTarget(results []PingResult) (targets []pingedTarget) {
	type path struct {
		PingTarget
		overStream bool
	}
	var order []path
	runsOf := map[path][]PingResult{}
	for _, res := range results {
		key := path{res.PingTarget, res.overStream()}
		if runsOf[key] == nil {
			order = append(order, key)
		}
		runsOf[key] = append(runsOf[key], res)
	}
	for _, key := range order {
		targets = append(targets, joinRuns(runsOf[key]))
	}
	return targets
}

func joinRuns(runs []PingResult) pingedTarget {
	slices.SortStableFunc(runs, func(a, b PingResult) int { return a.Start.Compare(b.Start) })
	last := runs[len(runs)-1]
	t := pingedTarget{PingResult: last, runs: len(runs), since: last.Start, timeline: last.Intervals}
	for _, run := range runs[:len(runs)-1] {
		if !run.Success {
			t.failed++
		}
		if run.missedAGate() {
			t.missed++
		}
	}
	if runs = slices.DeleteFunc(runs, func(run PingResult) bool { return run.Start.IsZero() }); len(runs) < 2 {
		return t
	}
	t.since, t.timeline = runs[0].Start, nil
	var wholeRuns []speedtest.LatencyInterval
	var watched time.Duration
	for _, run := range runs {
		wholeRuns = append(wholeRuns, speedtest.LatencyInterval{
			Start: min(run.Start.Sub(t.since), farthest), Sent: run.Received + run.Lost, Received: run.Received, RTT: run.RTT,
		})
		for _, i := range (pingedTarget{since: run.Start, timeline: run.Intervals}).timelineFrom(t.since) {
			t.timeline, watched = append(t.timeline, i), watched+i.End-i.Start
		}
	}
	// Short runs that are far apart would be too thin to see, so each becomes one step.
	if watched <= wholeRuns[len(runs)-1].Start/2 {
		t.timeline = closeGaps(wholeRuns)
	}
	return t
}

// spanOf returns the time axis that covers every timeline.
func spanOf(targets []pingedTarget) (origin time.Time, end time.Duration) {
	for _, t := range targets {
		if len(t.timeline) > 0 && (origin.IsZero() || t.since.Before(origin)) {
			origin = t.since
		}
	}
	for _, t := range targets {
		for _, i := range t.timelineFrom(origin) {
			end = max(end, i.End)
		}
	}
	return origin, end
}

func (t pingedTarget) timelineFrom(origin time.Time) []speedtest.LatencyInterval {
	intervals, offset := slices.Clone(t.timeline), min(max(t.since.Sub(origin), 0), farthest)
	for i := range intervals {
		intervals[i].Start, intervals[i].End = offset+min(intervals[i].Start, farthest), offset+min(intervals[i].End, farthest)
	}
	return intervals
}

func (t pingedTarget) headline() headline {
	h := headline{Label: t.name(), Figure: "no reply"}
	var notes []string
	if t.RTT != nil {
		h.Figure, notes = formatTime(t.RTT.P50), append(notes, "median", "p99 "+formatTime(t.RTT.P99))
	}
	if loss := (PingRow{PingResult: t.PingResult}).loss(); loss != unknown {
		notes = append(notes, loss+" lost")
	}
	if t.runs > 1 {
		notes = append(notes, fmt.Sprintf("the last of %d runs", t.runs))
	}
	h.Note = strings.Join(notes, "; ")
	return h
}

func (t pingedTarget) section() section {
	s := section{Title: t.String()}
	s.addOrigin(t.Client, "", t.Start)
	if t.runs > 1 && !t.since.IsZero() {
		s.addf("runs", "%d since %s", t.runs, t.since.Format("2006-01-02 15:04:05 -07:00"))
	}
	if t.failed > 0 {
		s.addf("FAILED", "%s", formatCountOf(t.failed, "earlier run"))
	}
	s.Facts = append(s.Facts, pingFacts(t.PingResult).Facts...)
	if d := t.RTT; d != nil {
		s.addf("RTT", "min %s, p50 %s, p90 %s, p99 %s, max %s", formatTime(d.Min), formatTime(d.P50), formatTime(d.P90), formatTime(d.P99), formatTime(d.Max))
	}
	if d := t.IPDV; d != nil {
		s.addf("IPDV", "p50 %s, p99 %s", formatTime(d.P50), formatTime(d.P99))
	}
	return s
}

func (t pingedTarget) charts(origin time.Time, end time.Duration) []chart {
	if len(t.timeline) == 0 || end <= 0 {
		charts := distribution(speedtest.Latency{Loaded: &t.Latency})
		for _, c := range charts {
			for i := range c.Lines {
				c.Lines[i].Name = "all replies"
			}
		}
		return charts
	}
	var usual, longest, loss []step
	var highestP90, highest time.Duration
	countsLoss, intervals := t.countsLoss(), t.timelineFrom(origin)
	for _, i := range intervals {
		rtt := orZero(i.RTT)
		highestP90, highest = max(highestP90, rtt.P90), max(highest, rtt.Max)
		usual = append(usual, step{i.Start, i.End, float64(rtt.P50), float64(rtt.Min), float64(rtt.P90), i.RTT == nil})
		longest = append(longest, stepOf(i.Start, i.End, float64(rtt.Max), i.RTT != nil))
		share, known := stats.Received{Packets: i.Received, Lost: i.Sent - i.Received}.Loss()
		loss, countsLoss = append(loss, stepOf(i.Start, i.End, share, known)), countsLoss || share > 0
	}
	charts := []chart{roundTripChart(end, "median and range", intervals, nil)}
	// In a long run, a few spikes would flatten the median. They get a scale of their own.
	if highest/3 > highestP90 {
		charts = []chart{
			timeChart("Round-trip time", 190, end, 4, formatNanoseconds, []series{{"median, and least to p90", "latency", condense(usual)}}),
			timeChart("Longest round trip", 110, end, 4, formatNanoseconds, []series{{"longest", "latency", condense(longest)}}),
		}
	}
	if countsLoss {
		charts = append(charts, timeChart("Loss", 110, end, 0.01, formatShare, []series{{"probes lost", "upload", condense(loss)}}))
	}
	return charts
}

func (r PingResult) reason() string { return cmp.Or(r.Error, "no reason was recorded") }
