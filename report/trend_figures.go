package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
)

// This file says what a trend takes from each kind of result.

// A quantity is what the figures on one chart have in common.
type quantity struct {
	title  string
	height int
	// floor is the least that the chart's axis reaches.
	floor          float64
	format         func(float64) string
	higherIsBetter bool
}

var (
	throughput   = &quantity{"Throughput", 170, 4, formatBitRate, true}
	exchangeRate = &quantity{"Exchanges", 170, 4, formatPerSecond, true}
	roundTrip    = &quantity{"Round-trip time", 170, 4, formatNanoseconds, false}
	lossShare    = &quantity{"Loss", 110, 0.01, formatShare, false}
	jitterTime   = &quantity{"Jitter", 110, 4, formatNanoseconds, false}
	resentCount  = &quantity{"Retransmits in each test, first hop", 110, 2, func(n float64) string { return formatCount(int64(math.Round(n))) }, false}
)

// A tracked figure is one that a trend follows. Its label is that of a [figure], and its
// class selects a colour.
type tracked struct {
	label, class string
	*quantity
	// judged is unset for figures that vary too much between sound runs for a gate.
	judged bool
}

var trackedFigures = []*tracked{
	{"Upload rate", "upload", throughput, true},
	{"Download rate", "download", throughput, true},
	{"Two-way rate", "latency", throughput, true},
	{"UDP upload rate", "upload dashed", throughput, true},
	{"UDP download rate", "download dashed", throughput, true},
	{"Exchanges", "upload", exchangeRate, true},
	{"Exchange latency p50", "latency", roundTrip, true},
	{"Exchange latency p99", "latency dashed", roundTrip, false},
	{"Idle latency p50", "idle", roundTrip, true},
	{"Loaded latency p50", "latency", roundTrip, true},
	{"Loaded latency p99", "latency dashed", roundTrip, false},
	{"Upload latency p50", "upload", roundTrip, true},
	{"Download latency p50", "download", roundTrip, true},
	{"Latency p50", "latency", roundTrip, true},
	{"Latency p99", "latency dashed", roundTrip, false},
	{"Probe loss", "latency", lossShare, true},
	{"Upload loss", "upload", lossShare, true},
	{"Download loss", "download", lossShare, true},
	{"Loaded probe loss", "latency", lossShare, false},
	{"Failed exchanges", "latency", lossShare, true},
	{"Upload jitter", "upload", jitterTime, false},
	{"Download jitter", "download", jitterTime, false},
	{"Upload retransmits", "upload", resentCount, false},
	{"Download retransmits", "download", resentCount, false},
}

// A reading is one figure of one result. It is NaN if the figure was asked for and not measured.
type reading struct {
	*tracked
	value float64
}

// note adds a reading, unless the figure is not tracked.
func (p *point) note(label string, value float64) {
	if i := slices.IndexFunc(trackedFigures, func(f *tracked) bool { return f.label == label }); i >= 0 && p.succeeded() {
		p.readings = append(p.readings, reading{trackedFigures[i], min(value, maxCharted)})
	}
}

// value returns NaN for a figure that was not measured.
func (p point) value(f *tracked) (value float64, asked bool) {
	for _, r := range p.readings {
		if r.tracked == f {
			return r.value, true
		}
	}
	return math.NaN(), false
}

// values returns those that were measured, and whether any test asked for the figure.
func (f *tracked) values(points []point) (values []float64, asked bool) {
	for _, p := range points {
		value, has := p.value(f)
		if asked = asked || has; !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	return values, asked
}

func testPoint(log string, res *speedtest.Result) (seriesKey, point) {
	key := seriesKey{
		pathKey{client: res.Client, peer: res.Peer},
		testKey{protocol: res.Protocol, settings: res.Settings, plain: res.PlainPeer, atServer: isServers(res)},
	}
	key.settings.Interval = 0 // it changes only how a test is reported
	key.settings.Latency = res.Settings.Latency || res.Latency != nil
	switch {
	case key.atServer:
		key.pathKey, key.oneStream = pathKey{client: withoutPort(res.Peer), log: log}, isOneLine(res)
	case res.OneProcess: // whose server takes any free port
		key.peer = withoutPort(res.Peer)
	case res.Client == "":
		key.log = log
	}

	p := point{start: res.Start, failure: failure(res)}
	asked := map[string]bool{
		"Upload rate": res.Upload != nil, "Download rate": res.Download != nil, "Exchanges": res.Exchanges != nil,
		"Idle latency p50": key.settings.Latency, "Loaded latency p50": key.settings.Latency,
	}
	for _, f := range figures(res) {
		switch {
		case strings.HasSuffix(f.label, " loss") && !res.Settings.CountsLoss(): // only some results would have it
		case f.format != nil:
			p.note(f.label, f.value)
		case asked[f.label]:
			p.note(f.label, math.NaN())
		}
	}
	return key, p
}

func surveyPoint(log string, res *survey.Result) (seriesKey, point) {
	key := seriesKey{pathKey{client: res.Client, peer: res.Peer}, testKey{
		kind: survey.Kind, settings: speedtest.Settings{Streams: res.Settings.Streams, Duration: res.Settings.Duration, Bytes: res.Settings.MaxBytes},
	}}
	if res.Client == "" {
		key.log = log
	}
	p := point{start: res.Start, failure: surveyFailure(res)}
	noteMedian := func(label string, l *survey.Latency) {
		if rtt := orZero(l).RTT; rtt != nil {
			p.note(label+" latency p50", float64(rtt.P50))
		}
	}
	noteMedian("Idle", res.Idle)
	for step, load := range res.Loads {
		if step == survey.StepBoth {
			p.note("Two-way rate", float64(load.Rate))
			continue
		}
		p.note(capitalised(step)+" rate", float64(load.Rate))
		noteMedian(capitalised(step), load.Latency)
	}
	for _, direction := range downThenUp {
		if found := res.UDPCapacity.Search(direction); found != nil {
			p.note("UDP "+string(direction)+" rate", float64(found.Rate))
		}
	}
	return key, p
}

func pingPoint(log string, res PingResult) (seriesKey, point) {
	key := seriesKey{pathKey{client: res.Client, peer: res.String()}, testKey{kind: "ping", protocol: res.Protocol, ping: res.Settings}}
	if key.settings.OverStream = res.overStream(); res.Client == "" {
		key.log = log
	}
	p := point{start: res.Start, failure: failure(&speedtest.Result{Success: res.Success, Error: res.Error})}
	if res.RTT == nil {
		p.note("Latency p50", math.NaN())
	} else {
		p.note("Latency p50", float64(res.RTT.P50))
		p.note("Latency p99", float64(res.RTT.P99))
	}
	if loss, known := res.Loss(); known && res.countsLoss() {
		p.note("Probe loss", loss)
	}
	return key, p
}

// path names the two ends.
func (k pathKey) path() string {
	name := cmp.Or(describeHosts(k.client, k.peer), "on no known path")
	if k.log != "" {
		name += ", in " + Printable(k.log)
	}
	return name
}

// test names the kind of test and its settings.
func (k testKey) test() string {
	var parts []string
	add := func(set bool, part string) {
		if set {
			parts = append(parts, part)
		}
	}
	add(k.kind != "", k.kind)
	add(k.protocol != "" && k.protocol != "spt1", k.protocol)
	add(k.settings.Direction != "", string(k.settings.Direction))
	add(k.settings.Streams > 0, describeSettings(k.settings))
	add(k.settings.Streams == 0 && k.settings.OverStream, "on a stream line")
	add(k.ping.Interval > 0, "every "+formatTime(k.ping.Interval))
	add(k.ping.Length > 0, formatCount(int64(k.ping.Length))+"-byte probes")
	add(k.ping.DSCP > 0, fmt.Sprint("DSCP ", k.ping.DSCP))
	add(k.settings.Latency, "with latency")
	add(k.plain, "plain peer")
	add(k.atServer, "as the server saw it")
	add(k.oneStream, "each stream by itself")
	return Printable(cmp.Or(strings.Join(parts, ", "), "no known settings"))
}
