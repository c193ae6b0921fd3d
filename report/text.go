package report

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// TextOptions shape the output of [NewText].
type TextOptions struct {
	// Plan is the test to come. Its Mode chooses the columns, and its limits
	// scale the progress bar.
	Plan speedtest.Settings
	// Latency adds the median round trip to each interval, for a test that measures it.
	Latency bool
	// Offered says, before the first row, that an upload's intervals will be what was sent.
	Offered bool
	// PerStream adds a row for each stream to each interval, and to the result.
	PerStream bool
	// TerminalWidth, if it is not zero, says that the writer is a terminal of so
	// many columns, and turns the progress bar on.
	TerminalWidth int
}

// NewText returns a [Printer] for people: a table of intervals within 80
// columns, then the [Summary].
func NewText(w io.Writer, options TextOptions) Printer {
	t := &text{TextOptions: options, udp: options.Plan.Mode == speedtest.UDP}
	t.out.w = w
	t.screen = newProgress(&t.out, options.Plan, options.TerminalWidth)
	// A test that only bytes limit may last any time: allow for a day.
	longest := options.Plan.Duration
	if longest == 0 {
		longest = 24 * time.Hour
	}
	t.timeWidth = max(len(timeSpan(longest, longest)), len(timeSpan(10*time.Second, 10*time.Second)))
	return t
}

type text struct {
	TextOptions
	out       stickyWriter
	screen    *progress // all writes go through it, to keep clear of the bar
	udp       bool
	timeWidth int

	headed, starred bool
}

func (t *text) Start() { t.screen.start() }

func (t *text) Interval(direction speedtest.Direction, i stats.Interval) {
	var b strings.Builder
	if !t.headed {
		t.headed = true
		amount := "Received"
		if i.Offered && t.Plan.Direction == speedtest.Upload {
			amount = "Sent"
		} else if t.Plan.Direction == speedtest.Bidirectional && (i.Offered || t.Offered) {
			amount = "Transfer"
		}
		t.row(&b, "Seconds", "Direction", amount, "Rate", columnNames(t.udp), "RTT")
	}
	label := string(direction)
	if i.Offered {
		t.starred = true
		label += "*"
	}
	extra := [2]string{formatKnown(i.Retransmits, formatCount), formatKnown(nonZero(i.Window), formatBytes)}
	if t.udp {
		if !showsLoss(t.Plan, orZero(i.Lost)) {
			i.Lost = nil
		}
		extra = [2]string{formatKnown(i.Lost, formatCount), formatKnown(i.Jitter, formatTime)}
		if loss, known := intervalLoss(i); known && loss > 0 {
			extra[0] += fmt.Sprintf(" (%s)", formatBriefShare(loss))
		}
	}
	median := formatKnown(i.RTT, func(rtt stats.Distribution) string { return formatTime(rtt.P50) })
	t.row(&b, timeSpan(i.Start, i.End), label, formatBytes(i.Bytes), i.Rate.String(), extra, median)
	if t.PerStream {
		for id, bytes := range i.StreamBytes {
			t.row(&b, fmt.Sprint("stream ", id), "", formatBytes(bytes), stats.RateOf(bytes, i.End-i.Start).String(), [2]string{}, "")
		}
	}
	t.screen.count(direction, i.Bytes)
	t.screen.print(b.String())
}

func (t *text) row(b *strings.Builder, when, direction, bytes, rate string, extra [2]string, rtt string) {
	row := fmt.Sprintf("%*s  %-9s %9s %12s %16s %9s", t.timeWidth, when, direction, bytes, rate, extra[0], extra[1])
	if t.Latency { // the other columns close up to make room
		const others = 50
		lossWidth := max(min(pageWidth-others-t.timeWidth, 16), len("Retransmits"))
		row = fmt.Sprintf("%*s  %-9s %8s %11s %*s %8s %7s", t.timeWidth, when, direction, bytes, rate, lossWidth, extra[0], extra[1], rtt)
	}
	b.WriteString(strings.TrimRight(row, " ") + "\n")
}

func (t *text) Finish(res *speedtest.Result) error {
	t.screen.stop()
	var b strings.Builder
	if t.starred {
		b.WriteString("* Sent, not received: this server reports what arrived only at the end.\n")
	}
	if t.headed {
		b.WriteString("\n")
	}
	if t.PerStream && len(res.Streams) > 0 && res.Exchanges == nil {
		streamTable(&b, res)
		b.WriteString("\n")
	}
	t.screen.print(b.String())
	return Summary(&t.out, res)
}

// columnNames are the headings of the two columns that depend on the mode.
func columnNames(udp bool) [2]string {
	if udp {
		return [2]string{"Lost", "Jitter"}
	}
	return [2]string{"Retransmits", "Window"}
}

func timeSpan(start, end time.Duration) string {
	return fmt.Sprintf("%.3f-%.3f", start.Seconds(), end.Seconds())
}

// intervalLoss is the share of an interval's packets that were found missing.
// Late packets can take back more loss than the interval had; that is no loss.
func intervalLoss(i stats.Interval) (share float64, known bool) {
	if i.Lost == nil {
		return 0, false
	}
	return stats.Received{Packets: i.Packets, Lost: max(*i.Lost, 0)}.Loss()
}

// formatBriefShare is formatShare, in five columns, for a share above zero.
func formatBriefShare(share float64) string {
	switch {
	case share < 0.001:
		return "<0.1%"
	case share > 0.99 && share < 1:
		return ">99%"
	case share < 0.1:
		return fmt.Sprintf("%.1f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
