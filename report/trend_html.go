package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
)

const (
	// A chart's time is cut into slots, and the results in each are drawn as one step.
	trendSlots = 200
	// maxCharts bounds the series that have charts, and with them the size of the page.
	maxCharts = 200
	// With more series than maxOpen, each starts folded.
	maxOpen = 6
)

// A seriesView is what the page's template shows of one series.
type seriesView struct {
	Path, Test, Latest, Count string
	Failing, Open             bool
	Facts                     []fact
	Rows                      []trendRow
	Charts                    []chart
}

// HTML writes the trend as one web page of the kind that [HTML] writes, with the gates, which
// may be nil. All its charts have the same time axis. Series whose latest test failed come first.
func (t *Trend) HTML(w io.Writer, gates []speedtest.Gate) error {
	all := t.histories()
	p := page{Title: "Trend", Noun: "trend", Gates: trendGates(gates).Facts, Omitted: t.Omitted(), Verdict: []string{describeTrend(all), trendLegend}}
	if len(all) > maxCharts {
		p.Omitted = append(p.Omitted, fmt.Sprintf("the charts of all but the first %d series", maxCharts))
	}
	var failing, others []history
	for _, h := range all {
		if h.latest().succeeded() {
			others = append(others, h)
		} else {
			failing = append(failing, h)
		}
	}
	var x timeline
	if len(all) > 0 {
		x = timelineOf(all)
	}
	for i, h := range slices.Concat(failing, others) {
		view := seriesView{
			Path: capitalised(h.path()), Test: h.test(), Count: formatCountOf(int64(len(h.points)), "result"),
			Failing: i < len(failing), Open: len(all) <= maxOpen, Facts: h.facts().Facts[1:], Rows: h.rows(),
		}
		if n := len(failures(h.points)); n > 0 {
			view.Count += ", " + formatCount(int64(n)) + " failed"
		}
		if view.Failing {
			view.Latest = "FAILED"
		} else if len(view.Rows) > 0 {
			first := view.Rows[0]
			if view.Latest = first.Latest; first.Change != unknown {
				view.Latest += " (change: " + first.Change + ")"
			}
		}
		if i < maxCharts {
			view.Charts = h.charts(view.Rows, x)
		}
		p.Series = append(p.Series, view)
	}
	return p.write(w)
}

// A timeline places moments on the charts. In a [step], each of its slots counts as a second.
type timeline struct {
	first time.Time
	// slot is in seconds.
	slot  float64
	ticks []tick
}

func timelineOf(all []history) timeline {
	first, last := period(all)
	most := len(slices.MaxFunc(all, func(a, b history) int { return len(a.points) - len(b.points) }).points)
	span := max(last.Sub(first).Seconds(), 1)
	span += span / float64(min(max(most-1, 2), trendSlots/2)) // room for the last step
	x := timeline{first: first, slot: span / trendSlots}

	const day, maxTicks = 24 * 3600, 9
	spacing := day * roundUp(max(span/day/maxTicks, 1))
	for _, seconds := range []float64{1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600} {
		if span/seconds <= maxTicks {
			spacing = min(spacing, seconds)
		}
	}
	origin := float64(first.UnixMilli()) / 1e3
	for at := math.Ceil(origin/spacing) * spacing; at <= origin+span; at += spacing {
		layout := "15:04"
		switch {
		case span > 300*day:
			layout = "Jan 2006"
		case math.Mod(at, day) == 0:
			layout = "Jan 2"
		case spacing < 60:
			layout = time.TimeOnly
		}
		x.ticks = append(x.ticks, tick{axis{low: origin, high: origin + span}.percent(at), time.Unix(int64(at), 0).UTC().Format(layout)})
	}
	return x
}

// A stint is the results that start in one slot, and the time for which they stand.
type stint struct {
	start, end time.Duration
	points     []point
}

// stints lets each result stand until the next. If that is over twice as far off as is usual
// in the series, tests were missed, and a gap is left.
func (h history) stints(x timeline) (stints []stint) {
	slots := func(d time.Duration) time.Duration { return time.Duration(d.Seconds()/x.slot) * time.Second }
	var waits []float64
	from := 0
	for i, p := range h.points {
		start := slots(p.start.Sub(x.first))
		if i > 0 {
			waits = append(waits, p.start.Sub(h.points[i-1].start).Seconds())
		}
		if i == 0 || start != stints[len(stints)-1].start {
			stints, from = append(stints, stint{start: start}), i
		}
		stints[len(stints)-1].points = h.points[from : i+1]
	}
	usual := time.Second
	if waits != nil {
		usual = max(usual, time.Duration(math.Round(median(waits)/x.slot))*time.Second)
	}
	for i := range stints {
		if stints[i].end = stints[i].start + usual; i+1 < len(stints) && stints[i+1].start <= stints[i].end+usual {
			stints[i].end = stints[i+1].start
		}
	}
	return stints
}

func (h history) charts(rows []trendRow, x timeline) (charts []chart) {
	stints := h.stints(x)
	// Failures are marked above the plot, where they cannot be read as a value.
	var marks strings.Builder
	across := axis{0, trendSlots, 0, plotWidth}
	for _, s := range stints {
		if len(failures(s.points)) > 0 {
			fmt.Fprintf(&marks, "M%s 2H%s", across.at(s.start.Seconds()), across.at(s.end.Seconds()))
		}
	}
	var lines []series
	for i, row := range rows {
		f := row.figure
		line := series{name: f.label, class: f.class}
		for _, s := range stints {
			if values, _ := f.values(s.points); values != nil {
				line.steps = append(line.steps, step{start: s.start, end: s.end, value: median(values), low: slices.Min(values), high: slices.Max(values)})
			}
		}
		if lines = append(lines, line); i+1 < len(rows) && rows[i+1].figure.quantity == f.quantity {
			continue
		}
		c := timeChart(f.title, f.height, trendSlots*time.Second, f.floor, f.format, lines)
		if c.XTicks, c.dated, lines = x.ticks, true, nil; len(c.Lines) > 0 {
			charts = append(charts, c)
		}
	}
	if len(charts) > 0 && marks.Len() > 0 {
		charts[0].Lines = append(charts[0].Lines, line{Name: "failed tests", Class: "failed", Path: marks.String()})
	}
	return charts
}
