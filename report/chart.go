package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// The plot area. Heights are in pixels. Its width is stretched to fit the screen, and the
// labels stand outside it, so that they keep their size.
const (
	plotWidth    = 1000
	plotTop      = 10
	marginBottom = 26
)

// A chart is what the page's template needs to draw one figure.
type chart struct {
	Title          string
	Height         int
	Lines          []line
	XTicks, YTicks []tick
	// dated is set if XTicks are dates or times of day.
	dated bool
}

func (chart) Width() int    { return plotWidth }
func (chart) Top() int      { return plotTop }
func (c chart) Bottom() int { return c.Height - marginBottom }

// A line is one series as SVG paths. Class selects its colour.
type line struct{ Name, Class, Path, Band string }

type tick struct{ At, Label string }

// narrowLabels is how many labels fit under a chart on a phone, and narrowDates how many dates.
const narrowLabels, narrowDates = 5, 3

// Crowded reports whether a narrow screen leaves out the label of XTicks[i].
func (c chart) Crowded(i int) bool {
	room := narrowLabels
	if c.dated {
		room = narrowDates
	}
	return i%((len(c.XTicks)-1)/room+1) != 0
}

// A series is a line of a chart over time, before it is scaled.
type series struct {
	name, class string
	steps       []step
}

// An axis maps values from low to high onto coordinates.
type axis struct{ low, high, from, to float64 }

func (a axis) at(value float64) string {
	share := min(max((value-a.low)/(a.high-a.low), 0), 1)
	return fmt.Sprintf("%.1f", a.from+share*(a.to-a.from))
}

// percent is at, as a share of the axis's length.
func (a axis) percent(value float64) string { return axis{a.low, a.high, 0, 100}.at(value) + "%" }

// roundUp returns the least of 1, 2 or 5 times a power of ten that is at least n.
func roundUp(n float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(n)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= n {
			return factor * power
		}
	}
	return 10 * power
}

// timeChart draws series from time 0 to end. The value axis starts at zero and
// reaches at least floor, so that noise is not blown up to fill the chart.
func timeChart(title string, height int, end time.Duration, floor float64, format func(float64) string, all []series) chart {
	c := chart{Title: title, Height: height}
	highest := floor
	for _, s := range all {
		for _, step := range s.steps {
			highest = max(highest, step.high)
		}
	}
	x := axis{0, end.Seconds(), 0, plotWidth}
	spacing := roundUp(highest / float64(height/40))
	rows := math.Ceil(highest / spacing)
	y := axis{0, rows * spacing, float64(c.Bottom()), plotTop}
	for row := 0.0; row <= rows; row++ {
		c.YTicks = append(c.YTicks, tick{y.at(row * spacing), format(row * spacing)})
	}
	c.YTicks[0].Label = "0"
	c.XTicks = timeTicks(x)
	for _, s := range all {
		if len(s.steps) > 0 {
			c.Lines = append(c.Lines, stepLine(s, x, y))
		}
	}
	return c
}

func timeTicks(x axis) []tick {
	unit, name := 1.0, "s"
	switch {
	case x.high > 5*3600:
		unit, name = 3600, "h"
	case x.high > 5*60:
		unit, name = 60, "min"
	}
	var ticks []tick
	for i, spacing := 0.0, roundUp(x.high/unit/13); i*spacing*unit <= x.high; i++ {
		ticks = append(ticks, tick{x.percent(i * spacing * unit), significant(i*spacing) + " " + name})
	}
	return ticks
}

// stepLine draws each step level, and leaves a gap where there is none.
func stepLine(s series, x, y axis) line {
	var path, band strings.Builder
	for i, step := range s.steps {
		left, right := x.at(step.start.Seconds()), x.at(step.end.Seconds())
		if i > 0 && s.steps[i-1].end == step.start {
			fmt.Fprintf(&path, "V%sH%s", y.at(step.value), right)
		} else {
			fmt.Fprintf(&path, "M%s %sH%s", left, y.at(step.value), right)
		}
		if step.low < step.high {
			fmt.Fprintf(&band, "M%s %sH%sV%sH%[1]sZ", left, y.at(step.low), right, y.at(step.high))
		}
	}
	return line{s.name, s.class, path.String(), band.String()}
}

// distributionChart draws the share of round trips that took at most each time,
// on a logarithmic scale. Unlike bars, such curves can be compared although the
// two histograms have different bins.
func distributionChart(idle, loaded []stats.LatencyBin) chart {
	c := chart{Title: "Latency distribution: share of replies that came within each time", Height: 190}
	decade := func(d time.Duration) float64 { return math.Log10(float64(max(d, time.Microsecond))) }
	x := axis{math.Inf(1), math.Inf(-1), 0, plotWidth}
	for _, bins := range [][]stats.LatencyBin{idle, loaded} {
		for _, bin := range bins {
			x.low, x.high = min(x.low, decade(bin.From)-0.2), max(x.high, decade(bin.To)+0.2)
		}
	}
	factors := []float64{1, 2, 5}
	if x.high-x.low > 4 {
		factors = factors[:1]
	}
	for power := math.Floor(x.low); power <= x.high; power++ {
		for _, factor := range factors {
			if at := power + math.Log10(factor); at >= x.low && at <= x.high {
				c.XTicks = append(c.XTicks, tick{x.percent(at), formatTime(time.Duration(math.Pow(10, at)))})
			}
		}
	}
	y := axis{0, 1, float64(c.Bottom()), plotTop}
	for share := 0.0; share <= 1; share += 0.25 {
		c.YTicks = append(c.YTicks, tick{y.at(share), formatShare(share)})
	}
	curve := func(name, class string, bins []stats.LatencyBin) {
		var total, seen float64
		for _, bin := range bins {
			total += float64(bin.Count)
		}
		if total <= 0 {
			return
		}
		var path strings.Builder
		fmt.Fprintf(&path, "M%s %s", x.at(decade(bins[0].From)), y.at(0))
		for _, bin := range bins {
			seen += float64(bin.Count)
			fmt.Fprintf(&path, "H%sL%s %s", x.at(decade(bin.From)), x.at(decade(bin.To)), y.at(seen/total))
		}
		c.Lines = append(c.Lines, line{Name: name, Class: class, Path: path.String()})
	}
	curve("idle", "idle", idle)
	curve("under load", "latency", loaded)
	return c
}
