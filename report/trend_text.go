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

const trendLegend = "Median is that of the results before the latest, and Change is the latest against it. " +
	"Failed tests count in no figure. Times are in UTC."

// Text writes the trend for people, within 80 columns, and then the gates, which may be nil.
// Its length grows with the number of series, and not with that of results.
func (t *Trend) Text(w io.Writer, gates []speedtest.Gate) error {
	var b strings.Builder
	all := t.histories()
	hang(&b, "", describeTrend(all))
	if len(t.Omitted()) > 0 {
		b.WriteString("Some of the input was left out.\n")
	}
	for _, h := range all {
		b.WriteString("\n")
		hang(&b, "", capitalised(h.path()))
		writeFacts(&b, h.facts())
		const layout = "  %-20s%12s%12s%12s%10s  %s"
		for i, r := range h.rows() {
			if i == 0 {
				fmt.Fprintf(&b, layout+"\n", "", "Worst", "Median", "Latest", "Change", "Over time")
			}
			fmt.Fprintln(&b, strings.TrimRight(fmt.Sprintf(layout, r.Label, r.Worst, r.Median, r.Latest, r.Change, h.sparkline(r.figure)), " "))
		}
	}
	b.WriteString("\n")
	hang(&b, "", trendLegend+" Over time, each bar is the median of a part of the results, and x is a part in which all failed.")
	if len(gates) > 0 {
		writeSection(&b, trendGates(gates))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// trendGates lists the gates that were missed. It only counts the others, unless they are few.
func trendGates(gates []speedtest.Gate) section {
	const few = 10
	missed := slices.DeleteFunc(slices.Clone(gates), func(g speedtest.Gate) bool { return g.Met })
	met := len(gates) - len(missed)
	if met <= few {
		return gateSection(gates)
	}
	s := gateSection(missed)
	s.addf("met", "%s of %s", formatCount(int64(met)), formatCountOf(int64(len(gates)), "gate"))
	return s
}

func describeTrend(all []history) string {
	if len(all) == 0 {
		return "There are no results."
	}
	var results, failed, failing int64
	for _, h := range all {
		results, failed = results+int64(len(h.points)), failed+int64(len(failures(h.points)))
		if !h.latest().succeeded() {
			failing++
		}
	}
	text := fmt.Sprintf("%s in %s series, %s.", formatCountOf(results, "result"), formatCount(int64(len(all))), describePeriod(period(all)))
	if failed > 0 {
		text += fmt.Sprintf(" %s failed.", formatCount(failed))
	}
	if failing > 0 {
		text += fmt.Sprintf(" In %s series, the latest failed.", formatCount(failing))
	}
	return text
}

// period returns the first and the last start. There must be a series.
func period(all []history) (first, last time.Time) {
	var ends []time.Time
	for _, h := range all {
		ends = append(ends, h.points[0].start, h.latest().start)
	}
	return slices.MinFunc(ends, time.Time.Compare), slices.MaxFunc(ends, time.Time.Compare)
}

func formatMoment(t time.Time) string { return t.UTC().Format(time.DateTime) }

func describePeriod(first, last time.Time) string {
	if first.Equal(last) {
		return "at " + formatMoment(first)
	}
	return "from " + formatMoment(first) + " to " + formatMoment(last)
}

func (h history) facts() (s section) {
	const shown = 3
	s.addf("test", "%s", h.test())
	s.addf("results", "%s, %s", formatCount(int64(len(h.points))), describePeriod(period([]history{h})))
	failed := failures(h.points)
	if len(failed) == 0 {
		return s
	}
	count := fmt.Sprintf("%s of them (%s)", formatCount(int64(len(failed))), formatShare(float64(len(failed))/float64(len(h.points))))
	if len(failed) > shown {
		failed, count = failed[len(failed)-shown:], fmt.Sprintf("%s; the last %d:", count, shown)
	}
	s.addf("FAILED", "%s", count)
	for _, p := range failed {
		s.addf("", "%s: %s", formatMoment(p.start), p.failure)
	}
	return s
}

// A trendRow sums up one figure of a series.
type trendRow struct {
	figure                               *tracked
	Label, Worst, Median, Latest, Change string
}

func (h history) rows() (rows []trendRow) {
	for _, f := range trackedFigures {
		values, asked := f.values(h.points)
		if !asked {
			continue
		}
		of := func(value float64) figure {
			if math.IsNaN(value) {
				return figure{}
			}
			return figure{value: value, format: f.format}
		}
		worst := math.NaN()
		if len(values) > 0 && f.higherIsBetter {
			worst = slices.Min(values)
		} else if len(values) > 0 {
			worst = slices.Max(values)
		}
		earlier, _ := f.values(h.earlier())
		value, _ := h.latest().value(f)
		usual, latest := of(median(earlier)), of(value)
		row := trendRow{f, f.label, of(worst).String(), usual.String(), latest.String(), change(usual, latest)}
		if !h.latest().succeeded() {
			row.Latest = "FAILED"
		}
		rows = append(rows, row)
	}
	return rows
}

// sparkline draws a figure from zero to its highest bar. A part in which every test failed is an x.
func (h history) sparkline(f *tracked) string {
	const width = 10
	bars, n := []rune("▁▂▃▄▅▆▇█"), len(h.points)
	medians, marks := make([]float64, min(n, width)), []rune(strings.Repeat(" ", min(n, width)))
	var highest float64
	for i := range medians {
		part := h.points[i*n/len(medians) : (i+1)*n/len(medians)]
		values, _ := f.values(part)
		if medians[i] = median(values); medians[i] > highest {
			highest = medians[i]
		}
		if !slices.ContainsFunc(part, point.succeeded) {
			marks[i] = 'x'
		}
	}
	for i, value := range medians {
		if value > 0 {
			marks[i] = bars[int(math.Round(value/highest*float64(len(bars)-1)))]
		} else if value == 0 {
			marks[i] = bars[0]
		}
	}
	return string(marks)
}
