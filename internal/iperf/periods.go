package iperf

import (
	"cmp"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

// This file makes what a [Watcher] is told.

// periods is the state of a watcher's periods. They count from origin.
type periods struct {
	length            time.Duration
	origin, from, due time.Duration
	// shown has each stream's totals as the last period ended.
	shown []Counts
}

func (p *periods) restart(origin time.Duration, streams int) {
	p.origin, p.shown = origin, make([]Counts, streams)
	p.advance(origin)
}

func (p *periods) advance(now time.Duration) {
	if p.from, p.due = now, measure.Never; p.length > 0 {
		p.due = p.origin + (now - p.origin).Truncate(p.length) + p.length
	}
}

func (t *test) setup() *Setup {
	setup := &Setup{Role: t.role, Cookie: t.cookie[:CookieSize-1], Params: t.params, Peer: t.line.Addr, MSS: t.controlMSS()}
	if socket := t.streams[0].conn.Socket(); socket != nil {
		setup.SendBuffer, setup.ReceiveBuffer = sock.BufferSizer(socket, sock.Send)(), sock.BufferSizer(socket, sock.Receive)()
	}
	for n, s := range t.streams {
		// These are the descriptors that iperf3 usually prints.
		setup.Streams = append(setup.Streams, StreamSetup{Number: 5 + 2*n, Local: s.conn.LocalAddr(), Remote: s.conn.Addr, Sends: s.sends})
	}
	return setup
}

func (t *test) controlMSS() int {
	if state := sock.StateOf(t.line.Socket()); state != nil {
		return state.MSS
	}
	return 0
}

// endPeriod leaves out a last sliver in which nothing moved.
func (t *test) endPeriod(now time.Duration) {
	if t.watcher == nil {
		return
	}
	p := &t.periods
	period, moved := Period{Start: p.from - p.origin, Omitted: t.omitting}, false
	var longest time.Duration
	for n, s := range t.streams {
		total, state := t.totals(s)
		sample, shown := Sample{total, state}, p.shown[n]
		sample.Bytes, sample.Packets, sample.Lost = total.Bytes-shown.Bytes, total.Packets-shown.Packets, total.Lost-shown.Lost
		sample.OutOfOrder, sample.Elapsed = total.OutOfOrder-shown.OutOfOrder, max(min(now, t.endOf(s))-p.from, 0)
		longest = max(longest, sample.Elapsed)
		if total.Retransmits != nil && shown.Retransmits != nil {
			sample.Retransmits = new(*total.Retransmits - *shown.Retransmits)
		}
		p.shown[n], period.Streams, moved = total, append(period.Streams, sample), moved || sample.Bytes > 0
	}
	for n := range period.Streams { // scripts divide by it, also for a stream that had ended before
		period.Streams[n].Elapsed = cmp.Or(period.Streams[n].Elapsed, longest, now-p.from)
	}
	if moved || longest > p.length/10 {
		t.watcher.Period(&period)
	}
	p.advance(now)
}

// endOf returns when a stream's count ended, which at a client can be a deep queue's time
// before the server's answer.
func (t *test) endOf(s *stream) time.Duration {
	switch {
	case !s.stopped:
		return measure.Never
	case s.sends && t.spec.Lossy && t.ending.overAt != 0:
		return t.ending.overAt
	}
	return cmp.Or(s.drainedAt, s.stoppedAt)
}

// totals returns what a stream has moved so far, in the warm-up or since.
func (t *test) totals(s *stream) (total Counts, state *sock.TCPState) {
	report, traffic := s.Account()
	if s.stopped {
		report = s.local
	}
	length := int64(t.spec.PayloadSize)
	switch got := report.Receiving; {
	case s.sends:
		if total = *sentCounts(&report); t.omitting {
			total.Bytes = traffic.Written - traffic.Sent.Bytes
			total.Packets = total.Bytes / length
		}
		if state = sock.StateOf(s.conn.Socket()); state != nil && s.base != nil {
			total.Retransmits = new(state.Retransmits - s.base.Retransmits)
			if bytes, known := s.transmittedBy(state); known && !s.stopped {
				s.transmitted = &Counts{Bytes: bytes, Retransmits: total.Retransmits, Elapsed: t.now() - t.periods.origin}
			}
		}
		if s.transmitted != nil {
			total = *s.transmitted
		}
	case t.omitting:
		total.Bytes, total.Packets = got.Heard-got.Bytes, traffic.Received.Omitted
		total.Lost = max(total.Packets-total.Bytes/length, 0)
	default:
		total = *receivedCounts(&report)
	}
	return total, state
}

func sentCounts(r *measure.Report) *Counts {
	if r.Sending == nil {
		return nil
	}
	c := &Counts{Bytes: r.Sending.Bytes, Packets: r.Sending.Packets, Elapsed: r.Sending.To - r.Sending.From}
	if r.Path != nil {
		c.Retransmits = new(r.Path.Retransmits)
	}
	return c
}

func receivedCounts(r *measure.Report) *Counts {
	got := r.Receiving
	if got == nil {
		return nil
	}
	c := &Counts{Bytes: got.Bytes, Packets: got.Packets + got.Lost, Lost: got.Lost, OutOfOrder: got.OutOfOrder, Elapsed: got.To - got.From}
	if got.Jitter != nil {
		c.Jitter = *got.Jitter
	}
	return c
}

func (t *test) summarize(err error) *Outcome {
	outcome := t.outcome
	if outcome.Err = err; t.omitting {
		return &outcome // nothing was measured, and a stock peer's counts are those of the warm-up
	}
	for _, s := range t.streams {
		if s.stopped && s.sends {
			outcome.Streams = append(outcome.Streams, StreamOutcome{s.ownSent(), receivedCounts(&s.peer)})
		} else if s.stopped {
			outcome.Streams = append(outcome.Streams, StreamOutcome{sentCounts(&s.peer), receivedCounts(&s.local)})
		}
	}
	return &outcome
}
