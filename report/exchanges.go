package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// This file has what each format says of exchanges.

// OnExchanges returns the callback of that name for a [speedtest.Config], which gives each
// interval to p. A Printer from another package takes them with a method
// Exchanges(stats.ExchangeInterval), and otherwise the result does nothing.
func OnExchanges(p Printer) func(stats.ExchangeInterval) {
	if p, ok := p.(interface{ Exchanges(stats.ExchangeInterval) }); ok {
		return p.Exchanges
	}
	return func(stats.ExchangeInterval) {}
}

// formatPerSecond keeps three significant digits or more.
func formatPerSecond(n float64) string {
	if n < 100 {
		return significant(n) + "/s"
	}
	return formatCount(int64(min(math.Round(n), maxCharted))) + "/s"
}

func exchangeHeadlines(res *speedtest.Result) []headline {
	e := res.Exchanges
	if e == nil {
		return nil
	}
	rate := headline{Label: "Exchanges", Figure: notMeasured}
	if e.Elapsed > 0 {
		rate.Figure, rate.Note = formatPerSecond(e.PerSecond), formatCount(e.Count)+" answered in "+formatTime(e.Elapsed)
	}
	if share, _ := e.Loss(); share > 0 {
		rate.Note = strings.TrimPrefix(rate.Note+", "+formatShare(share)+" failed", ", ")
	}
	if e.RTT == nil {
		return []headline{rate}
	}
	return []headline{rate, {"Latency", formatTime(e.RTT.P50), "median; p99 " + formatTime(e.RTT.P99)}}
}

func exchangeSection(res *speedtest.Result) section {
	s, e := section{Title: "Exchanges"}, orZero(res.Exchanges)
	if share, known := e.Loss(); known {
		s.addf("answered", "%s", formatCount(e.Count))
		s.addf("failed", "%s (%s)", formatCount(e.Failed), formatShare(share))
	}
	if d := e.RTT; d != nil {
		s.addf("latency", "min %s, p50 %s, p90 %s, p99 %s, max %s", formatTime(d.Min), formatTime(d.P50), formatTime(d.P90), formatTime(d.P99), formatTime(d.Max))
		from := "each request"
		if res.Settings.PerSecond > 0 {
			from = "when each was due"
		} else if res.Settings.Workload == speedtest.Connections {
			from = "the start of each dial"
		}
		s.addf("timing", "from %s to the last byte of its reply", from)
	}
	s.addStall(e.LongestStall)
	return s
}

func (t *text) Exchanges(i stats.ExchangeInterval) {
	const row = "%*s %11s %12s %9s %9s %9s\n"
	var b strings.Builder
	if !t.headed {
		t.headed = true
		fmt.Fprintf(&b, row, t.timeWidth, "Seconds", "Answered", "Rate", "Failed", "p50", "p99")
	}
	p50, p99 := unknown, unknown
	if i.RTT != nil {
		p50, p99 = formatTime(i.RTT.P50), formatTime(i.RTT.P99)
	}
	fmt.Fprintf(&b, row, t.timeWidth, timeSpan(i.Start, i.End), formatCount(i.Count), formatPerSecond(i.PerSecond), formatCount(i.Failed), p50, p99)
	t.screen.count(speedtest.Upload, (i.Count+i.Failed)*int64(t.Plan.PayloadSize))
	t.screen.print(b.String())
}

func (j *jsonLines) Exchanges(i stats.ExchangeInterval) {
	j.write(fmt.Sprintf(`"event":%q`, exchangesEvent), i)
}

func (c *csvTable) Exchanges(i stats.ExchangeInterval) { c.write(exchangeRow("interval", i)) }

func (c *csvTable) writeExchanges(e *stats.Exchanges) {
	if e == nil {
		return
	}
	row := exchangeRow("total", stats.ExchangeInterval{End: e.Elapsed, Count: e.Count, Failed: e.Failed, PerSecond: e.PerSecond, RTT: e.RTT})
	row.setStall(e.LongestStall)
	c.write(row)
}

func exchangeRow(record string, i stats.ExchangeInterval) csvRow {
	row := csvRow{"record": record, "exchanges": integer(&i.Count), "failed_exchanges": integer(&i.Failed)}
	if i.End > i.Start {
		row["start_s"], row["end_s"], row["exchanges_per_second"] = decimal(i.Start.Seconds()), decimal(i.End.Seconds()), decimal(i.PerSecond)
	}
	if i.RTT != nil {
		row["rtt_p50_us"], row["rtt_p99_us"] = microseconds(&i.RTT.P50), microseconds(&i.RTT.P99)
	}
	return row
}

func exchangeCharts(e *stats.Exchanges) []chart {
	var rate, median, p99, failed []step
	var end time.Duration
	for _, i := range e.Intervals {
		end = max(end, i.End)
		rtt := orZero(i.RTT)
		share, known := (&stats.Exchanges{Count: i.Count, Failed: i.Failed}).Loss()
		rate = append(rate, stepOf(i.Start, i.End, min(i.PerSecond, maxCharted), true))
		median = append(median, stepOf(i.Start, i.End, float64(rtt.P50), i.RTT != nil))
		p99 = append(p99, stepOf(i.Start, i.End, float64(rtt.P99), i.RTT != nil))
		failed = append(failed, stepOf(i.Start, i.End, share, known && e.Failed > 0))
	}
	if end <= 0 {
		return nil
	}
	return []chart{
		timeChart("Exchanges", 210, end, 4, formatPerSecond, []series{{"answered", "upload", condense(foldTail(rate))}}),
		timeChart("Round-trip time", 190, end, 4, formatNanoseconds, []series{{"median", "latency", condense(median)}, {"p99", "idle", condense(p99)}}),
		timeChart("Failed", 110, end, 0.01, formatShare, []series{{"failed", "upload", condense(failed)}}),
	}
}
