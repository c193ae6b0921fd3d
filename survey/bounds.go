package survey

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/bound"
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
	add := func(name string, kind bound.Kind, step StepName, direction speedtest.Direction, limit float64, measured *float64) {
		if !r.finished(step) {
			measured = nil
		}
		if limit != 0 {
			met, message := kind.Judge(string(direction), limit, measured, true)
			gates = append(gates, speedtest.Gate{Name: name, Direction: direction, Bound: limit, Measured: measured, Met: met, Message: message})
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
		add("min_rate", minRate, of.step, of.direction, float64(of.minRate), rate)
		add("max_added", maxAdded, of.step, of.direction, bound.Microseconds(b.MaxAdded), added)
		add("max_p99", maxP99, of.step, of.direction, bound.Microseconds(b.MaxP99), p99)
	}
	for _, direction := range eachDirection {
		var size *float64
		if found := r.MaxDatagram.Search(direction); found != nil {
			size = new(float64(found.Size))
		}
		add("min_datagram", minDatagram, StepMaxDatagram, direction, float64(b.MinDatagram), size)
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
		added = new(bound.Microseconds(*l.Added))
	}
	return rate, added, new(bound.Microseconds(l.RTT.P99))
}

// unknown also covers a figure that was measured, and would flatter the path.
const unknown = "could not be established"

var (
	minRate     = bound.Kind{Figure: "rate", Bound: "minimum", IsMinimum: true, Format: bound.FormatRate, Unknown: unknown}
	maxAdded    = bound.Kind{Figure: "added latency", Bound: "maximum", Format: bound.FormatTime, Unknown: unknown}
	maxP99      = bound.Kind{Figure: "p99 latency", Bound: "maximum", Format: bound.FormatTime, Unknown: unknown}
	minDatagram = bound.Kind{Figure: "datagram size", Bound: "minimum", IsMinimum: true, Format: func(n float64) string { return fmt.Sprint(n, " bytes") }, Unknown: unknown}
)
