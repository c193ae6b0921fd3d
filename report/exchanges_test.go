package report

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// sampleExchanges is an invented test whose second second was an outage.
func sampleExchanges() *speedtest.Result {
	rtt := &stats.Distribution{Min: ms, Mean: 2 * ms, P50: 2 * ms, P90: 3 * ms, P99: 40 * ms, Max: 50 * ms}
	return &speedtest.Result{
		Schema: speedtest.Schema, Protocol: "spt1", Success: true, Start: time.Date(2026, 5, 4, 3, 2, 1, 0, time.UTC),
		Settings: speedtest.Settings{
			Workload: speedtest.Connections, Mode: speedtest.UDP, Streams: 2, Duration: 2 * time.Second, Interval: time.Second, PayloadSize: 64, ReplySize: 1000, PerSecond: 2000,
		},
		Exchanges: &stats.Exchanges{
			Count: 3000, Failed: 1000, PerSecond: 1500, Elapsed: 2 * time.Second, RTT: rtt, LongestStall: &stats.Stall{Start: time.Second, Length: time.Second},
			Intervals: []stats.ExchangeInterval{{End: time.Second, Count: 3000, PerSecond: 3000, RTT: rtt}, {Start: time.Second, End: 2 * time.Second, Failed: 1000}},
		},
	}
}

func TestExchangesInEveryFormat(t *testing.T) {
	res := sampleExchanges()
	text := render(t, "text", res)
	wantWithin(t, 80, text)
	wantLines(t, text, "Seconds Answered Rate Failed p50 p99", "0.000-1.000 3,000 3,000/s 0 2 ms 40 ms", "1.000-2.000 0 0/s 1,000 - -",
		"Exchanges 1,500/s 3,000 answered in 2 s, 25% failed", "Latency 2 ms median; p99 40 ms", "timing from when each was due to the last byte of its reply")
	wantLines(t, render(t, "compare", res), "Exchanges - 1,500/s -", "Failed exchanges - 25% -", "Exchange latency p99 - 40 ms -")

	var rows []string
	for _, row := range csvRows(t, render(t, "csv", res)) {
		rows = append(rows, fmt.Sprint(row["record"], ",", row["exchanges"], ",", row["failed_exchanges"], ",", row["exchanges_per_second"], ",", row["rtt_p99_us"]))
	}
	if got := strings.Join(rows, " "); got != "interval,3000,0,3000,40000 interval,0,1000,0, total,3000,1000,1500,40000 result,,,," {
		t.Error(got)
	}
	if page := render(t, "html", res); strings.Count(page, "<figure>") != 3 || !strings.Contains(page, "<strong>1,500/s</strong>") || strings.Contains(page, "NaN") {
		t.Error(page)
	}
	lines := render(t, "lines", res)
	if want := `{"event":"exchanges","start_s":1,"end_s":2,"count":0,"failed":1000,"per_second":0}`; strings.Split(lines, "\n")[1] != want {
		t.Error(lines)
	}
	for _, saved := range []string{lines, render(t, "json", res)} {
		if got, err := Read(strings.NewReader(saved)); err != nil || !reflect.DeepEqual(got, res) {
			t.Errorf("%v, from %s", err, saved)
		}
	}
	var named struct {
		Exchanges struct {
			Count, Failed int64
			PerSecond     float64            `json:"per_second"`
			RTT           map[string]float64 `json:"rtt_us"`
		}
	}
	if err := json.Unmarshal([]byte(render(t, "json", res)), &named); err != nil || named.Exchanges.PerSecond != 1500 || named.Exchanges.Failed != 1000 || named.Exchanges.RTT["p50"] != 2000 {
		t.Errorf("%v, %+v", err, named)
	}
}
