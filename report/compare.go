package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/stats"
)

// A figure is a number that two results can be compared by.
type figure struct {
	label  string
	value  float64
	format func(float64) string
}

// Compare writes two results side by side, as A and B, with the change from A
// to B. It says so if either test failed, or if their settings differ.
//
// One run of each cannot show that two paths differ, so it gives no confidence interval.
// It only says whether a change in rate stands out from the variation within the runs.
// [survey.Compare] can show more.
func Compare(w io.Writer, a, b *speedtest.Result) error {
	var out strings.Builder
	const row = "%-24s %15s %15s %12s\n"
	fmt.Fprintf(&out, row, "", "A", "B", "Change")
	inA, inB := figures(a), figures(b)
	for i, before := range inA {
		after := inB[i]
		if before.format == nil && after.format == nil {
			continue
		}
		fmt.Fprintf(&out, row, before.label, before, after, change(before, after))
	}
	out.WriteString("\n")
	for _, sentence := range variationWithin(a, b) {
		hang(&out, "", sentence)
	}
	hang(&out, "", oneRunEach)
	for i, res := range []*speedtest.Result{a, b} {
		out.WriteString("\n" + "AB"[i:i+1] + "\n")
		if reason := failure(res); reason != "" {
			hang(&out, "  FAILED     ", reason+"; its figures are partial")
		}
		writeFacts(&out, testSection(res))
		writeFacts(&out, gates(res))
		for _, sentence := range findings(res) {
			hang(&out, "  finding    ", sentence)
		}
	}
	if differ(a.Settings, b.Settings) {
		out.WriteString("\nThe settings differ, which may account for the change.\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// differ ignores the interval, which changes only how a test is reported.
func differ(a, b speedtest.Settings) bool {
	a.Interval = b.Interval
	return a != b
}

func (f figure) String() string {
	if f.format == nil {
		return unknown
	}
	return f.format(f.value)
}

func change(before, after figure) string {
	switch {
	case before.format == nil || after.format == nil:
		return unknown
	case before.value == after.value:
		return "none"
	case before.value == 0:
		return "from zero"
	case after.value >= 10*before.value && before.value > 0:
		return significant(after.value/before.value) + "x"
	}
	return formatRelative(versus.Relative([]versus.Pair{{Before: before.value, After: after.value}}, 1).Estimate)
}

func formatRelative(change float64) string { return fmt.Sprintf("%+.1f%%", 100*change) }

// figures lists the same labels for every result. An unknown figure has no format.
func figures(res *speedtest.Result) []figure {
	var list []figure
	add := func(label string, known bool, value float64, format func(float64) string) {
		if !known {
			format = nil
		}
		list = append(list, figure{label, value, format})
	}
	udp := res.Settings.Mode == speedtest.UDP
	for i, flow := range []speedtest.Flow{orZero(res.Upload), orZero(res.Download)} {
		name := []string{"Upload", "Download"}[i]
		loss, known := flow.Receiver.Loss()
		add(name+" rate", flow.Timing != "", float64(flow.Rate), formatBitRate)
		add(name+" loss", known && showsLoss(res.Settings, flow.Receiver.Lost), loss, formatShare)
		add(name+" jitter", udp && flow.Receiver.Jitter != nil, float64(orZero(flow.Receiver.Jitter)), formatNanoseconds)
		add(name+" retransmits", flow.Path != nil, float64(orZero(flow.Path).Retransmits), func(n float64) string { return formatCount(int64(n)) })
	}
	for i, probes := range []stats.Latency{orZero(orZero(res.Latency).Idle), orZero(orZero(res.Latency).Loaded)} {
		name := []string{"Idle", "Loaded"}[i]
		loss, known := probes.Loss()
		add(name+" latency p50", probes.RTT != nil, float64(orZero(probes.RTT).P50), formatNanoseconds)
		add(name+" latency p99", probes.RTT != nil, float64(orZero(probes.RTT).P99), formatNanoseconds)
		add(name+" probe loss", known && showsLoss(res.Settings, probes.Lost), loss, formatShare)
	}
	e := orZero(res.Exchanges)
	failed, known := e.Loss()
	add("Exchanges", e.Elapsed > 0, e.PerSecond, formatPerSecond)
	add("Failed exchanges", known, failed, formatShare)
	add("Exchange latency p50", e.RTT != nil, float64(orZero(e.RTT).P50), formatNanoseconds)
	add("Exchange latency p99", e.RTT != nil, float64(orZero(e.RTT).P99), formatNanoseconds)
	return list
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
