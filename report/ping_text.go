package report

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// NewPingText returns a [PingPrinter] for people: a line for each probe, and a
// table for each target.
func NewPingText(w io.Writer) PingPrinter { return &pingText{w: w} }

type pingText struct {
	w       io.Writer
	written bool
}

func (p *pingText) Probe(target PingTarget, probe stats.Probe) error {
	line := fmt.Sprintf("%s  seq %-4d", target.name(), probe.Sequence)
	if probe.Measured() {
		line += fmt.Sprintf("  rtt %-8s", formatTime(probe.RTT))
	}
	if probe.IPDV != nil {
		line += "  ipdv " + signed(formatTime(*probe.IPDV))
	}
	if probe.Status != stats.ProbeAnswered {
		line += "  " + Printable(string(probe.Status))
	}
	return p.write(strings.TrimRight(line, " ") + "\n")
}

func (p *pingText) Finish(res PingResult) error {
	var b strings.Builder
	if p.written {
		b.WriteString("\n")
	}
	b.WriteString(res.String() + "\n")
	var origin section
	origin.addOrigin("", "", res.Start)
	writeFacts(&b, origin)
	writeFacts(&b, pingFacts(res))
	writeFacts(&b, gateSection(res.Gates))
	writeDelays(&b, res.Latency)
	return p.write(b.String())
}

func (p *pingText) write(text string) error {
	p.written = true
	_, err := io.WriteString(p.w, text)
	return err
}

// nonZeroCounts lists the counts that are above zero, each before its words.
type nonZeroCounts []string

func (c *nonZeroCounts) add(n int64, words string) {
	if n > 0 {
		*c = append(*c, formatCount(n)+" "+words)
	}
}

func (c nonZeroCounts) String() string { return strings.Join(c, ", ") }

func pingFacts(res PingResult) section {
	var s section
	if !res.Success {
		s.addf("FAILED", "%s", res.reason())
	}
	if res.Sent == 0 {
		return s
	}
	probes := nonZeroCounts{formatCount(res.Sent) + " sent", formatCount(res.Received) + " received"}
	probes.add(res.InFlight, "still in flight")
	probes.add(res.Late, "late")
	probes.add(res.Duplicates, "duplicated")
	s.addf("probes", "%v", probes)
	if loss, known := res.Loss(); res.overStream() && res.Lost == 0 {
		s.addf("lost", "%s %s", notMeasured, onAStream)
	} else if res.lineUnknown && res.Lost == 0 {
		s.addf("lost", "unknown: %s", unknownLine)
	} else if known {
		var where nonZeroCounts
		if res.LostUpstream != nil && res.LostDownstream != nil {
			where.add(*res.LostUpstream, "upstream")
			where.add(*res.LostDownstream, "downstream")
		}
		where.add(res.LostUndetermined, "in an unknown direction")
		s.addf("lost", "%s", strings.TrimSuffix(fmt.Sprintf("%s (%s): %v", formatCount(res.Lost), formatShare(loss), where), ": "))
	}
	if res.LocalDrops != nil && *res.LocalDrops > 0 {
		s.addf("local", "%s dropped by this host's own socket, not by the path", formatCountOf(*res.LocalDrops, "datagram"))
	}
	if res.ServerDrops > 0 && res.Lost > 0 {
		s.addf("server", "%s dropped by the server's own host, not by the path", formatCountOf(res.ServerDrops, "datagram"))
	}
	s.addStall(res.LongestStall)
	if res.Moves > 0 {
		s.addf("moved", "%s to a new port or address, as behind a NAT", formatCountOf(res.Moves, "time"))
	}
	if res.Reconnects > 0 {
		s.addf("redialled", "%s", strings.TrimSuffix(formatCountOf(res.Reconnects, "time")+"; the last failure: "+res.LastFailure, "; the last failure: "))
	}
	if res.Stray > 0 {
		s.addf("stray", "%s that did not belong to the run", formatCountOf(res.Stray, "datagram"))
	}
	if missed := res.MissedSlots; missed > 0 {
		s.addf("missed", "%s (%s), in which this host sent no probe",
			formatCountOf(missed, "slot"), formatShare(float64(missed)/float64(missed+res.Sent)))
	}
	return s
}

// writeDelays writes a row for each distribution that was measured.
func writeDelays(b *strings.Builder, l stats.Latency) {
	if l.RTT == nil {
		return
	}
	fmt.Fprintf(b, "\n%15s%9s%9s%9s%9s%9s%9s%9s\n", "", "min", "mean", "p50", "p90", "p99", "max", "stddev")
	for _, row := range []struct {
		label string
		*stats.Distribution
	}{
		{"RTT", l.RTT}, {"  upstream*", l.UpstreamDelay}, {"  downstream*", l.DownstreamDelay},
		{"IPDV", l.IPDV}, {"  upstream", l.UpstreamIPDV}, {"  downstream", l.DownstreamIPDV},
		{"server time", l.ServerTime}, {"timer error", l.TimerError},
	} {
		if row.Distribution == nil {
			continue
		}
		fmt.Fprintf(b, "  %-13s", row.label)
		for _, d := range []time.Duration{row.Min, row.Mean, row.P50, row.P90, row.P99, row.Max, row.Deviation} {
			fmt.Fprintf(b, " %8s", formatTime(d))
		}
		b.WriteString("\n")
	}
	if l.UpstreamDelay != nil || l.DownstreamDelay != nil {
		b.WriteString("  * Includes the offset between the two hosts' clocks.\n")
	}
}
