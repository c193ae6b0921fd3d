package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/width"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// A PingRow is one target of a [PingTable].
type PingRow struct {
	PingResult
	// Latest is the newest probe that has been answered or given up, while the run goes on.
	Latest *stats.Probe
}

// A pingColumn gives way on a narrow screen before those of a lower rank.
type pingColumn struct {
	heading     string
	width, rank int
	cell        func(PingRow) string
}

// leastNameWidth is the room that names keep before a column gives way.
const leastNameWidth = 21

func rttCell(figure func(stats.Distribution) string) func(PingRow) string {
	return func(r PingRow) string { return formatKnown(r.RTT, figure) }
}

var pingTableColumns = []pingColumn{
	{"Probes", 9, 5, func(r PingRow) string { return formatCount(r.Sent) }},
	{"Loss", 7, 1, PingRow.loss},
	{"p50", 7, 2, rttCell(func(d stats.Distribution) string { return formatTime(d.P50) })},
	{"p99", 7, 3, rttCell(func(d stats.Distribution) string { return formatTime(d.P99) })},
	{"Max", 7, 4, rttCell(func(d stats.Distribution) string { return formatTime(d.Max) })},
	{"Status", 7, 0, PingRow.status},
}

func (r PingRow) loss() string {
	if loss, known := r.Loss(); known && (r.countsLoss() || r.Lost > 0) {
		return formatShare(loss)
	}
	return unknown
}

func (r PingRow) status() string {
	switch {
	case !r.Success:
		return "FAILED"
	case r.missedAGate():
		return "MISSED"
	case r.isDown():
		return "lost"
	case r.Latest != nil:
		return formatTime(r.Latest.RTT)
	case r.Sent == 0:
		return "waiting"
	}
	return "ok"
}

func (r PingResult) missedAGate() bool {
	return slices.ContainsFunc(r.Gates, func(g speedtest.Gate) bool { return !g.Met })
}

func (r PingRow) isDown() bool { return r.Latest != nil && !r.Latest.Measured() }

// trouble orders rows by how much they need to be seen. Loss is at most 1.
func (r PingRow) trouble() float64 {
	if !r.Success || r.isDown() || r.Received == 0 {
		return 2
	}
	loss, _ := r.Loss()
	return loss
}

// PingTable returns the lines of a table with a row for each target, within so many columns
// and lines. A limit of 0 is none. Figures give way on a narrow screen, and on a short one
// so do the targets with the least loss and latency.
func PingTable(rows []PingRow, columns, lines int) []string {
	shown := rows
	if lines > 0 && len(rows) >= lines {
		shown = worstRows(rows, max(lines-2, 0))
	}
	nameWidth := len("Target")
	for _, r := range rows {
		nameWidth = max(nameWidth, cellsOf(r.name()))
	}
	figures, room := fitColumns(columns, min(nameWidth, leastNameWidth, columns/2))
	if slices.ContainsFunc(rows, func(r PingRow) bool { return r.Latest != nil }) {
		figures[len(figures)-1].heading = "Latest"
	}
	if columns > 0 {
		nameWidth = max(min(nameWidth, room), 1)
	}
	line := func(name string, cell func(pingColumn) string) string {
		var b strings.Builder
		name = shorten(name, nameWidth)
		b.WriteString(name + strings.Repeat(" ", nameWidth-cellsOf(name)))
		for _, c := range figures {
			fmt.Fprintf(&b, "  %*s", c.width, cell(c))
		}
		return b.String()
	}
	table := []string{line("Target", func(c pingColumn) string { return c.heading })}
	for _, r := range shown {
		table = append(table, line(r.name(), func(c pingColumn) string { return c.cell(r) }))
	}
	if len(shown) < len(rows) {
		table = append(table, fmt.Sprintf("and %d more, none worse than these", len(rows)-len(shown)))
	}
	for i := range table {
		if columns > 0 {
			table[i] = shorten(table[i], columns)
		}
	}
	return table[:min(len(table), cmp.Or(lines, len(table)))]
}

// fitColumns returns the figures that fit beside a name, and the room that they leave for it.
func fitColumns(columns, nameWidth int) (figures []pingColumn, room int) {
	figures = slices.Clone(pingTableColumns)
	for {
		room = columns
		for _, c := range figures {
			room -= 2 + c.width
		}
		if columns == 0 || room >= nameWidth || len(figures) == 1 {
			return figures, room
		}
		last := len(figures) - 1
		figures = slices.DeleteFunc(figures, func(c pingColumn) bool { return c.rank == last })
	}
}

// worstRows keeps n rows, in their order.
func worstRows(rows []PingRow, n int) (worst []PingRow) {
	order := make([]int, len(rows))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(rows[j].trouble(), rows[i].trouble()), cmp.Compare(orZero(rows[j].RTT).P50, orZero(rows[i].RTT).P50))
	})
	for _, i := range slices.Sorted(slices.Values(order[:n])) {
		worst = append(worst, rows[i])
	}
	return worst
}

// cellsOf returns the most columns that a terminal takes for printable text.
func cellsOf(text string) (cells int) {
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			cells++
		}
		cells++
	}
	return cells
}

// shorten cuts from the middle, since addresses differ at their ends and names at their starts.
func shorten(text string, cells int) string {
	if cellsOf(text) <= cells {
		return text
	}
	runes := []rune(text)
	for keep := min(cells, len(runes)) - 1; ; keep-- {
		if short := string(runes[:keep/2]) + "…" + string(runes[len(runes)-(keep+1)/2:]); keep == 0 || cellsOf(short) <= cells {
			return short
		}
	}
}
