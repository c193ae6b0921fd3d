package report

import (
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// pingColumns may only grow, and at the end: scripts count them.
var pingColumns = strings.Fields(`record target label sequence status sent_at rtt_us ipdv_us server_time_us
	upstream_delay_with_clock_offset_us downstream_delay_with_clock_offset_us
	sent received lost lost_upstream lost_downstream lost_undetermined in_flight duplicates late stray missed_slots
	rtt_min_us rtt_mean_us rtt_stddev_us rtt_p50_us rtt_p90_us rtt_p99_us rtt_max_us ipdv_mean_us success error
	longest_stall_s longest_stall_start_s moves reconnects route gates_met`)

// NewPingCSV returns a [PingPrinter] that writes one table. The first column is
// "probe" or "result", and a cell is empty where a figure is unknown or does not
// apply.
func NewPingCSV(w io.Writer) PingPrinter { return &pingTable{newCSVWriter(w, pingColumns)} }

type pingTable struct{ out *csvWriter }

func (p *pingTable) Probe(target PingTarget, probe stats.Probe) error {
	row := csvRow{
		"record": probeEvent, "sequence": strconv.FormatUint(probe.Sequence, 10), "status": string(probe.Status),
		"sent_at": probe.Sent.Format(time.RFC3339Nano), "ipdv_us": microseconds(probe.IPDV),
		"server_time_us":                        microseconds(probe.ServerTime),
		"upstream_delay_with_clock_offset_us":   microseconds(probe.UpstreamDelay),
		"downstream_delay_with_clock_offset_us": microseconds(probe.DownstreamDelay),
	}
	if probe.Measured() {
		row["rtt_us"] = microseconds(&probe.RTT)
	}
	return p.write(target, row)
}

func (p *pingTable) Finish(res PingResult) error {
	row := csvRow{
		"record": resultEvent, "success": strconv.FormatBool(res.Success), "error": inertCell(res.Error),
		"sent": integer(&res.Sent), "received": integer(&res.Received), "in_flight": integer(&res.InFlight),
		"lost": integer(&res.Lost), "lost_undetermined": integer(&res.LostUndetermined),
		"lost_upstream": integer(res.LostUpstream), "lost_downstream": integer(res.LostDownstream),
		"duplicates": integer(&res.Duplicates), "late": integer(&res.Late),
		"moves": integer(&res.Moves), "reconnects": integer(&res.Reconnects),
		"stray": integer(&res.Stray), "missed_slots": integer(&res.MissedSlots),
	}
	if d := res.RTT; d != nil {
		for name, value := range map[string]time.Duration{
			"min": d.Min, "mean": d.Mean, "stddev": d.Deviation, "p50": d.P50, "p90": d.P90, "p99": d.P99, "max": d.Max,
		} {
			row["rtt_"+name+"_us"] = microseconds(&value)
		}
	}
	if len(res.Gates) > 0 {
		row["gates_met"] = strconv.FormatBool(!res.missedAGate())
	}
	row.setStall(res.LongestStall)
	if res.IPDV != nil {
		row["ipdv_mean_us"] = microseconds(&res.IPDV.Mean)
	}
	return p.write(res.PingTarget, row)
}

func (p *pingTable) write(target PingTarget, row csvRow) error {
	row["target"], row["label"], row["route"] = inertCell(target.Address), inertCell(target.Label), inertCell(target.Route)
	p.out.write(row)
	return p.out.err()
}
