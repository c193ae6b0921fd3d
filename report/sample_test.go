package report

import (
	"io"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

// sample is an invented UDP test in both directions with latency: 100 Mbit/s
// up and 50 down, on two streams, each direction losing one packet in a hundred.
func sample(seconds int) *speedtest.Result {
	length := time.Duration(seconds) * time.Second
	flow := func(rate stats.Rate) *speedtest.Flow {
		bytes := int64(rate / 8)
		f := &speedtest.Flow{
			Rate: rate, Elapsed: length, Timing: speedtest.TimedByArrivals,
			Sender:   stats.Sent{Bytes: bytes * int64(seconds) * 100 / 99, Packets: 1000 * int64(seconds), Source: stats.Local},
			Receiver: stats.Received{Bytes: bytes * int64(seconds), Packets: 990 * int64(seconds), Lost: 10 * int64(seconds), Jitter: new(250 * time.Microsecond), Source: stats.Peer},
		}
		for start := time.Duration(0); start < length; start += time.Second {
			f.Intervals = append(f.Intervals, stats.Interval{
				Start: start, End: start + time.Second, Bytes: bytes, Packets: 990, Rate: rate, Lost: new(int64(10)), Jitter: f.Receiver.Jitter,
			})
		}
		return f
	}
	probes := func(median time.Duration) *stats.Latency {
		return &stats.Latency{
			Sent: 100, Received: 100,
			RTT:          &stats.Distribution{Min: median / 2, Mean: median, P50: median, P90: median, P99: 2 * median, Max: 2 * median},
			RTTHistogram: []stats.LatencyBin{{From: median / 2, To: median, Count: 50}, {From: median, To: 2 * median, Count: 50}},
		}
	}
	res := &speedtest.Result{
		Schema: speedtest.Schema, Protocol: "spt1", Success: true, Start: time.Date(2026, 5, 4, 3, 2, 1, 0, time.UTC), Peer: "udp 192.0.2.1:9000",
		Settings: speedtest.Settings{Mode: speedtest.UDP, Direction: speedtest.Bidirectional, Streams: 2, Duration: length, Interval: time.Second},
		Upload:   flow(100e6), Download: flow(50e6),
		Latency:  &speedtest.Latency{Idle: probes(20 * ms), Loaded: probes(65 * ms), Added: new(45 * ms)},
		Findings: []speedtest.Finding{{Code: "bufferbloat", Message: "A queue on the path fills under load."}},
	}
	for _, i := range res.Upload.Intervals {
		res.Latency.Intervals = append(res.Latency.Intervals, speedtest.LatencyInterval{Start: i.Start, End: i.End, Sent: 10, Received: 10, RTT: res.Latency.Loaded.RTT})
	}
	for id := range 2 {
		res.Streams = append(res.Streams, speedtest.Stream{ID: id, Upload: &speedtest.Flow{Rate: stats.Rate(40e6 + 20e6*id), Timing: speedtest.TimedByArrivals}})
	}
	return res
}

// formats are all the ways to write one result.
var formats = map[string]func(io.Writer, *speedtest.Result) error{
	"text": func(w io.Writer, res *speedtest.Result) error {
		return Replay(NewText(w, TextOptions{Plan: res.Settings, PerStream: true}), res)
	},
	"summary": Summary,
	"compare": func(w io.Writer, res *speedtest.Result) error { return Compare(w, sample(1), res) },
	"json":    func(w io.Writer, res *speedtest.Result) error { return Replay(NewJSON(w), res) },
	"lines":   func(w io.Writer, res *speedtest.Result) error { return Replay(NewJSONLines(w), res) },
	"csv":     func(w io.Writer, res *speedtest.Result) error { return Replay(NewCSV(w), res) },
	"html":    HTML,
}

func render(t testing.TB, format string, res *speedtest.Result) string {
	t.Helper()
	var b strings.Builder
	if err := formats[format](&b, res); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// wantLines checks for whole lines, in order, whatever their spacing.
func wantLines(t *testing.T, text string, want ...string) {
	t.Helper()
	for line := range strings.Lines(text) {
		if len(want) > 0 && strings.Join(strings.Fields(line), " ") == want[0] {
			want = want[1:]
		}
	}
	if len(want) > 0 {
		t.Errorf("no line %q in its place in:\n%s", want[0], text)
	}
}

func wantWithin(t *testing.T, columns int, text string) {
	t.Helper()
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if utf8.RuneCountInString(line) > columns {
			t.Errorf("over %d columns: %q", columns, line)
		}
	}
}
