package lab

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/unitjson"
)

// Disturbed is a speed test that met a fault, with the lab's own account of it.
type Disturbed struct {
	ExitCode int           `json:"exit_code"`
	Took     time.Duration `json:"took_s"`
	// Outage is how long the route was gone.
	Outage time.Duration `json:"outage_s,omitzero"`
	// NATDrops counts the datagrams that came to the client's old port.
	NATDrops int64            `json:"nat_drops,omitzero"`
	Test     speedtest.Result `json:"test"`
}

// MarshalJSON implements [json.Marshaler].
func (d Disturbed) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&d) }

func (d *Disturbed) findings() (codes []string) {
	for _, finding := range d.Test.Findings {
		codes = append(codes, finding.Code)
	}
	return codes
}

// cells returns a row of the summary's table of faults.
func (d *Disturbed) cells() []string {
	outcome, loss, stall := "failed", unknown, unknown
	if d.Test.Success {
		var sent, lost int64
		var longest time.Duration
		for _, flow := range d.Test.Flows {
			sent, lost, longest = sent+flow.Sender.Packets, lost+flow.Receiver.Lost, max(longest, longestStall(flow))
		}
		outcome, loss, stall = "succeeded", fmt.Sprintf("%d of %d", lost, sent), millis(longest)
	}
	return []string{outcome + " in " + seconds(d.Took), loss, stall, cmp.Or(strings.Join(d.findings(), ", "), unknown)}
}

func longestStall(flow *speedtest.Flow) time.Duration {
	if flow.LongestStall == nil {
		return 0
	}
	return flow.LongestStall.Length
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }
