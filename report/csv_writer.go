package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A csvWriter writes each row at once, and the header with the first.
type csvWriter struct {
	w       *csv.Writer
	columns []string
	headed  bool
}

// A csvRow holds cells by the name of their column.
type csvRow map[string]string

func newCSVWriter(w io.Writer, columns []string) *csvWriter {
	return &csvWriter{w: csv.NewWriter(w), columns: columns}
}

// write leaves errors to err, as a csv.Writer keeps its first.
func (c *csvWriter) write(row csvRow) {
	if !c.headed {
		c.headed = true
		_ = c.w.Write(c.columns)
	}
	cells := make([]string, len(c.columns))
	for i, column := range c.columns {
		cells[i] = row[column]
	}
	_ = c.w.Write(cells)
	c.w.Flush()
}

func (c *csvWriter) err() error { return c.w.Error() }

// inertCell keeps a spreadsheet from taking text for a formula. One that splits
// rows at semicolons would start a cell after each, so they become commas.
func inertCell(text string) string {
	text = strings.ReplaceAll(strings.TrimSpace(Printable(text)), ";", ",")
	if strings.IndexAny(text, "=+-@") == 0 {
		return "'" + text
	}
	return text
}

func decimal(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

func integer(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}

func microseconds(d *time.Duration) string {
	if d == nil {
		return ""
	}
	return decimal(float64(*d) / float64(time.Microsecond))
}

func (row csvRow) setStall(longest *stats.Stall) {
	if longest != nil {
		row["longest_stall_s"], row["longest_stall_start_s"] = decimal(longest.Length.Seconds()), decimal(longest.Start.Seconds())
	}
}
