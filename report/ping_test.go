package report_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
)

// printPing prints four probes, of which the third is lost on its way up, and
// then a second target that never answered.
func printPing(t *testing.T, newPrinter func(io.Writer) report.PingPrinter, label string) string {
	var out strings.Builder
	p, target := newPrinter(&out), report.PingTarget{Address: "192.0.2.1:2112", Label: label}
	var errs []error
	m := meter.LatencyMeter{OnProbe: func(probe stats.Probe) { errs = append(errs, p.Probe(target, probe)) }}
	start := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	for i, reply := range []struct{ count, millis int64 }{{1, 10}, {2, 12}, {}, {3, 14}} {
		sent := start.Add(time.Duration(i) * time.Second)
		if sequence := m.Send(sent, sent); reply.count > 0 {
			m.Receive(meter.ProbeReply{
				Sequence: sequence, Arrived: sent.Add(time.Duration(reply.millis) * time.Millisecond), Count: reply.count,
				ServerSend: meter.ProbeStamp{Wall: sent.Add(4 * time.Millisecond)},
			})
		}
	}
	m.Expire(start.Add(time.Minute))
	m.Miss(1)
	errs = append(errs,
		p.Finish(report.PingResult{PingTarget: target, Success: true, Latency: m.Summary()}),
		p.Finish(report.PingResult{PingTarget: report.PingTarget{Address: "192.0.2.2:2112"}, Error: "no reply"}))
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestPingText(t *testing.T) {
	const want = `home  seq 0     rtt 10 ms
home  seq 1     rtt 12 ms     ipdv +2 ms
home  seq 3     rtt 14 ms
home  seq 2     lost

home (192.0.2.1:2112)
  probes     4 sent, 3 received
  lost       1 (25%): 1 upstream
  stall      1 s at the longest, 2 s into the run
  missed     1 slot (20%), in which this host sent no probe

                     min     mean      p50      p90      p99      max   stddev
  RTT              10 ms    12 ms    12 ms    14 ms    14 ms    14 ms     2 ms
    upstream*       4 ms     4 ms     4 ms     4 ms     4 ms     4 ms     0 µs
    downstream*     6 ms     8 ms  8.01 ms    10 ms    10 ms    10 ms     2 ms
  IPDV              2 ms     2 ms     2 ms     2 ms     2 ms     2 ms     0 µs
    upstream        0 µs     0 µs     0 µs     0 µs     0 µs     0 µs     0 µs
    downstream      2 ms     2 ms     2 ms     2 ms     2 ms     2 ms     0 µs
  timer error       0 µs     0 µs     0 µs     0 µs     0 µs     0 µs     0 µs
  * Includes the offset between the two hosts' clocks.

192.0.2.2:2112
  FAILED     no reply
`
	if got := printPing(t, report.NewPingText, "home"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestPingJSONLines(t *testing.T) {
	lines := strings.Split(printPing(t, report.NewPingJSONLines, "home"), "\n")
	for i, want := range map[int]string{
		3: `{"event":"probe","target":"192.0.2.1:2112","label":"home","sequence":2,"status":"lost","sent_at":"2027-01-02T03:04:07Z"}`,
		4: `{"event":"result","target":"192.0.2.1:2112","label":"home","success":true,"sent":4,"received":3,"lost":1,"lost_upstream":1,`,
		5: `{"event":"result","target":"192.0.2.2:2112","success":false,"error":"no reply","sent":0,`,
	} {
		if !strings.HasPrefix(lines[i], want) {
			t.Errorf("line %d is %s, want %s", i, lines[i], want)
		}
	}
	var res report.PingResult
	if err := json.Unmarshal([]byte(lines[4]), &res); err != nil || res.Label != "home" || res.RTT.Mean != 12*time.Millisecond {
		t.Errorf("read back %+v, %v", res, err)
	}
}

func TestPingCSV(t *testing.T) {
	rows, err := csv.NewReader(strings.NewReader(printPing(t, report.NewPingCSV, "home"))).ReadAll()
	if err != nil || len(rows) != 7 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	for row, cells := range map[int]map[string]string{
		2: {"record": "probe", "label": "home", "sequence": "1", "rtt_us": "12000", "ipdv_us": "2000", "server_time_us": ""},
		4: {"status": "lost", "rtt_us": ""},
		5: {"record": "result", "sent": "4", "lost_upstream": "1", "lost_downstream": "0", "rtt_max_us": "14000", "success": "true"},
		6: {"target": "192.0.2.2:2112", "lost_upstream": "", "rtt_p50_us": "", "error": "no reply"},
	} {
		got := map[string]string{}
		for i, column := range rows[0] {
			got[column] = rows[row][i]
		}
		for column, want := range cells {
			if cell, ok := got[column]; !ok || cell != want {
				t.Errorf("row %d, %s: got %q, want %q", row, column, cell, want)
			}
		}
	}
}

func TestPingLabelsStayText(t *testing.T) {
	for _, newPrinter := range []func(io.Writer) report.PingPrinter{report.NewPingText, report.NewPingJSONLines, report.NewPingCSV} {
		plain, odd := printPing(t, newPrinter, "home"), printPing(t, newPrinter, "=1\x1b[2J\n\"")
		if strings.Contains(odd, "\x1b") || strings.Contains(odd, `,"=1`) || strings.Count(odd, "\n") != strings.Count(plain, "\n") {
			t.Errorf("got %q", odd)
		}
	}
}
