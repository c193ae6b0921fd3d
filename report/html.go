package report

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

//go:embed page.html
var pageTemplate string

// HTML writes a result as one web page that loads nothing and runs no script.
// It charts throughput, latency and loss on one time axis, and the distribution
// of latency. A long test is drawn as means within a band of its extremes, so
// the page stays small and a short outage still shows.
func HTML(w io.Writer, res *speedtest.Result) error {
	return page{
		Title: "Speed test", Noun: "test", Hosts: describeHosts(res.Client, res.Peer), Failure: failure(res),
		Headlines: headlines(res), Gates: gates(res).Facts, Findings: findings(res),
		Charts: charts(res), Sections: sections(res),
	}.write(w)
}

// A page is what the template shows. Noun is what its sentences call the run.
type page struct {
	Title, Noun, Hosts, Failure string
	Headlines                   []headline
	Gates                       []fact
	Verdict, Findings           []string
	Charts                      []chart
	Sections                    []section
	// Omitted and Series are a trend's.
	Omitted []string
	Series  []seriesView
}

func (p page) write(w io.Writer) error {
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	p.Charts = slices.DeleteFunc(p.Charts, func(c chart) bool { return len(c.Lines) == 0 })
	return layout.Execute(w, p)
}

// describeHosts leaves out a host that was not recorded.
func describeHosts(client, peer string) string {
	var parts []string
	if client != "" {
		parts = append(parts, "from "+client)
	}
	if peer != "" {
		parts = append(parts, "to "+peer)
	}
	return Printable(strings.Join(parts, " "))
}

func charts(res *speedtest.Result) []chart {
	if res.Exchanges != nil {
		return exchangeCharts(res.Exchanges)
	}
	var rates, losses, retransmits []series
	var end time.Duration
	for direction, flow := range res.Flows {
		var rate, loss, resent []step
		name := string(direction)
		for _, i := range flow.Intervals {
			end = max(end, i.End)
			share, known := intervalLoss(i)
			rate = append(rate, rateStep(i))
			loss = append(loss, stepOf(i.Start, i.End, share, known && showsLoss(res.Settings, flow.Receiver.Lost)))
			resent = append(resent, stepOf(i.Start, i.End, float64(orZero(i.Retransmits)), i.Retransmits != nil))
			if i.Offered {
				name = string(direction) + " (sent, not received)"
			}
		}
		class := string(direction)
		rates = append(rates, series{name, class, condense(foldTail(rate))})
		losses = append(losses, series{class, class, condense(loss)})
		retransmits = append(retransmits, series{class, class, condense(resent)})
	}

	latency := orZero(res.Latency)
	var unanswered []step
	for _, i := range latency.Intervals {
		end = max(end, i.End)
		share, known := stats.Received{Packets: i.Received, Lost: i.Sent - i.Received}.Loss()
		unanswered = append(unanswered, stepOf(i.Start, i.End, share, known))
	}
	if end <= 0 {
		return distribution(latency)
	}
	if res.Settings.CountsLoss() || orZero(latency.Loaded).Lost > 0 {
		losses = append(losses, series{"probes", "latency", condense(unanswered)})
	}

	overTime := []chart{
		throughputChart(end, rates),
		roundTripChart(end, "median and range under load", latency.Intervals, roundTrips(latency.Idle)),
		timeChart("Loss", 110, end, 0.01, formatShare, losses),
		timeChart("Retransmits in each interval, first hop", 110, end, 2, significant, retransmits),
	}
	return append(overTime, distribution(latency)...)
}

func rateStep(i stats.Interval) step {
	return stepOf(i.Start, i.End, min(float64(i.Rate), maxCharted), true)
}

func throughputChart(end time.Duration, rates []series) chart {
	return timeChart("Throughput", 210, end, 4, formatBitRate, rates)
}

func roundTripChart(end time.Duration, name string, intervals []speedtest.LatencyInterval, idle *stats.Distribution) chart {
	var median []step
	for _, i := range intervals {
		rtt := orZero(i.RTT)
		median = append(median, step{i.Start, i.End, float64(rtt.P50), float64(rtt.Min), float64(rtt.Max), i.RTT == nil})
	}
	lines := []series{{name, "latency", condense(median)}}
	if idle != nil {
		lines = append(lines, series{"idle median", "idle", []step{stepOf(0, end, float64(idle.P50), true)}})
	}
	return timeChart("Round-trip time", 190, end, 4, formatNanoseconds, lines)
}

// maxCharted keeps an absurd rate in a file from overflowing an axis.
const maxCharted = 1e18

// distribution returns the chart of latency's distribution, if there is one.
func distribution(latency speedtest.Latency) []chart {
	idle, loaded := orZero(latency.Idle).RTTHistogram, orZero(latency.Loaded).RTTHistogram
	if len(idle)+len(loaded) == 0 {
		return nil
	}
	return []chart{distributionChart(idle, loaded)}
}
