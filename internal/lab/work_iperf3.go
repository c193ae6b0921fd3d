package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

// pairings is a transfer in iperf3's protocol, by each pairing of a client and a server
// in which either is ours.
type pairings struct{ transfer }

// A Pairing is what one client read against one server, or why it read nothing.
type Pairing struct {
	Client   string     `json:"client"`
	Server   string     `json:"server"`
	Expected stats.Rate `json:"expected_bits_per_second"`
	Rate     stats.Rate `json:"bits_per_second"`
	Error    string     `json:"error,omitempty"`
}

func (w pairings) String() string { return w.transfer.String() + ", in iperf3's protocol" }

func (w pairings) measure(ctx context.Context, t *trial) error {
	const ours, stock, ourPort = "ours", "iperf3", iperfPort + 1
	if err := t.serveOurs(ctx, ourPort, "--iperf3", serverAddress(ourPort)); err != nil {
		return err
	}
	all := []Pairing{{Client: ours, Server: ours}}
	if t.result.Checks.prefer(t.Iperf != "", "iperf3", "the other pairings need iperf3"); t.Iperf != "" {
		if err := t.serve(ctx, t.log("iperf3-server"), iperfPort, t.Iperf, "-s", "-B", testbed.ServerIP); err != nil {
			return err
		}
		all = append(all, Pairing{Client: ours, Server: stock}, Pairing{Client: stock, Server: ours})
	}
	for _, p := range all {
		name, port := p.Client+"-to-"+p.Server, strconv.Itoa(map[string]int{ours: ourPort, stock: iperfPort}[p.Server])
		args, parse := []string{t.Self, "run", "--iperf3"}, w.parseOurs
		if p.Client == stock {
			args, parse = []string{t.Iperf, "-c"}, parseIperf
		}
		stdout, _, err := program.Run(ctx, w.client(t, name, append(args, testbed.ServerIP, "-p", port)...))
		size, rate, err := parse(stdout, err)
		p.Expected, p.Rate, p.Error = w.expectedRate(t.Scenario, t.Backend, size, 0), rate, message(err)
		low, high := p.Expected*stats.Rate(1-t.Policy.UntunedRateShare), p.Expected*(1+rateExcess)
		t.result.Checks.require(err == nil && rate >= low && rate <= high, "rate", "%s: %s; the link gives %v to %v", name, cmp.Or(p.Error, rate.String()), low, high)
		t.result.Pairings = append(t.result.Pairings, p)
		if err := t.count(ctx); err != nil { // which lets the queue drain
			return err
		}
	}
	return nil
}

// parseOurs is [parseIperf] for our own client.
func (w pairings) parseOurs(stdout []byte, runErr error) (size int, rate stats.Rate, err error) {
	var result speedtest.Result
	err = cmp.Or(runErr, json.Unmarshal(stdout, &result))
	return result.Settings.PayloadSize, cmp.Or(along(w.transfer, result.Upload, result.Download), new(speedtest.Flow)).Rate, err
}

// pairingCells returns a row of the summary's table: each rate as a share of what the link gives.
func pairingCells(all []Pairing) []string {
	cells := []string{all[0].Expected.String(), unknown, unknown, unknown}
	for i, p := range all {
		if p.Error == "" {
			cells[1+i] = strconv.FormatFloat(float64(100*p.Rate/p.Expected), 'f', 1, 64) + "%"
		}
	}
	return cells
}
