// Package artifact writes the folders, JSON and Markdown that a harness keeps.
package artifact

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/wholefile"
	"github.com/speedtest/speedtest/report"
)

// NewFolder makes a folder under parent, named for the time in UTC. Runs that
// start in the same second get different folders.
func NewFolder(parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return "", err
	}
	stamp := filepath.Join(parent, time.Now().UTC().Format("20060102T150405Z"))
	for path, n := stamp, 2; ; n++ {
		if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
		path = fmt.Sprintf("%s-%d", stamp, n)
	}
}

// Save writes value to the named JSON file in folder, and summary to summary.md.
func Save(folder, name string, value any, summary string) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(
		wholefile.Write(filepath.Join(folder, name), append(data, '\n')),
		wholefile.Write(filepath.Join(folder, "summary.md"), []byte(summary)))
}

var markup = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "`", "\\`", "*", `\*`)

// Text makes text from a user or a program safe on one line of Markdown.
func Text(text string) string { return markup.Replace(report.Printable(text)) }

// Table returns a Markdown table, aligned so that it also reads well in a
// terminal. The first row is the heading, and cells pass through [Text].
func Table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(Text(cell))))
		}
	}
	var table strings.Builder
	for n, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&table, "| %-*s ", widths[i], Text(cell))
		}
		table.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				table.WriteString("|" + strings.Repeat("-", width+2))
			}
			table.WriteString("|\n")
		}
	}
	return table.String()
}

// Millis formats a time for a table.
func Millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1e3) }
