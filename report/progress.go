package report

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
)

const (
	redrawEvery = 200 * time.Millisecond
	// barTrimmings is the room for what stands beside the bar, for the echo of an
	// interrupt, and for the last column, where some terminals wrap.
	barTrimmings = len("[] 100%  warming up^C ")
)

// A progress keeps a bar on the last line of a terminal, under what is printed.
// It uses carriage returns alone, which every terminal understands.
type progress struct {
	plan speedtest.Settings
	// draw returns the line, which is the bar by default. It is called under the lock.
	draw  func() string
	width int // of the terminal; there is no bar unless it is wide enough

	mu      sync.Mutex
	w       io.Writer
	bytes   map[speedtest.Direction]int64
	started time.Time
	timer   *time.Timer // nil unless the bar is showing
}

func newProgress(w io.Writer, plan speedtest.Settings, width int) *progress {
	p := &progress{w: w, plan: plan, width: min(width, pageWidth), bytes: map[speedtest.Direction]int64{}}
	p.draw = p.bar
	return p
}

func (p *progress) elapsed() time.Duration { return time.Since(p.started) }

func (p *progress) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.width > barTrimmings {
		p.started = time.Now()
		p.timer = time.AfterFunc(0, p.redraw)
	}
}

func (p *progress) redraw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		fmt.Fprint(p.w, p.draw())
		p.timer.Reset(redrawEvery)
	}
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
		fmt.Fprint(p.w, p.blank())
	}
}

func (p *progress) count(direction speedtest.Direction, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes[direction] += bytes
}

// print writes whole lines above the bar.
func (p *progress) print(lines string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		lines = p.blank() + lines + p.draw()
	}
	fmt.Fprint(p.w, lines)
}

func (p *progress) blank() string { return "\r" + strings.Repeat(" ", p.width-1) + "\r" }

func (p *progress) bar() string {
	measured := p.elapsed() - p.plan.Warmup
	var done float64
	var note string
	if p.plan.Duration > 0 {
		done = float64(measured) / float64(p.plan.Duration)
		note = (p.plan.Duration - measured + time.Second - 1).Truncate(time.Second).String()
	}
	if p.plan.Bytes > 0 {
		up, down := p.bytes[speedtest.Upload], p.bytes[speedtest.Download]
		slowest := max(up, down)
		if p.plan.Direction == speedtest.Bidirectional {
			slowest = min(up, down)
		}
		done = max(done, float64(slowest)/float64(p.plan.Bytes))
	}
	switch {
	case measured < 0:
		done, note = 0, "warming up"
	case p.plan.Duration == 0 && p.plan.Bytes == 0:
		note = "no end"
	case done >= 1:
		done, note = 1, "draining"
	}
	cells := p.width - barTrimmings
	return fmt.Sprintf("\r[%-*s] %3d%%  %-10.10s", cells, strings.Repeat("=", int(done*float64(cells))), int(100*done), note)
}
