package report

import (
	"io"
	"strconv"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// csvColumns may only grow, and at the end: scripts count them.
var csvColumns = strings.Fields(`record direction start_s end_s bytes packets bits_per_second
	lost_packets jitter_us retransmits window_bytes offered
	sent_bytes sent_packets duplicate_packets out_of_order_packets validation_errors
	rtt_p50_us rtt_p99_us success error gate bound measured
	longest_stall_s longest_stall_start_s exchanges failed_exchanges exchanges_per_second`)

// NewCSV returns a [Printer] that writes one table: a row for each interval as
// it ends, then the totals. The first column says which a row is, and a cell
// is empty where a figure is unknown or does not apply.
func NewCSV(w io.Writer) Printer { return &csvTable{newCSVWriter(w, csvColumns)} }

type csvTable struct{ *csvWriter }

func (*csvTable) Start() {}

func (c *csvTable) Interval(direction speedtest.Direction, i stats.Interval) {
	c.write(csvRow{
		"record": "interval", "direction": string(direction),
		"start_s": decimal(i.Start.Seconds()), "end_s": decimal(i.End.Seconds()),
		"bytes": integer(&i.Bytes), "packets": integer(&i.Packets), "bits_per_second": decimal(float64(i.Rate)),
		"lost_packets": integer(i.Lost), "jitter_us": microseconds(i.Jitter),
		"retransmits": integer(i.Retransmits), "window_bytes": integer(nonZero(i.Window)),
		"offered": strconv.FormatBool(i.Offered),
	})
}

func (c *csvTable) Finish(res *speedtest.Result) error {
	for direction, flow := range res.Flows {
		c.write(totalRow(res.Settings, direction, flow))
	}
	if c.writeExchanges(res.Exchanges); res.Latency != nil {
		c.writeProbes("latency_idle", res.Latency.Idle)
		c.writeProbes("latency_loaded", res.Latency.Loaded)
	}
	for _, gate := range res.Gates {
		row := csvRow{
			"record": "gate", "gate": inertCell(gate.Name), "direction": inertCell(string(gate.Direction)),
			"bound": decimal(gate.Bound), "success": strconv.FormatBool(gate.Met),
		}
		if gate.Measured != nil {
			row["measured"] = decimal(*gate.Measured)
		}
		if !gate.Met {
			row["error"] = inertCell(gate.Message)
		}
		c.write(row)
	}
	c.write(csvRow{"record": "result", "success": strconv.FormatBool(res.Success), "error": inertCell(res.Error)})
	return c.err()
}

func totalRow(settings speedtest.Settings, direction speedtest.Direction, flow *speedtest.Flow) csvRow {
	row := csvRow{"record": "total", "direction": string(direction)}
	if flow.Timing != "" {
		row["start_s"], row["end_s"] = "0", decimal(flow.Elapsed.Seconds())
		row["bits_per_second"] = decimal(float64(flow.Rate))
	}
	if sent := flow.Sender; sent.Source != "" {
		row["sent_bytes"], row["sent_packets"] = integer(&sent.Bytes), integer(&sent.Packets)
	}
	if got := flow.Receiver; got.Source != "" {
		row["bytes"], row["packets"] = integer(&got.Bytes), integer(&got.Packets)
		if got.CountsRepeats() {
			row["duplicate_packets"], row["out_of_order_packets"] = integer(&got.Duplicates), integer(&got.OutOfOrder)
		}
		row["validation_errors"], row["jitter_us"] = integer(&got.ValidationErrors), microseconds(got.Jitter)
	}
	if _, known := flow.Receiver.Loss(); known && (!settings.OverStream || flow.Receiver.Lost > 0) {
		row["lost_packets"] = integer(&flow.Receiver.Lost)
	}
	row.setStall(flow.LongestStall)
	if path := flow.Path; path != nil {
		row["retransmits"], row["window_bytes"] = integer(&path.Retransmits), integer(nonZero(path.Window))
	}
	return row
}

func (c *csvTable) writeProbes(record string, l *stats.Latency) {
	if l == nil {
		return
	}
	row := csvRow{"record": record, "sent_packets": integer(&l.Sent), "packets": integer(&l.Received), "lost_packets": integer(&l.Lost)}
	if l.RTT != nil {
		row["rtt_p50_us"], row["rtt_p99_us"] = microseconds(&l.RTT.P50), microseconds(&l.RTT.P99)
	}
	c.write(row)
}
