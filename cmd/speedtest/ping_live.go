package main

import (
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/speedtest/speedtest/report"
)

const redrawTableEvery = 250 * time.Millisecond

// The ANSI controls that a live table uses.
const (
	eraseLine  = "\x1b[K"
	eraseBelow = "\r\x1b[J"
	cursorUp   = "\x1b[A"
	wrapOff    = "\x1b[?7l"
	wrapOn     = "\x1b[?7h"
)

// A liveTable redraws the targets of a ping in place. Between draws the cursor rests at the
// top of the table, so rows that a resized terminal has wrapped anew are still drawn over.
type liveTable struct {
	mu             sync.Mutex
	screen, stderr io.Writer
	drawn          string
}

// showLiveTable draws what rows returns until stop is called, and keeps the console's notes
// clear of it. If the console cannot redraw, it does nothing and returns nil.
func showLiveTable(con *console, rows func() []report.PingRow) (stop func()) {
	// A Windows console may show the controls as text.
	file, _ := con.stdout.(*os.File)
	if con.terminalWidth() == 0 || runtime.GOOS == "windows" {
		return nil
	}
	table := &liveTable{screen: con.stdout, stderr: con.stderr}
	con.stderr = table
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(redrawTableEvery); ; {
			if columns, lines, err := term.GetSize(int(file.Fd())); err == nil {
				// The last column is left free, since some terminals wrap there.
				table.draw(report.PingTable(rows(), max(columns-1, 1), lines))
			}
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		table.erase()
		con.stderr = table.stderr
	}
}

func (t *liveTable) draw(lines []string) {
	frame := "\r" + wrapOff + strings.Join(lines, eraseLine+"\r\n") + "\x1b[J" + wrapOn + "\r" + strings.Repeat(cursorUp, len(lines)-1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if frame != t.drawn {
		t.drawn = frame
		_, _ = io.WriteString(t.screen, frame) // the summary reports a terminal that has gone
	}
}

func (t *liveTable) erase() {
	t.drawn = ""
	_, _ = io.WriteString(t.screen, eraseBelow)
}

// Write puts a note where the table was. The next draw is below it.
func (t *liveTable) Write(note []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.erase()
	return t.stderr.Write(note)
}
