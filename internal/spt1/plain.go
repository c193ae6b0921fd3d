package spt1

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

const (
	// plainEndRepeat is how long a client waits for a report before it takes all the
	// copies of its END for lost.
	plainEndRepeat = time.Second
	noReason       = "it sent an ERROR with no reason: either the path damaged the request, or the server is a plain peer, which never gives one"
)

// plain is the dialect of SPT1 as WaterWall speaks it.
type plain struct {
	said message
	// A client sent its first END at firstEndAt and its latest at endAt. The server's
	// came at peerEndAt.
	firstEndAt, endAt, peerEndAt time.Time
	// senderReported is set when the server's report on the download has come.
	senderReported bool
}

func (d *plain) receive(m *Machine, h *frame.Header, whole []byte) error {
	// An early ERROR names no test, which on a stream it need not.
	if !m.wire.owns(h) && (h.Type != frame.Error || m.maxDatagram > 0) {
		return errForeign
	}
	switch server := m.role == measure.Server; {
	case h.Type == frame.Hello && server && m.spec.Lossy:
		if m.accepted() {
			m.queue(sayAck)
		}
	case h.Type == frame.Ack && !server:
	case h.Type == frame.End && h.Flags&m.wire.inbound != 0 && m.receives() && m.phase != control.Agreed:
		return d.ended(m, h.Sequence, h.Aux1)
	case h.Type == frame.Report && !server:
		report, err := frame.DecodeBody[frame.ReportBody](whole[frame.HeaderSize:])
		switch {
		case err != nil:
			return err
		case h.Flags&frame.SenderReport != 0 && m.receives():
			d.senderReported = true
			return d.ended(m, report.Packets, report.Bytes)
		case h.Flags&frame.ReceiverReport != 0 && h.Flags&m.wire.outbound != 0 && m.sends():
			d.reported(m, report)
		default:
			return errUnexpected
		}
	case h.Type == frame.Error:
		// A late datagram draws an ERROR from a server that has already reported.
		if !m.spec.Lossy || m.peer.Receiving == nil {
			m.peerFailed(&extension.Status{Code: measure.ProtocolError, Reason: noReason})
		}
	default:
		return errUnexpected
	}
	return nil
}

func count(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

// ended takes the peer's count. Its sending time comes from its timestamps.
func (d *plain) ended(m *Machine, frames, bytes uint64) error {
	if m.peer.Sending != nil {
		return nil
	}
	sent := &measure.Sending{Packets: count(frames), Bytes: count(bytes)}
	sent.To = min(max(m.traffic.Received.SentOver, m.timeToSend(sent.Bytes)), m.longestElapsed()+m.timeToSend(int64(m.spec.PayloadSize)))
	if err := m.peerEnded(sent); err != nil || m.peerTotal == nil {
		return err
	}
	m.peer.Sending, m.peer.SentAll, d.peerEndAt = sent, true, m.arrived
	return nil
}

// reported takes the server's report on the upload. That has no arrival times, so its
// span is on our own clock.
func (d *plain) reported(m *Machine, report frame.ReportBody) {
	got := &measure.Receiving{Received: stats.Received{
		Bytes: count(report.Bytes), Packets: count(report.Packets), Lost: count(report.Lost),
		Duplicates: count(report.Duplicates), OutOfOrder: count(report.OutOfOrder),
	}}
	// Version 1.46.9 checks for the pattern even where none was sent.
	if m.spec.Verify {
		got.ValidationErrors = min(count(report.ValidationErrors), got.Packets)
		got.Valid = min(count(report.Valid), got.Packets-got.ValidationErrors)
	}
	if m.peer.Receiving != nil || !m.believes(m.checkPlainReport(got)) {
		return
	}
	// To WaterWall, one damaged sequence number makes a gap of any size.
	if got.Lost = min(got.Lost, m.traffic.Sent.Packets); report.Packets > 1 {
		got.Jitter = within(m.longestElapsed(), new(stampTime(report.JitterMicros)))
	}
	got.From = m.traffic.Sent.From
	elapsed := max(m.clock.At(m.arrived)-got.From, 0)
	got.To = got.From + elapsed - d.roundTrip(m, elapsed)
	m.peer.Receiving, m.peer.Final = got, true
}

// roundTrip returns how much of an upload's time was the way there and back. The
// handshake's one sample may include a proxy's dial, so without the transport's
// word for it, it is believed only up to a twentieth of the time.
func (d *plain) roundTrip(m *Machine, elapsed time.Duration) time.Duration {
	return min(m.spec.RTT, max(elapsed/20, m.traffic.MinRTT), max(m.arrived.Sub(d.firstEndAt), 0), elapsed)
}

func (d *plain) advance(m *Machine) {
	switch {
	case m.phase < control.Running:
	case m.role == measure.Server:
		d.advanceServer(m)
	default:
		d.advanceClient(m)
	}
}

func (d *plain) advanceServer(m *Machine) {
	sayOnce := func(due bool, say message) {
		if due && d.said&say == 0 {
			d.said |= say
			m.queue(say)
		}
	}
	sayOnce(m.sends() && m.traffic.SentAll, sayEnd|saySenderReport)
	sayOnce(m.receives() && m.traffic.Counted, sayReceiverReport)
	if !m.traffic.Over() {
		return
	}
	if m.phase = control.Reporting; m.output.flushed() {
		m.conclude(nil)
	}
}

func (d *plain) advanceClient(m *Machine) {
	if m.sends() && m.peer.Receiving == nil {
		wait := plainEndRepeat + 2*m.spec.RTT
		if m.traffic.SentAll && (d.endAt.IsZero() || m.spec.Lossy && m.Due(d.endAt.Add(wait))) {
			d.firstEndAt, d.endAt = cmp.Or(d.firstEndAt, m.Now), m.Now
			m.Due(m.Now.Add(wait))
			m.queue(sayEnd)
		}
		return
	}
	// The sender's report adds nothing to its END, but closing with it unread
	// would reset the server's socket.
	if m.traffic.Over() && (!m.receives() || d.senderReported || m.output.readErr != nil || m.Due(d.peerEndAt.Add(flow.MinStragglerWait))) {
		m.conclude(nil)
	}
}

func (d *plain) compose(m *Machine, queued message, local *measure.Report) (frames [][]byte) {
	add := func(t frame.Type, flags frame.Flags, sequence, aux1, aux2 uint64, body []byte) {
		h := m.wire.header(t, flags)
		h.Sequence, h.Time, h.Aux1, h.Aux2 = sequence, m.stamp(), aux1, aux2
		copies := 1
		if m.spec.Lossy && (t == frame.End || t == frame.Report) {
			copies = lastWordCopies
		}
		frames = append(frames, slices.Repeat([][]byte{h.Frame(body)}, copies)...)
	}
	report := func(flags frame.Flags, r frame.ReportBody) {
		r.DurationMicros = uint64(m.spec.Duration / time.Microsecond)
		add(frame.Report, flags, r.Packets, r.Bytes, r.Lost, frame.EncodeBody(r))
	}
	if queued&sayAck != 0 {
		add(frame.Ack, m.wire.flags&directionFlags, 0, uint64(helloBody(m.spec).DurationMillis), m.spec.Rate, nil)
	}
	if r := local.Receiving; queued&sayReceiverReport != 0 {
		body := frame.ReportBody{
			Bytes: uint64(r.Bytes), Packets: uint64(r.Packets), Valid: uint64(r.Valid), Lost: uint64(r.Lost),
			Duplicates: uint64(r.Duplicates), OutOfOrder: uint64(r.OutOfOrder), ValidationErrors: uint64(r.ValidationErrors),
		}
		if r.Jitter != nil {
			body.JitterMicros = uint64(*r.Jitter / time.Microsecond)
		}
		report(m.wire.inbound|frame.ReceiverReport, body)
	}
	if s := local.Sending; queued&sayEnd != 0 {
		add(frame.End, m.wire.outbound, uint64(s.Packets), uint64(s.Bytes), uint64(s.Packets), nil)
	}
	if s := local.Sending; queued&saySenderReport != 0 {
		body := frame.ReportBody{Bytes: uint64(s.Bytes), Packets: uint64(s.Packets)}
		if m.spec.Verify {
			body.Valid = body.Packets
		}
		report(m.wire.outbound|frame.SenderReport, body)
	}
	if queued&sayError != 0 && m.role == measure.Server {
		add(frame.Error, m.wire.flags&directionFlags, 0, 0, 0, nil)
	}
	return frames
}
