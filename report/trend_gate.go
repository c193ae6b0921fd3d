package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
)

const regressionGate = "max_regression"

// Judge compares a result with the trend as its baseline. It returns a gate for each rate,
// median latency and loss, which is missed if the figure is worse than the baseline's median
// by more than share, such as 0.1. Loss is judged by the part that arrived.
//
// The baseline is the successful results with the same settings, on the same path. Failing
// that, those of one other path serve, and each message names it. A failed test, a figure
// that either side lacks, and the lack of a baseline each give a missed gate, so there is
// always at least one. The error is a [*speedtest.ConfigError] for a share that is not from
// 0 to below 1.
func (t *Trend) Judge(res *speedtest.Result, share float64) ([]speedtest.Gate, error) {
	if err := checkShare(share); err != nil {
		return nil, err
	}
	key, p := testPoint("", res)
	return t.baselines().judge(key, p, share), nil
}

// JudgeLatest judges the latest result of each series, as [Trend.Judge] does. If baseline is
// nil, each is compared with the earlier results of its own series. A gate is also missed for
// each log that has lost what may be a later result, and for each that gave no result at all.
func (t *Trend) JudgeLatest(baseline *Trend, share float64) ([]speedtest.Gate, error) {
	if err := checkShare(share); err != nil {
		return nil, err
	}
	var gates []speedtest.Gate
	for _, name := range t.omitted.barren {
		gates = append(gates, missedBecause("%s has no result that can be read", Printable(name))...)
	}
	doubted := map[*logReader]bool{}
	known := cmp.Or(baseline, new(Trend)).baselines()
	for _, h := range t.histories() {
		var own []speedtest.Gate
		if baseline == nil {
			own = judgePoint(h.latest(), h.earlier(), "", share)
		} else {
			own = known.judge(h.seriesKey, h.latest(), share)
		}
		if p := h.latest(); p.lostLater() && !doubted[p.log] {
			doubted[p.log] = true
			gates = append(gates, missedBecause("%s has lost a result that may have been the latest of its series", Printable(p.log.name))...)
		}
		for _, gate := range own {
			gate.Message = fmt.Sprintf("%s (%s): %s", h.path(), h.test(), gate.Message)
			gates = append(gates, gate)
		}
	}
	if gates == nil {
		gates = missedBecause("there is no result to judge")
	}
	return gates, nil
}

func checkShare(share float64) error {
	if share >= 0 && share < 1 {
		return nil
	}
	return &speedtest.ConfigError{Field: "MaxRegression", Problem: fmt.Sprintf("%.4g%% is not from 0 to below 100%%", 100*share)}
}

func missedBecause(format string, args ...any) []speedtest.Gate {
	return []speedtest.Gate{{Name: regressionGate, Message: fmt.Sprintf(format, args...)}}
}

// baselines has the series in which some test succeeded. Each is listed under the keys of [seriesKey.wider].
type baselines struct {
	like map[seriesKey][]history
	// onPath has the settings that were used on each path, for messages.
	onPath map[pathKey][]testKey
}

// anyHost cannot be the name of one.
const anyHost = "\x00"

// wider returns the key itself, and then keys that stand for any log, any client too, and any path.
func (k seriesKey) wider() []seriesKey {
	return []seriesKey{k, {pathKey{k.client, k.peer, anyHost}, k.testKey}, {pathKey{client: anyHost, peer: k.peer}, k.testKey}, {pathKey{client: anyHost, peer: anyHost}, k.testKey}}
}

func (t *Trend) baselines() baselines {
	b := baselines{map[seriesKey][]history{}, map[pathKey][]testKey{}}
	for _, h := range t.histories() {
		if slices.ContainsFunc(h.points, point.succeeded) {
			for _, key := range h.wider() {
				b.like[key], b.onPath[key.pathKey] = append(b.like[key], h), append(b.onPath[key.pathKey], h.testKey)
			}
		}
	}
	return b
}

func (b baselines) judge(key seriesKey, p point, share float64) []speedtest.Gate {
	if !p.succeeded() {
		return judgePoint(p, nil, "", share)
	}
	for _, wider := range key.wider() {
		switch like := b.like[wider]; {
		case len(like) > 1:
			return missedBecause("the baseline has these settings on %d other paths, and not on this one", len(like))
		case len(like) == 1 && like[0].client == key.client && like[0].peer == key.peer:
			return judgePoint(p, like[0].without(p), "", share)
		case len(like) == 1:
			return judgePoint(p, like[0].points, ", on another path: "+like[0].path(), share)
		}
	}
	for _, wider := range key.wider() {
		if unlike := b.onPath[wider.pathKey]; unlike != nil {
			return missedBecause("the baseline has no successful result with the same settings: this one has %q, and the baseline has %q", key.test(), unlike[0].test())
		}
	}
	return judgePoint(p, nil, "", share)
}

// without keeps a result that is also in its baseline from pulling the median toward itself.
// One that is the whole baseline is compared with itself.
func (h history) without(p point) []point {
	others := slices.DeleteFunc(slices.Clone(h.points), func(q point) bool { return q.start.Equal(p.start) })
	if len(others) == 0 {
		return h.points
	}
	return others
}

func judgePoint(p point, baseline []point, where string, share float64) (gates []speedtest.Gate) {
	switch {
	case !p.succeeded():
		return missedBecause("the test failed: %s", p.failure)
	case !slices.ContainsFunc(baseline, point.succeeded):
		return missedBecause("there is no successful result to serve as its baseline")
	}
	for _, f := range trackedFigures {
		value, asked := p.value(f)
		if values, usual := f.values(baseline); f.judged && (asked || usual) {
			gates = append(gates, f.judge(value, values, where, share))
		}
	}
	if gates == nil {
		return missedBecause("it has no figure to compare")
	}
	return gates
}

func (f *tracked) judge(value float64, baseline []float64, where string, share float64) speedtest.Gate {
	gate, name := speedtest.Gate{Name: regressionGate}, f.label
	if !strings.HasPrefix(name, "UDP") {
		name = strings.ToLower(name)
	}
	for _, direction := range downThenUp {
		if strings.Contains(name, string(direction)) {
			gate.Direction = direction
		}
	}
	unit := 1.0
	if f.quantity == roundTrip {
		unit = 1e3 // a gate's times are in microseconds
	}
	if math.IsNaN(value) {
		gate.Message = name + " was not measured"
		return gate
	}
	gate.Measured = new(value / unit)
	if len(baseline) == 0 {
		gate.Message = "the baseline has no " + name
		return gate
	}

	usual := median(baseline)
	bound := usual * (1 + share)
	switch {
	case f.higherIsBetter:
		bound = usual * (1 - share)
	case f.quantity == lossShare: // a share of no loss would allow none
		bound = usual + (1-usual)*share
	}
	gate.Bound, gate.Met = bound/unit, value == bound || value > bound == f.higherIsBetter
	verdict, source := map[bool]string{true: "meets", false: "misses"}[gate.Met], ""
	if len(baseline) > 1 {
		source = ", the median of " + formatCount(int64(len(baseline)))
	}
	gate.Message = fmt.Sprintf("%s %s %s the limit of %s; the baseline is %s%s%s, and %s worse is allowed",
		name, f.format(value), verdict, f.format(bound), f.format(usual), source, where, formatShare(share))
	return gate
}
