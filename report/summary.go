package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/speedtest/speedtest"
)

// Summary writes a result for people, within 80 columns: first the answer and the
// gates, then the findings in words, then the figures behind them. Its length does not
// depend on the number of streams or intervals.
func Summary(w io.Writer, res *speedtest.Result) error {
	var b strings.Builder
	if reason := failure(res); reason != "" {
		hang(&b, "FAILED    ", reason)
		b.WriteString("          The figures cover the test as far as it got.\n")
	}
	for _, h := range headlines(res) {
		writeHeadline(&b, h)
	}
	if len(res.Gates) > 0 {
		writeSection(&b, gates(res))
	}
	writeSentences(&b, "Findings", findings(res))
	for _, s := range sections(res) {
		writeSection(&b, s)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeHeadline(b *strings.Builder, h headline) {
	hang(b, fmt.Sprintf("%-10s", h.Label), strings.TrimSpace(fmt.Sprintf("%-13s %s", h.Figure, h.Note)))
}

func writeSentences(b *strings.Builder, title string, sentences []string) {
	if len(sentences) > 0 {
		b.WriteString("\n" + title + "\n")
	}
	for _, sentence := range sentences {
		hang(b, "  - ", sentence)
	}
}

func writeSection(b *strings.Builder, s section) {
	b.WriteString("\n" + s.Title + "\n")
	writeFacts(b, s)
}

func writeFacts(b *strings.Builder, s section) {
	for _, f := range s.Facts {
		hang(b, fmt.Sprintf("  %-11s", f.Label), f.Text)
	}
}

// Line returns a result's answer on one line, for a log.
func Line(res *speedtest.Result) string {
	var parts []string
	for _, h := range headlines(res) {
		if h.Note != "" {
			h.Figure += " (" + h.Note + ")"
		}
		parts = append(parts, strings.ToLower(h.Label)+" "+h.Figure)
	}
	if reason := failure(res); reason != "" {
		parts = append(parts, "failed: "+reason)
	}
	return strings.Join(parts, "; ")
}

// streamTable has one row for each stream and direction.
func streamTable(b *strings.Builder, res *speedtest.Result) {
	const row = "%6v  %-9s %10s %13s %12s %12s\n"
	udp := res.Settings.Mode == speedtest.UDP
	names := columnNames(udp)
	if !udp {
		names[1] = "RTT"
	}
	fmt.Fprintf(b, row, "Stream", "Direction", "Received", "Rate", names[0], names[1])
	for direction := range res.Flows {
		for _, stream := range res.Streams {
			received, rate, extra := unknown, unknown, [2]string{unknown, unknown}
			if flow := streamFlow(stream, direction); flow != nil {
				if flow.Receiver.Source != "" {
					received = formatBytes(flow.Receiver.Bytes)
				}
				if flow.Timing != "" {
					rate = flow.Rate.String()
				}
				if loss, known := flow.Receiver.Loss(); udp && known {
					if extra[1] = formatKnown(flow.Receiver.Jitter, formatTime); showsLoss(res.Settings, flow.Receiver.Lost) {
						extra[0] = formatShare(loss)
					}
				} else if !udp && flow.Path != nil {
					extra = [2]string{formatCount(flow.Path.Retransmits), formatKnown(nonZero(flow.Path.RTT), formatTime)}
				}
			}
			fmt.Fprintf(b, row, stream.ID, direction, received, rate, extra[0], extra[1])
		}
	}
}

// nonZero is for the figures whose zero means unknown.
func nonZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
