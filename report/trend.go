package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/survey"
)

// A Trend follows many results over time. It sorts them into series, each of one client,
// peer, protocol and set of settings, and keeps only their main figures. They may come
// in any order.
//
// The zero value is empty and ready for use. Its methods must not be called concurrently.
type Trend struct {
	// Since, if it is set, has results that started earlier ignored as they are added.
	Since time.Time

	points map[seriesKey][]point
	// partial holds the tests of which a server's log has not yet given every line.
	partial map[partialKey]*partialTest
	omitted omissions
	// reading is where the result that is being added was.
	reading position
}

// A seriesKey is what results must share to be compared.
type seriesKey struct {
	pathKey
	testKey
}

type pathKey struct {
	client, peer string
	// log stands in for the host that saved the results, if they do not name it.
	log string
}

type testKey struct {
	// kind is empty for a test.
	kind, protocol string
	settings       speedtest.Settings
	ping           PingSettings
	plain          bool
	// atServer is set for a server's results, and oneStream if they could not be totalled.
	atServer, oneStream bool
}

// A point is what a trend keeps of one result. One that failed has no readings, since
// partial figures would pass for a slow path.
type point struct {
	start    time.Time
	failure  string
	readings []reading
	position
}

// Add adds a test's result, from a client or a server. It keeps no reference to it.
func (t *Trend) Add(res *speedtest.Result) { t.addTest("", res) }

// AddSurvey adds a survey's result.
func (t *Trend) AddSurvey(res *survey.Result) { t.add(surveyPoint("", res)) }

// AddPing adds the result of a ping to one target. It needs its Start.
func (t *Trend) AddPing(res PingResult) { t.add(pingPoint("", res)) }

func (t *Trend) addTest(log string, res *speedtest.Result) {
	switch {
	case !isServers(res):
		t.add(testPoint(log, res))
	case res.Settings.Streams > 0 && res.Upload == nil && res.Download == nil && res.Exchanges == nil:
		t.omitted.probeLines++
	case isOneLine(res) && res.TestID != "":
		t.addLine(log, res)
	default:
		t.add(testPoint(log, res))
	}
}

func (t *Trend) add(key seriesKey, p point) {
	switch {
	case p.start.IsZero():
		t.omitted.undated++
		if at := t.reading; at.log != nil {
			at.log.lostLine = max(at.log.lostLine, at.line)
		}
	case !p.start.Before(t.Since):
		if t.points == nil {
			t.points = map[seriesKey][]point{}
		}
		p.position = t.reading
		t.points[key] = append(t.points[key], p)
	}
}

// Len returns the number of results in the trend, failed ones included.
func (t *Trend) Len() (n int) {
	for _, points := range t.points {
		n += len(points)
	}
	return n + len(t.partial)
}

// A history is one series, with its points in the order of time. It has at least one.
type history struct {
	seriesKey
	points []point
}

// histories returns every series, in the order of their names.
func (t *Trend) histories() []history {
	points := make(map[seriesKey][]point, len(t.points))
	for key, list := range t.points {
		points[key] = slices.Clone(list)
	}
	for id, test := range t.partial {
		key, p := testPoint(id.log, &test.total)
		p.readings, p.failure = nil, cmp.Or(p.failure, fmt.Sprintf("the log has only %d of its %d streams", test.lines, key.settings.Streams))
		points[key] = append(points[key], p)
	}
	placeFailures(points)

	names := make(map[seriesKey]string, len(points))
	for key := range points {
		names[key] = key.path() + "\n" + key.test()
	}
	var all []history
	for _, key := range slices.SortedFunc(maps.Keys(points), func(a, b seriesKey) int { return cmp.Compare(names[a], names[b]) }) {
		slices.SortStableFunc(points[key], func(a, b point) int { return a.start.Compare(b.start) })
		all = append(all, history{key, points[key]})
	}
	return all
}

// placeFailures moves tests that failed before they knew all their settings into the series
// that they were meant for, where only one can be meant.
func placeFailures(points map[seriesKey][]point) {
	// The first is for tests that never met the peer, the second for those that opened no line.
	vaguer := func(k seriesKey) [2]seriesKey {
		k.plain, k.settings.OverStream = false, false
		noLine := k
		noLine.settings.Mode, noLine.settings.PayloadSize, noLine.settings.Rate = "", 0, 0
		return [2]seriesKey{k, noLine}
	}
	meant := map[seriesKey][]seriesKey{}
	var lost []seriesKey
	for key, list := range points {
		if !slices.ContainsFunc(list, point.succeeded) {
			lost = append(lost, key)
			continue
		}
		for _, vague := range vaguer(key) {
			meant[vague] = append(meant[vague], key)
		}
	}
	for _, key := range lost {
		vague := vaguer(key)
		homes := meant[vague[0]]
		if key.settings.Mode == "" || key.settings.PayloadSize == 0 {
			homes = slices.DeleteFunc(slices.Clone(meant[vague[1]]), func(home seriesKey) bool {
				return key.settings.Mode != "" && key.settings.Mode != home.settings.Mode || key.settings.Rate != 0 && key.settings.Rate != home.settings.Rate
			})
		}
		if homes = slices.Compact(homes); len(homes) == 1 {
			points[homes[0]] = append(points[homes[0]], points[key]...)
			delete(points, key)
		}
	}
}

func (p point) succeeded() bool { return p.failure == "" }

func (h history) latest() point { return h.points[len(h.points)-1] }

func (h history) earlier() []point { return h.points[:len(h.points)-1] }

func failures(points []point) []point {
	return slices.DeleteFunc(slices.Clone(points), point.succeeded)
}

// median is NaN if there are no values.
func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return versus.Median(values)
}
