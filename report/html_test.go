package report

import (
	"io"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

const day = 86400

func TestPageIsSelfContained(t *testing.T) {
	page := render(t, "html", sample(10))
	if found := regexp.MustCompile(`(?i)<script|<link|<img|src=|href=|url\(|@import|https?:`).FindString(page); found != "" {
		t.Errorf("the page has %q", found)
	}
	for _, want := range []string{"<h2>Throughput", "<h2>Round-trip time", "<h2>Loss", "<h2>Latency distribution", "A queue on the path"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestPageNamesBothHosts(t *testing.T) {
	res := sample(2)
	res.Client, res.Peer = "<laptop>", "tcp example.net:9000"
	if want := "<h1>Speed test <span>from &lt;laptop&gt; to tcp example.net:9000</span>"; !strings.Contains(render(t, "html", res), want) {
		t.Errorf("the page lacks %q", want)
	}
}

func TestFewLabelsAreLeftOnANarrowScreen(t *testing.T) {
	for seconds := 1; seconds < 40; seconds++ {
		c, shown := charts(sample(seconds))[0], 0
		for i := range c.XTicks {
			if !c.Crowded(i) {
				shown++
			}
		}
		if shown < 3 || shown > narrowLabels {
			t.Errorf("%d s: %d labels of %v", seconds, shown, c.XTicks)
		}
	}
}

func TestStreamTestClaimsNothingAboutLoss(t *testing.T) {
	res := sample(2)
	res.Settings.Mode = speedtest.TCP
	if all := render(t, "html", res) + render(t, "text", res); strings.Contains(all, "<h2>Loss") || strings.Contains(all, " lost") {
		t.Error(all)
	}
}

func TestChartsShareATimeAxis(t *testing.T) {
	res := sample(10)
	res.Latency.Intervals = res.Latency.Intervals[:5]
	all := charts(res)
	// 100 Mbit/s is the top of its axis for all ten seconds; the probes end half-way.
	if path := all[0].Lines[0].Path; !strings.HasPrefix(path, "M0.0 10.0H") || !strings.HasSuffix(path, "V10.0H1000.0") {
		t.Errorf("throughput: %s", path)
	}
	if path := all[1].Lines[0].Path; !strings.HasPrefix(path, "M0.0 ") || !strings.HasSuffix(path, "H500.0") {
		t.Errorf("latency: %s", path)
	}
}

func TestSilenceIsAGapInTheLossChart(t *testing.T) {
	res := sample(3)
	res.Upload.Intervals[1] = stats.Interval{Start: time.Second, End: 2 * time.Second}
	if path := charts(res)[2].Lines[0].Path; strings.Count(path, "M") != 2 {
		t.Errorf("want two strokes: %s", path)
	}
}

func TestShortLastIntervalDoesNotSetTheScale(t *testing.T) {
	res := sample(3)
	res.Download.Intervals = append(res.Download.Intervals, stats.Interval{Start: 3 * time.Second, End: 3*time.Second + time.Microsecond, Rate: 1e10})
	if ticks := charts(res)[0].YTicks; ticks[len(ticks)-1].Label != "100 Mbit/s" {
		t.Errorf("the axis is %v", ticks)
	}
}

func TestDayLongPageIsSmallAndShowsOneBadSecond(t *testing.T) {
	res := sample(day)
	for i := range day { // noise, so that every step needs a band
		res.Upload.Intervals[i].Rate -= stats.Rate(i % 7 * 1e6)
		res.Download.Intervals[i].Rate -= stats.Rate(i % 7 * 1e6)
	}
	res.Upload.Intervals[day/2].Rate = 0
	res.Latency.Intervals[day/4].RTT = &stats.Distribution{Min: ms, P50: ms, Max: 4 * time.Second}
	if size := len(render(t, "html", res)); size > 128<<10 {
		t.Errorf("the page takes %d bytes", size)
	}
	all := charts(res)
	if dip := "M500.0 " + all[0].YTicks[0].At + "H"; strings.Count(all[0].Lines[0].Band, " "+all[0].YTicks[0].At+"H") != 1 || !strings.Contains(all[0].Lines[0].Band, dip) {
		t.Errorf("the band should reach zero once, at noon: %s", all[0].Lines[0].Band)
	}
	if top := all[1].YTicks[len(all[1].YTicks)-1]; top.Label != "4 s" || !strings.Contains(all[1].Lines[0].Band, "V"+top.At+"H250.0") {
		t.Errorf("the band should reach 4 s at six o'clock: %v %s", top, all[1].Lines[0].Band)
	}
}

func TestCondenseKeepsTheMean(t *testing.T) {
	var steps []step
	var start time.Duration
	var want, got float64
	for i := range 12345 {
		length, value := time.Duration(1+i%3)*time.Second, float64(i*i%101)
		steps = append(steps, stepOf(start, start+length, value, true))
		start, want = start+length, want+value*length.Seconds()
	}
	condensed := condense(steps)
	for _, s := range condensed {
		got += s.value * (s.end - s.start).Seconds()
	}
	if len(condensed) > maxSteps || math.Abs(got/want-1) > 1e-9 {
		t.Errorf("%d steps with an area of %v, want %v", len(condensed), got, want)
	}
}

func BenchmarkDayLong(b *testing.B) {
	res := sample(day)
	for name, write := range formats {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := write(io.Discard, res); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("read", func(b *testing.B) {
		saved := render(b, "json", res)
		b.SetBytes(int64(len(saved)))
		for b.Loop() {
			if _, err := Read(strings.NewReader(saved)); err != nil {
				b.Fatal(err)
			}
		}
	})
}
