package spt1

import (
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// This file bounds a peer's times and evidence. An honest peer's can be wrong too, as when
// one end is suspended, so they never fail a line: what cannot be true becomes unknown.

const (
	// maxCPU is in thousandths of the most cores that Linux runs on.
	maxCPU = 8192 * 1000
	// maxWindow is beyond TCP's largest, which is 2³⁰ (RFC 7323).
	maxWindow = 1 << 32
)

// forget zeroes each value that is over the limit.
func forget[T int64 | time.Duration](limit T, values ...*T) {
	for _, v := range values {
		if *v > limit {
			*v = 0
		}
	}
}

// within returns v, or nil if it is over the limit.
func within[T int64 | time.Duration](limit T, v *T) *T {
	if v != nil && *v > limit {
		return nil
	}
	return v
}

// bound takes out of a peer's report what cannot be true, and names the clock of its spans.
func (m *Machine) bound(r *measure.Report) {
	longest, largest := m.longestElapsed(), m.largestCount()
	forget(longest, &r.Stalled)
	forget(largest, &r.OtherTraffic, &r.OtherBefore, &r.ProbeDrops)
	forget(maxCPU, &r.CPULimit)
	if d := r.Damage; d != nil && (!m.spec.Exchanges() || !m.spec.Verify || d.Offset < 0 || d.Offset >= m.spec.Load().PayloadSize) {
		r.Damage = nil
	}
	r.CPU, r.Path = within(maxCPU, r.CPU), boundPath(r.Path, longest, largest)
	if sent := r.Sending; sent != nil {
		forget(longest, &sent.Forgiven, &sent.Paused)
		sent.LocalDrops = min(sent.LocalDrops, sent.Packets) // those of the warm-up are not among them
		m.boundSpan(&sent.Span, m.timeToSend(sent.Bytes))
	}
	if got := r.Receiving; got != nil {
		forget(largest, &got.Stray)
		got.LocalDrops, got.Jitter = within(largest, got.LocalDrops), within(longest, got.Jitter)
		if d := got.DelayVariation; d != nil && (!isOrdered(d) || max(d.Max, d.Deviation) > longest) {
			got.DelayVariation = nil
		}
		if got.Stall.Length > longest-got.Stall.Start {
			got.Stall = stats.Stall{}
		}
		m.boundSpan(&got.Span, 0)
	}
}

func isOrdered(d *stats.Distribution) bool {
	return d.Min <= min(d.Mean, d.P50) && d.P50 <= d.P90 && d.P90 <= d.P99 && max(d.Mean, d.P99) <= d.Max
}

func boundPath(p *stats.Path, longest time.Duration, largest int64) *stats.Path {
	if p == nil || max(p.Retransmits, p.Segments) > largest {
		return nil
	}
	forget(longest, &p.RTT, &p.MinRTT)
	forget(maxWindow, &p.Window)
	var left time.Duration // of the busy time
	if p.Busy = within(longest, p.Busy); p.Busy != nil {
		left = *p.Busy
	}
	for _, part := range []**time.Duration{&p.ReceiveWindowLimited, &p.SendBufferLimited} {
		if *part = within(left, *part); *part != nil {
			left -= **part
		}
	}
	return p
}

// timeToSend returns how long so many bytes last at the test's rate, or 0 if it has none.
func (m *Machine) timeToSend(bytes int64) time.Duration {
	if m.spec.Rate == 0 {
		return 0
	}
	return time.Duration(min(float64(bytes)*8e9/float64(m.spec.Rate), float64(measure.Never/4)))
}

// boundSpan makes a span on the peer's clock last at least so long, and keeps it within
// the test so far. Its start may be reckoned back from the first arrival, and a paced
// sender's ends when its next frame is due.
func (m *Machine) boundSpan(s *measure.Span, least time.Duration) {
	s.Offset = m.transit.Delay
	latest := m.clock.At(m.arrived) + time.Second - s.Offset
	earliest := latest - m.longestElapsed()
	latest += m.timeToSend(int64(m.spec.PayloadSize))
	s.To = min(max(s.To, earliest+least), latest)
	s.From = max(min(s.From, s.To-least), earliest)
}
