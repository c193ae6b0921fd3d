package test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
)

// A plausibility checks that figures can be true of a short run on a short path.
type plausibility struct {
	*testing.T
	ran     time.Duration
	streams int
}

// longest allows for a peer whose clock ran while ours stood still, and for a frame's time.
func (p plausibility) longest() time.Duration { return 2*(p.ran+time.Second) + 200*ms }

// numbers checks every number within v by itself.
func (p plausibility) numbers(name string, v reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		if d, ok := reflect.TypeAssert[stats.Distribution](v); ok && (d.Min > min(d.P50, d.Mean) || d.P50 > d.P90 || d.P90 > d.P99 || max(d.P99, d.Mean) > d.Max) {
			p.Errorf("%s is %+v", name, d)
		}
		for field, value := range v.Fields() {
			// One-way delays include the offset of the clocks, which may be anything.
			if field.IsExported() && field.Name != "UpstreamDelay" && field.Name != "DownstreamDelay" {
				p.numbers(name+"."+field.Name, value)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			p.numbers(name, v.Index(i))
		}
	case reflect.Float64:
		if n := v.Float(); !(n >= 0) || math.IsInf(n, 0) || strings.HasSuffix(name, "CPU") && n > 8192 {
			p.Errorf("%s is %v", name, n)
		}
	case reflect.Int, reflect.Int64:
		least, most := int64(0), int64(p.longest())
		switch {
		case v.Type() != reflect.TypeFor[time.Duration]():
			most *= 125 * int64(p.streams) // the bytes of 1 Tbit/s
		case strings.HasSuffix(name, ".Added"):
			least = -most
		case strings.HasSuffix(name, ".Busy") || strings.HasSuffix(name, "Limited"):
			most *= int64(p.streams)
		}
		if n := v.Int(); n < least || n > most {
			p.Errorf("%s is %v after %v", name, v, p.ran)
		}
	}
}

func (p plausibility) latency(l *stats.Latency) {
	if l == nil {
		return
	}
	placed := *cmp.Or(l.LostUpstream, new(int64)) + *cmp.Or(l.LostDownstream, new(int64))
	if l.Sent != l.Received+l.Lost+l.InFlight || l.Lost != placed+l.LostUndetermined || l.Late > l.Received || l.Moves > 0 {
		p.Errorf("the probes do not add up: %s", must(json.Marshal(l)))
	}
}

func (p plausibility) flow(res *speedtest.Result, f *speedtest.Flow) {
	if f == nil {
		return
	}
	sent, got, size := f.Sender, f.Receiver, int64(res.Settings.PayloadSize)
	ownWay := got.Source == stats.PlainPeer // it may count repeats, and late or damaged frames as lost
	var writing int64                       // a write that was cut short may have arrived, and is not counted as sent
	if !res.Success {
		writing = int64(p.streams) * (256 << 10) / size
	}
	hop, pace := cmp.Or(f.Path, new(stats.Path)), 1.001*res.Settings.Rate*stats.Rate(p.streams)
	known := func(d *time.Duration) time.Duration { return *cmp.Or(d, new(time.Duration)) }
	for what, wrong := range map[string]bool{
		"more were checked than came":      got.Valid+got.ValidationErrors > got.Packets,
		"more were reordered than came":    got.OutOfOrder > got.Packets,
		"the bytes do not fit the frames":  got.Bytes > got.Packets*size || sent.Bytes > sent.Packets*size || sent.Bytes < sent.Packets,
		"more were dropped than sent":      sent.LocalDrops > sent.Packets,
		"TCP mode lost or repeated frames": res.Settings.Mode == speedtest.TCP && !ownWay && got.Lost+got.Duplicates+got.OutOfOrder > 0,
		"the counts differ":                res.Success && got.Source != "" && !ownWay && (sent.Packets != got.Packets+got.Lost || sent.Bytes < got.Bytes+got.Lost || sent.Bytes > got.Bytes+got.Lost*size && !res.PlainPeer),
		"TCP mode's totals differ":         res.Success && got.Source != "" && res.Settings.Mode == speedtest.TCP && (sent.Packets != got.Packets || sent.Bytes != got.Bytes),
		"more came than were sent":         (res.Success || sent.Source == stats.Local) && max(got.Packets-got.Duplicates, got.Lost) > sent.Packets+writing,
		"it came faster than it was sent":  sent.Source == stats.Local && sent.Elapsed > sent.Paused && f.Rate > 1.001*stats.RateOf(sent.Bytes, sent.Elapsed-sent.Paused),
		"it came faster than its pace":     res.Success && pace > 0 && f.Rate > pace,
		"it was sent faster than its pace": res.Success && !res.PlainPeer && pace > 0 && sent.Rate > pace,
		"it was held longer than busy":     known(hop.ReceiveWindowLimited)+known(hop.SendBufferLimited) > known(hop.Busy),
	} {
		if wrong {
			p.Errorf("%s: %s", what, must(json.Marshal(f)))
		}
	}
}

var percentage = regexp.MustCompile(`(-?[\d.]+|NaN|Inf)%`)

func (p plausibility) result(res *speedtest.Result) {
	p.numbers("Result", reflect.ValueOf(res))
	for _, f := range res.Flows {
		p.flow(res, f)
	}
	for _, s := range res.Streams {
		p.flow(res, s.Upload)
		if p.flow(res, s.Download); s.Moves > 0 && s.Dial != nil {
			p.Errorf("a client that stayed moved %d times", s.Moves)
		}
	}
	if res.Latency != nil {
		p.latency(res.Latency.Idle)
		p.latency(res.Latency.Loaded)
	}
	for _, finding := range res.Findings {
		for _, match := range percentage.FindAllStringSubmatch(finding.Message, -1) {
			if share, _ := strconv.ParseFloat(match[1], 64); !(share >= 0 && share <= 100) {
				p.Error(finding.Message)
			}
		}
	}
}

// reports checks that every format takes a result, and that it is read back.
func (p plausibility) reports(res *speedtest.Result) {
	var shown, saved bytes.Buffer
	err := errors.Join(
		report.Replay(report.NewText(&shown, report.TextOptions{Plan: res.Settings, PerStream: true}), res), report.Replay(report.NewCSV(&shown), res),
		report.HTML(&shown, res), report.Compare(io.Discard, res, res), report.Replay(report.NewJSONLines(&saved), res),
	)
	if _, unread := report.Read(&saved); err != nil || unread != nil {
		p.Errorf("writing: %v; reading: %v", err, unread)
	}
	for _, bad := range []string{"NaN", "+Inf", "%!", "\x1b"} {
		if strings.Contains(shown.String(), bad) {
			p.Errorf("a report has %q: %s", bad, &shown)
		}
	}
}
