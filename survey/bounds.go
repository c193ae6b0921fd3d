package survey

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
)

// Bounds are what a survey's [Result] must meet. A field left zero sets no bound.
type Bounds struct {
	// MinDownload and MinUpload apply to each direction's load by itself.
	MinDownload, MinUpload speedtest.Rate
	// MaxAdded bounds the rise of the median round trip under each of the three loads, and
	// MaxP99 the 99th percentile of the round trip.
	MaxAdded, MaxP99 time.Duration
	// MinDatagram applies to the largest datagram in each direction, in bytes.
	MinDatagram int
}

// Judge returns the outcome of each bound. One on a figure that was not measured in full, or
// that would flatter the path, is missed. The gates are named min_rate, max_added, max_p99
// and min_datagram.
func (r *Result) Judge(b Bounds) (gates []speedtest.Gate) {
	add := func(kind boundKind, step StepName, direction speedtest.Direction, bound float64, measured *float64) {
		if bound != 0 {
			gates = append(gates, kind.judge(speedtest.Gate{Name: kind.name, Direction: direction, Bound: bound, Measured: measured}, r.finished(step)))
		}
	}
	for _, of := range []struct {
		step      StepName
		direction speedtest.Direction
		load      *Load
		minRate   speedtest.Rate
	}{{StepDownload, speedtest.Download, r.Download, b.MinDownload}, {StepUpload, speedtest.Upload, r.Upload, b.MinUpload}, {StepBoth, speedtest.Bidirectional, r.Both, 0}} {
		var rate, added, p99 *float64
		if of.load != nil {
			rate, added, p99 = of.load.boundedFigures()
		}
		add(rateBound, of.step, of.direction, float64(of.minRate), rate)
		add(addedBound, of.step, of.direction, inMicroseconds(b.MaxAdded), added)
		add(p99Bound, of.step, of.direction, inMicroseconds(b.MaxP99), p99)
	}
	for _, direction := range eachDirection {
		var size *float64
		if found := r.MaxDatagram.Search(direction); found != nil {
			size = new(float64(found.Size))
		}
		add(datagramBound, StepMaxDatagram, direction, float64(b.MinDatagram), size)
	}
	return gates
}

func (r *Result) finished(name StepName) bool {
	for _, step := range r.Steps {
		if step.Name == name {
			return step.Status == Done
		}
	}
	return false
}

// boundedFigures leaves out those that would flatter the path: a rate that ordinary TCP cannot
// reach, and the latency under a load that the server held back, or of only a few of the probes.
func (load *Load) boundedFigures() (rate, added, p99 *float64) {
	if load.MSS == 0 {
		rate = new(float64(load.Rate))
	}
	l := load.Latency
	if l == nil || l.mostlyLost() || load.Limit == LimitServer {
		return rate, nil, nil
	}
	if l.Added != nil {
		added = new(inMicroseconds(*l.Added))
	}
	return rate, added, new(inMicroseconds(l.RTT.P99))
}

func inMicroseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// A boundKind is how one kind of bound is named, compared and worded.
type boundKind struct {
	name, figure string
	isMinimum    bool
	format       func(float64) string
}

var (
	rateBound     = boundKind{"min_rate", "rate", true, func(n float64) string { return speedtest.Rate(n).String() }}
	addedBound    = boundKind{"max_added", "added latency", false, func(n float64) string { return time.Duration(n * 1e3).Round(time.Microsecond).String() }}
	p99Bound      = boundKind{"max_p99", "p99 latency", false, addedBound.format}
	datagramBound = boundKind{"min_datagram", "datagram size", true, func(n float64) string { return fmt.Sprint(n, " bytes") }}
)

func (k boundKind) judge(g speedtest.Gate, finished bool) speedtest.Gate {
	figure, bound, beyond := string(g.Direction)+" "+k.figure, "the maximum of "+k.format(g.Bound), "above"
	if k.isMinimum {
		bound, beyond = "the minimum of "+k.format(g.Bound), "below"
	}
	switch {
	case g.Measured == nil || !finished:
		g.Measured, g.Message = nil, fmt.Sprintf("%s could not be established, so %s is not met", figure, bound)
	case k.isMinimum && *g.Measured >= g.Bound, !k.isMinimum && *g.Measured <= g.Bound:
		g.Met, g.Message = true, fmt.Sprintf("%s %s meets %s", figure, k.format(*g.Measured), bound)
	default:
		g.Message = fmt.Sprintf("%s %s is %s %s", figure, k.format(*g.Measured), beyond, bound)
	}
	return g
}
