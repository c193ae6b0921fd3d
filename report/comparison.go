package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

// A metricStyle says how a figure of a comparison is worded.
type metricStyle struct {
	label  string
	format func(float64) string
}

var metricStyles = map[survey.Metric]metricStyle{
	survey.MetricUploadRate:           {"upload rate", formatBitRate},
	survey.MetricDownloadRate:         {"download rate", formatBitRate},
	survey.MetricExchangeRate:         {"exchange rate", formatPerSecond},
	survey.MetricUploadLoss:           {"upload loss", formatShare},
	survey.MetricDownloadLoss:         {"download loss", formatShare},
	survey.MetricFailedExchanges:      {"failed exchanges", formatShare},
	survey.MetricIdleRTT:              {"idle latency", formatMicroseconds},
	survey.MetricLoadedP50:            {"loaded p50", formatMicroseconds},
	survey.MetricLoadedP99:            {"loaded p99", formatMicroseconds},
	survey.MetricExchangeP50:          {"latency p50", formatMicroseconds},
	survey.MetricExchangeP99:          {"latency p99", formatMicroseconds},
	survey.MetricClientCPUPerByte:     {"client CPU", formatPerByte},
	survey.MetricServerCPUPerByte:     {"server CPU", formatPerByte},
	survey.MetricClientCPUPerExchange: {"client CPU", formatPerExchange},
	survey.MetricServerCPUPerExchange: {"server CPU", formatPerExchange},
}

func formatBitRate(n float64) string      { return stats.Rate(n).String() }
func formatMicroseconds(n float64) string { return formatNanoseconds(n * 1e3) }
func formatPerByte(n float64) string      { return significant(n) + " ns/B" }
func formatPerExchange(n float64) string  { return formatMicroseconds(n) + " each" }

// styleOf also serves a metric that a later version saved.
func styleOf(metric survey.Metric) metricStyle {
	if style, known := metricStyles[metric]; known {
		return style
	}
	return metricStyle{Printable(string(metric)), significant}
}

// ComparisonRound writes the rates of the latest round of a comparison that is under way.
// Call it from [survey.CompareConfig.OnRound].
func ComparisonRound(w io.Writer, c *survey.Comparison) error {
	if len(c.Rounds) == 0 {
		return nil
	}
	var b strings.Builder
	const row = "%-9s %-16s %13s %13s\n"
	if len(c.Rounds) == 1 {
		fmt.Fprintf(&b, row, "Round", "", "Baseline", "Candidate")
	}
	round, number := c.Rounds[len(c.Rounds)-1], fmt.Sprintf("%d of %d", len(c.Rounds), c.PlannedRounds)
	if round.Error != "" {
		hang(&b, fmt.Sprintf("%-10s", number), "FAILED on the "+round.Error)
	}
	for _, metric := range []survey.Metric{survey.MetricUploadRate, survey.MetricDownloadRate, survey.MetricExchangeRate} {
		style := styleOf(metric)
		before, after := nonZero(round.Baseline[metric]), nonZero(round.Candidate[metric])
		if before != nil || after != nil {
			fmt.Fprintf(&b, row, number, style.label, formatKnown(before, style.format), formatKnown(after, style.format))
			number = ""
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Comparison writes what [survey.Compare] found, for people: each change with its interval,
// then which of them tell the paths apart, then the paths.
func Comparison(w io.Writer, c *survey.Comparison) error {
	var b strings.Builder
	complete := 0
	for _, round := range c.Rounds {
		if round.Error == "" {
			complete++
		}
	}
	if !c.Success {
		hang(&b, "FAILED    ", strings.ReplaceAll(cmp.Or(c.Error, "no reason was recorded"), "\n", "; "))
		fmt.Fprintf(&b, "          It completed %d of %s.\n", complete, formatCountOf(int64(c.PlannedRounds), "round"))
	}
	if len(c.Changes) > 0 {
		if !c.Success {
			b.WriteString("\n")
		}
		writeChanges(&b, c)
		hang(&b, "", "CPU is that of client and server, and leaves out a proxy in another process.")
	}
	for i, path := range []survey.ComparedPath{c.Baseline, c.Candidate} {
		s := section{Title: []string{"Baseline", "Candidate"}[i]}
		if path.Peer != "" {
			s.addf("peer", "%s", path.Peer)
		}
		if path.Settings.Streams > 0 {
			s.addf("each run", "%s", describeSettings(path.Settings))
		}
		if path.OneProcess {
			s.addf("CPU", "the server is in the client's process, so client CPU covers both")
		}
		for _, sentence := range findings(&speedtest.Result{Findings: path.Findings}) {
			s.addf("finding", "%s", sentence)
		}
		if s.Facts != nil {
			writeSection(&b, s)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeChanges(b *strings.Builder, c *survey.Comparison) {
	const row = "%-16s %13s %13s %10s  %s\n"
	fmt.Fprintf(b, row, "", "Baseline", "Candidate", "Change", formatShare(c.Confidence)+" interval")
	var higher, lower, alike, untested []string
	for _, change := range c.Changes {
		style, interval := styleOf(change.Metric), unknown
		format := func(n float64) string {
			switch {
			case n == 0:
				return "0"
			case change.Relative:
				return formatFineRelative(n)
			}
			return signed(style.format(n))
		}
		if i := change.Interval; i != nil {
			interval = format(i.Low) + " to " + format(i.High)
		}
		fmt.Fprintf(b, row, upperFirst(style.label), style.format(change.Baseline), style.format(change.Candidate), format(change.Estimate), interval)
		switch {
		case change.Interval == nil:
			untested = append(untested, style.label)
		case !change.Differs:
			alike = append(alike, style.label)
		case change.Estimate > 0:
			higher = append(higher, style.label)
		default:
			lower = append(lower, style.label)
		}
	}
	b.WriteString("\n")
	say := func(format string, labels []string, conjunction string) {
		if labels != nil {
			hang(b, "", fmt.Sprintf(format, listOfLabels(labels, conjunction)))
		}
	}
	say("The candidate is lower in %s.", lower, "and")
	say("The candidate is higher in %s.", higher, "and")
	say("The paths cannot be told apart in %s: any real change is likely to lie within the interval.", alike, "or")
	say("There were too few rounds to judge %s.", untested, "or")
}

// formatFineRelative keeps a small change, which a steady link can resolve, from reading as zero.
func formatFineRelative(change float64) string {
	if math.Abs(change) < 0.001 {
		return fmt.Sprintf("%+.3f%%", 100*change)
	}
	return formatRelative(change)
}

// upperFirst is [capitalised] for a label that may have come from a file.
func upperFirst(label string) string {
	if label == "" || label[0] >= 0x80 {
		return label
	}
	return capitalised(label)
}

func listOfLabels(labels []string, conjunction string) string {
	last := len(labels) - 1
	if last == 0 {
		return labels[0]
	}
	return strings.Join(labels[:last], ", ") + " " + conjunction + " " + labels[last]
}
