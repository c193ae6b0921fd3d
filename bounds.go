package speedtest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/bound"
	"github.com/speedtest/speedtest/stats"
)

// Bounds are what a [Result] must meet. A field left zero sets no bound.
type Bounds struct {
	// MinRate applies to each direction tested, over all its streams.
	MinRate Rate
	// MinPerSecond takes its place for exchanges.
	MinPerSecond float64
	// MaxLoss is the share of packets, from 0 to below 1, that each direction may
	// lose, or of exchanges that may fail. new(0.0) allows none. For bulk data, it needs
	// a datagram line.
	MaxLoss *float64
	// MaxP99 bounds the 99th percentile of the round trip under load. It needs
	// [Config.Latency], and is missed if over 1% of the probes fell in outages of a
	// second or more. For exchanges it bounds theirs, and is missed if over 1% failed
	// other than by a datagram line's scattered loss.
	MaxP99 time.Duration
}

// A Gate is the outcome of one bound, for one direction if it has one.
type Gate struct {
	// Name is min_rate, min_per_second, max_loss or max_p99.
	Name      string    `json:"name"`
	Direction Direction `json:"direction,omitempty"`
	// Bound and Measured are in bits or exchanges per second, a share from 0 to 1,
	// or microseconds. Measured is nil if the figure is unknown.
	Bound    float64  `json:"bound"`
	Measured *float64 `json:"measured,omitempty"`
	Met      bool     `json:"met"`
	// Message says the same for people.
	Message string `json:"message"`
}

// Validate returns a [*ConfigError] for a bound that would say nothing of a test
// with these settings, since it could never be missed or never be met.
func (b Bounds) Validate(s Settings) error {
	switch {
	case !(b.MinRate >= 0 && b.MinRate < Unlimited):
		return badField("MinRate", "%v is not a finite rate above 0", b.MinRate)
	case !(b.MinPerSecond >= 0 && b.MinPerSecond <= math.MaxFloat64):
		return badField("MinPerSecond", "%v is not a finite number above 0", b.MinPerSecond)
	case b.MinRate != 0 && s.Workload != Bulk:
		return badField("MinRate", "it is for bulk data, and exchanges are bounded by how many go in a second")
	case b.MinPerSecond != 0 && s.Workload == Bulk:
		return badField("MinPerSecond", "it is for exchanges, and the workload is bulk data")
	case b.MaxP99 < 0:
		return badField("MaxP99", "%v is negative", b.MaxP99)
	case b.MaxLoss == nil:
	case !(*b.MaxLoss >= 0 && *b.MaxLoss < 1):
		return badField("MaxLoss", "%.4g%% is not from 0 to below 100%%", 100**b.MaxLoss)
	case s.Mode != "" && !s.CountsLoss() && s.Workload == Bulk:
		return badField("MaxLoss", "a stream line resends what the path drops, so this bound could never be missed; it needs a datagram line, such as UDP")
	}
	return nil
}

// Judge returns the outcome of each bound, or the error of [Bounds.Validate]. A
// bound on something that was not measured is missed, and a failed test meets none.
func (r *Result) Judge(b Bounds) ([]Gate, error) {
	if err := b.Validate(r.Settings); err != nil {
		return nil, err
	}
	if r.Settings.Workload != Bulk {
		return r.judgeExchanges(b), nil
	}
	var gates []Gate
	flows := r.Flows
	if r.Upload == nil && r.Download == nil {
		flows = func(yield func(Direction, *Flow) bool) { yield("", new(Flow)) }
	}
	for direction, flow := range flows {
		if b.MinRate != 0 {
			gate := Gate{Name: "min_rate", Direction: direction, Bound: float64(b.MinRate)}
			gates = append(gates, gate.judge(minRate, float64(flow.Rate), flow.Timing != "", r.Success))
		}
		if b.MaxLoss != nil {
			loss, known := flow.Receiver.Loss()
			gate := Gate{Name: "max_loss", Direction: direction, Bound: *b.MaxLoss}.judge(maxLoss, loss, known, r.Success)
			// What a paused sender held back might all have been lost.
			paused := flow.Sender.Paused
			if worst := min(loss+(1-loss)*paused.Seconds()/flow.Sender.Elapsed.Seconds(), 1); gate.Met && loss > 0 && paused >= longStall && worst > gate.Bound {
				gate.Met, gate.Message = false, fmt.Sprintf("%s loss is %s if its pause of %v counts as lost, so the maximum loss of %s is not met",
					direction, maxLoss.Format(worst), paused.Round(100*time.Millisecond), maxLoss.Format(gate.Bound))
			}
			gates = append(gates, gate)
		}
	}
	if b.MaxP99 != 0 {
		var p99 time.Duration
		known := r.Latency != nil && r.Latency.Loaded != nil && r.Latency.Loaded.RTT != nil
		if known {
			p99 = r.Latency.Loaded.RTT.P99
		}
		gate := Gate{Name: "max_p99", Bound: bound.Microseconds(b.MaxP99)}.judge(maxP99, bound.Microseconds(p99), known, r.Success)
		if gate.Met && r.Latency.inOutages() > r.Latency.Loaded.Sent/100 {
			gate.Met, gate.Message = false, fmt.Sprintf("%d of %d probes under load fell in outages, so the maximum p99 of %v is not met",
				r.Latency.inOutages(), r.Latency.Loaded.Sent, b.MaxP99)
		}
		gates = append(gates, gate)
	}
	return gates, nil
}

func (r *Result) judgeExchanges(b Bounds) (gates []Gate) {
	e := cmp.Or(r.Exchanges, new(stats.Exchanges))
	loss, known := e.Loss()
	if b.MinPerSecond != 0 {
		gates = append(gates, Gate{Name: "min_per_second", Bound: b.MinPerSecond}.judge(minPerSecond, e.PerSecond, known, r.Success))
	}
	if b.MaxLoss != nil {
		gates = append(gates, Gate{Name: "max_loss", Bound: *b.MaxLoss}.judge(maxFailed, loss, known, r.Success))
	}
	if b.MaxP99 == 0 {
		return gates
	}
	gate := Gate{Name: "max_p99", Bound: bound.Microseconds(b.MaxP99)}.judge(maxExchangeP99, bound.Microseconds(cmp.Or(e.RTT, new(stats.Distribution)).P99), e.RTT != nil, r.Success)
	scattered := r.Settings.Mode == UDP && cmp.Or(e.LongestStall, new(stats.Stall)).Length < time.Second
	if gate.Met && loss > 0.01 && !scattered {
		gate.Met, gate.Message = false, fmt.Sprintf("%s of the exchanges failed, so the maximum p99 of %v is not met", maxLoss.Format(loss), b.MaxP99)
	}
	return append(gates, gate)
}

// JudgePing is [Result.Judge] for the summary of a [Ping], and whether that succeeded. Only
// MaxLoss and MaxP99 apply to it.
func (b Bounds) JudgePing(l stats.Latency, success bool) (gates []Gate, err error) {
	if b.MinRate != 0 {
		return nil, badField("MinRate", "it is for bulk data, and a ping sends only probes")
	}
	if b.MinPerSecond != 0 {
		return nil, badField("MinPerSecond", "it is for exchanges, and a ping sends only probes")
	}
	if err := b.Validate(Settings{Mode: UDP, OverStream: l.OverStream}); err != nil {
		return nil, err
	}
	if loss, known := l.Loss(); b.MaxLoss != nil {
		gates = append(gates, Gate{Name: "max_loss", Bound: *b.MaxLoss}.judge(maxLoss, loss, known, success))
	}
	if b.MaxP99 == 0 {
		return gates, nil
	}
	gate := Gate{Name: "max_p99", Bound: bound.Microseconds(b.MaxP99)}.judge(maxExchangeP99, bound.Microseconds(cmp.Or(l.RTT, new(stats.Distribution)).P99), l.RTT != nil, success)
	lost, how := l.Lost, "were lost, perhaps in outages" // release 0.1.0 did not say
	if l.LostInOutages != nil {
		lost, how = *l.LostInOutages, "fell in outages"
	}
	if gate.Met && lost > l.Sent/100 {
		gate.Met, gate.Message = false, fmt.Sprintf("%d of %d probes %s, so the maximum p99 of %v is not met", lost, l.Sent, how, b.MaxP99)
	}
	return append(gates, gate), nil
}

// inOutages counts the probes of each run of intervals that lasted a second or more with
// no reply. Under any other loss, the probes that return stand for those that do not.
func (l *Latency) inOutages() (probes int64) {
	var sent int64
	var since time.Duration
	for _, interval := range l.Intervals {
		if sent += interval.Sent; interval.Received > 0 {
			sent, since = 0, interval.End
		} else if interval.End-since >= time.Second {
			probes, sent = probes+sent, 0
		}
	}
	return probes
}

// Check returns an error that names each bound that [Result.Judge] finds missed,
// and the test's own failure.
func (r *Result) Check(b Bounds) error {
	gates, err := r.Judge(b)
	missed := []error{err}
	if !r.Success {
		missed = append(missed, errors.New("the test failed: "+r.Error))
	}
	for _, gate := range gates {
		if !gate.Met {
			missed = append(missed, errors.New(gate.Message))
		}
	}
	return errors.Join(missed...)
}

var (
	minRate = bound.Kind{Figure: "rate", Bound: "minimum rate", IsMinimum: true, Format: bound.FormatRate}
	maxLoss = bound.Kind{Figure: "loss", Bound: "maximum loss", Format: func(n float64) string { return fmt.Sprintf("%.4g%%", 100*n) }}
	maxP99  = bound.Kind{Figure: "p99 latency under load", Bound: "maximum p99", Format: bound.FormatTime}

	minPerSecond   = bound.Kind{Figure: "the rate of exchanges", Bound: "minimum", IsMinimum: true, Format: func(n float64) string { return fmt.Sprintf("%.6g a second", n) }}
	maxFailed      = bound.Kind{Figure: "the share of failed exchanges", Bound: maxLoss.Bound, Format: maxLoss.Format}
	maxExchangeP99 = bound.Kind{Figure: "p99 latency", Bound: maxP99.Bound, Format: maxP99.Format}
)

func (g Gate) judge(k bound.Kind, measured float64, known, success bool) Gate {
	if known {
		g.Measured = &measured
	}
	g.Met, g.Message = k.Judge(string(g.Direction), g.Bound, g.Measured, success)
	return g
}
