package report

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

func TestFigureFormats(t *testing.T) {
	for _, c := range [][2]string{
		{formatBytes(1023), "1023 B"},
		{formatBytes(1 << 20), "1 MiB"},
		{formatBytes(1<<20 - 1), "1 MiB"},
		{formatBytes(math.MaxInt64), "8 EiB"},
		{formatCount(999), "999"},
		{formatCount(1234567), "1,234,567"},
		{formatCount(-123456), "-123,456"},
		{formatTime(999600 * time.Nanosecond), "1 ms"},
		{formatTime(-1500 * time.Microsecond), "-1.5 ms"},
		{formatTime(24 * time.Hour), "24h0m0s"},
		{formatShare(1e-9), "0.0000001%"},
		{formatShare(1 - 1e-9), "99.999%"},
		{formatShare(1), "100%"},
		{Printable("é\x1b[2J\n\u202e\u009b\xff\\"), `é\x1b[2J\n\u202e\u009b` + "\ufffd\\"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestSummaryLeadsWithTheAnswer(t *testing.T) {
	text := render(t, "summary", sample(2))
	if !strings.HasPrefix(text, "Upload    100 Mbit/s") {
		t.Errorf("the summary starts otherwise:\n%s", text)
	}
	wantLines(t, text,
		"Upload 100 Mbit/s 23.8 MiB received in 2 s, 1% lost",
		"Download 50 Mbit/s 11.9 MiB received in 2 s, 1% lost",
		"Latency +45 ms under load: median 65 ms, from 20 ms idle",
		"- A queue on the path fills under load.",
		"lost 20 (1%); 0 duplicated, 0 out of order",
		"streams 2, each from 40 Mbit/s to 60 Mbit/s",
		"loaded p50 65 ms, p99 130 ms, max 130 ms; 0 of 100 probes lost")
}

func TestIntervalRows(t *testing.T) {
	var b strings.Builder
	udp := NewText(&b, TextOptions{Plan: speedtest.Settings{Mode: speedtest.UDP}, PerStream: true})
	udp.Interval(speedtest.Download, stats.Interval{
		End: time.Second, Bytes: 3000, Packets: 3, Rate: 24e3, Lost: new(int64(1)), Jitter: new(ms), StreamBytes: []int64{1000, 2000},
	})
	udp.Interval(speedtest.Download, stats.Interval{Start: time.Second, End: 2 * time.Second})
	tcp := NewText(&b, TextOptions{})
	tcp.Interval(speedtest.Upload, stats.Interval{End: ms, Bytes: 1, Rate: 8e3, Retransmits: new(int64(7)), Window: 1 << 20, Offered: true})
	if err := tcp.Finish(sample(1)); err != nil {
		t.Fatal(err)
	}
	wantLines(t, b.String(),
		"Seconds Direction Received Rate Lost Jitter",
		"0.000-1.000 download 2.93 KiB 24 kbit/s 1 (25%) 1 ms",
		"stream 1 1.95 KiB 16 kbit/s",
		"1.000-2.000 download 0 B 0 bit/s - -",
		"Seconds Direction Received Rate Retransmits Window",
		"0.000-0.001 upload* 1 B 8 kbit/s 7 1 MiB",
		"* Sent, not received: this server reports what arrived only at the end.")
}

func TestTextKeepsWithin80Columns(t *testing.T) {
	res := sample(1)
	res.Success, res.Error = false, strings.Repeat("word ", 50)+strings.Repeat("x", 200)
	res.Settings.Duration = 24 * time.Hour
	res.Upload.Intervals[0] = stats.Interval{
		Start: 86399 * time.Second, End: 86400 * time.Second, Bytes: 999 << 30, Rate: 99.9e9, Packets: 1e9,
		Lost: new(int64(9_999_999)), Jitter: new(12345 * time.Microsecond), StreamBytes: make([]int64, 64),
	}
	few := strings.Count(render(t, "summary", res), "\n")
	for id := 2; id < 64; id++ {
		res.Streams = append(res.Streams, speedtest.Stream{ID: id, Upload: res.Upload, Error: "it broke"})
	}
	wantWithin(t, 80, render(t, "text", res)+render(t, "compare", res))
	if many := strings.Count(render(t, "summary", res), "\n"); many != few+1 {
		t.Errorf("%d lines for 64 streams, want those for 2 (%d) and one for the failures", many, few)
	}
}

func TestUnknownIsNotZero(t *testing.T) {
	res := &speedtest.Result{
		Schema: 1, Error: "cut", Settings: speedtest.Settings{Mode: speedtest.UDP, Streams: 1},
		Upload: new(speedtest.Flow), Latency: new(speedtest.Latency), Streams: []speedtest.Stream{{Upload: new(speedtest.Flow)}},
	}
	text := render(t, "text", res)
	wantLines(t, text, "0 upload - - - -", "FAILED cut", "Upload not measured", "Latency not measured")
	wantLines(t, render(t, "csv", res), "total,upload"+strings.Repeat(",", len(csvColumns)-2))
	wantLines(t, render(t, "compare", res), "Upload rate 100 Mbit/s - -", "Upload loss 1% - -")
	if all := text + render(t, "html", res); strings.Contains(all, "0 bit/s") || strings.Contains(all, "0% lost") {
		t.Errorf("a zero stands for an unknown:\n%s", all)
	}
}

func TestForeignTextStaysText(t *testing.T) {
	const foreign = "=1+1\x1b]0;title\a\r\nforged\u202e\u009b<script>alert(1)</script>\";=2"
	res := sample(1)
	res.Success, res.Error, res.Peer = false, foreign, foreign
	res.Settings.Mode, res.Settings.Congestion, res.Streams[0].Error = foreign, foreign, foreign
	res.Upload.Path = &stats.Path{Protocol: foreign, Congestion: foreign}
	res.Findings = []speedtest.Finding{{Code: foreign, Direction: foreign, Message: foreign}}
	for _, format := range []string{"text", "compare", "csv", "html"} {
		out := render(t, format, res) + Line(res)
		if strings.ContainsAny(out, "\x1b\a\r\u202e\u009b") || strings.Contains(out, "\nforged") || !strings.Contains(out, `\x1b]0`) {
			t.Errorf("%s:\n%s", format, out)
		}
	}
	if page := render(t, "html", res); strings.Contains(strings.ToLower(page), "<script") {
		t.Errorf("a script in the page:\n%s", page)
	}
	rows := csvRows(t, render(t, "csv", res))
	if cell := rows[len(rows)-1]["error"]; !strings.HasPrefix(cell, "'=1+1") || strings.Contains(cell, ";") {
		t.Errorf("a spreadsheet could run %q", cell)
	}
}

func TestCompare(t *testing.T) {
	after := sample(1)
	if same := render(t, "compare", after); strings.Contains(same, "differ") {
		t.Errorf("the same settings are said to differ:\n%s", same)
	}
	after.Upload.Rate, after.Download.Rate, after.Latency.Loaded.RTT.P50 = 75e6, 1e9, 130*ms
	after.Settings.Streams = 4
	wantLines(t, render(t, "compare", after),
		"Upload rate 100 Mbit/s 75 Mbit/s -25.0%",
		"Upload loss 1% 1% none",
		"Download rate 50 Mbit/s 1 Gbit/s 20x",
		"Loaded latency p50 65 ms 130 ms +100.0%",
		"The settings differ, which may account for the change.")
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestWriteErrorsAreReturned(t *testing.T) {
	for name, write := range formats {
		if err := write(brokenWriter{}, sample(1)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A screen is what a terminal shows, if a carriage return is all that it knows.
type screen struct {
	mu     sync.Mutex
	above  strings.Builder
	last   []byte
	column int
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range p {
		switch {
		case c == '\n':
			s.above.WriteString(strings.TrimRight(string(s.last), " ") + "\n")
			s.last, s.column = nil, 0
		case c == '\r':
			s.column = 0
		case s.column < len(s.last):
			s.last[s.column] = c
			s.column++
		default:
			s.last = append(s.last, c)
			s.column++
		}
	}
	return len(p), nil
}

func (s *screen) lastLine() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.last)
}

func TestProgressBarLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		res := sample(10)
		options := TextOptions{Plan: res.Settings}
		options.Plan.Warmup = time.Second
		var piped strings.Builder
		plain := NewText(&piped, options)
		options.TerminalWidth = 42
		terminal := new(screen)
		live := NewText(terminal, options)
		plain.Start()
		live.Start()
		for _, moment := range []struct {
			wait time.Duration
			bar  string
		}{
			{0, "[                    ]   0%  warming up"},
			{6 * time.Second, "[==========          ]  50%  5s        "},
			{6 * time.Second, "[====================] 100%  draining  "},
		} {
			time.Sleep(moment.wait)
			synctest.Wait()
			if got := terminal.lastLine(); got != moment.bar {
				t.Errorf("got %q, want %q", got, moment.bar)
			}
		}
		fmt.Fprint(terminal, "^C")
		wantWithin(t, 41, terminal.lastLine())
		if err := errors.Join(Replay(plain, res), Replay(live, res)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if got := terminal.above.String() + terminal.lastLine(); got != piped.String() {
			t.Errorf("the terminal shows\n%s\nand a pipe gets\n%s", got, &piped)
		}
	})
}

func TestProgressFollowsTheSlowerDirection(t *testing.T) {
	terminal := new(screen)
	p := NewText(terminal, TextOptions{Plan: speedtest.Settings{Direction: speedtest.Bidirectional, Bytes: 1000}, TerminalWidth: 80})
	p.Start()
	p.Interval(speedtest.Upload, stats.Interval{Bytes: 900})
	p.Interval(speedtest.Download, stats.Interval{Bytes: 250})
	if got := terminal.lastLine(); !strings.Contains(got, " 25%") {
		t.Errorf("got %q, want 25%%", got)
	}
	if err := p.Finish(sample(1)); err != nil {
		t.Fatal(err)
	}
}

func TestAStreamsSummaryGivesItsCausesOnce(t *testing.T) {
	res := sample(1)
	res.Settings.Mode, res.ClientCPU, res.ServerCPU, res.OneProcess = speedtest.TCP, new(1.25), new(1.26), true
	res.Upload.Path = &stats.Path{Protocol: "tcp", Congestion: "bbr", Retransmits: 11, Segments: 8800}
	res.Download.Path = &stats.Path{Protocol: "tcp", Congestion: "cubic"}
	var b strings.Builder
	if err := Summary(&b, res); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"idle, with BBR and\n          CUBIC on the first hop", "in 1,000 frames", "11 retransmits (0.125% of 8,800 segments)", "1.25 cores for both ends"} {
		if !strings.Contains(b.String(), want) || strings.Contains(b.String(), "1.26") {
			t.Errorf("want %q in:\n%s", want, &b)
		}
	}
}
