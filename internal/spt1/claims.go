package spt1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

// This file holds a peer's counts against what this end has seen. One that cannot be
// true is a protocol error. No count that was read from the wire is negative.

// bytesPerNanosecond is 1 Tbit/s, which no line carries.
const bytesPerNanosecond = 125

var errStaleMilestone = errors.New("claims a milestone in an earlier status than one that lacks it")

// longestElapsed bounds any time that the peer can have measured so far.
func (m *Machine) longestElapsed() time.Duration { return meter.Longest(m.clock.At(m.arrived)) }

// largestCount bounds any count of the peer's, and leaves room to add those of all streams.
func (m *Machine) largestCount() int64 {
	return min(int64(m.longestElapsed()), math.MaxInt64/4/bytesPerNanosecond/int64(m.spec.Streams)) * bytesPerNanosecond
}

// believes reports whether a claim has no fault, and otherwise fails the line.
func (m *Machine) believes(fault error) bool {
	if fault != nil {
		m.conclude(measure.ProtocolError.Errorf("the peer %w", fault))
	}
	return fault == nil
}

// credible returns what can be true of the peer's objection. A limit is kept only if the request
// was over it, so a caller that obeys it never asks for more than it did.
func (m *Machine) credible(o measure.Objection) measure.Objection {
	if m.role == measure.Server || o.Setting.Field() == "" {
		return measure.Objection{}
	}
	spec, unlimited := m.spec.Load(), math.Inf(1)
	var asked float64
	switch o.Setting {
	case measure.DurationSetting:
		if asked = float64(spec.Warmup + spec.Duration); spec.Duration == 0 {
			asked = unlimited
		}
	case measure.RateSetting:
		asked = cmp.Or(float64(spec.Rate)*float64(spec.Streams), unlimited)
	case measure.BytesSetting:
		asked = cmp.Or(spec.DeclaredBytes(), unlimited)
	case measure.StreamsSetting:
		asked = float64(spec.Streams)
	case measure.PayloadSetting:
		asked = float64(spec.PayloadSize)
	}
	if float64(o.Limit) >= asked {
		o.Limit = 0
	}
	return o
}

// fits reports whether so many whole frames can hold so many bytes.
func (m *Machine) fits(frames, bytes int64) bool {
	return frames >= 0 && frames <= bytes && (bytes == 0 || (bytes-1)/int64(m.spec.PayloadSize) < frames)
}

// peerEnded takes the peer's final count of what it sent.
func (m *Machine) peerEnded(sent *measure.Sending) error {
	got := &m.traffic.Received
	if !m.receives() || m.peerTotal != nil {
		return nil
	}
	if !m.spec.Lossy && (sent.Packets != got.Packets || sent.Bytes != got.Bytes) {
		return fmt.Errorf("%d frames of %d bytes in all were sent, but %d of %d arrived", sent.Packets, sent.Bytes, got.Packets, got.Bytes)
	}
	if m.believes(m.checkSent(sent)) {
		m.actions.PeerEnded, m.peerTotal = sent, sent
	}
	return nil
}

// checkSent checks the peer's count of what it has sent. A plain one may outrun its rate.
func (m *Machine) checkSent(sent *measure.Sending) error {
	spec, size := m.spec, int64(m.spec.PayloadSize)
	overPace := spec.Rate > 0 && spec.Duration > 0 && !spec.Plain && (sent.Bytes-1)/size >= spec.FramesDue(spec.Duration)
	switch total := m.peerTotal; {
	case total != nil && (sent.Packets != total.Packets || sent.Bytes != total.Bytes):
		return fmt.Errorf("claims to have sent %d frames of %d bytes in all, after ending with %d of %d", sent.Packets, sent.Bytes, total.Packets, total.Bytes)
	case !m.fits(sent.Packets, sent.Bytes) || sent.Bytes > m.largestCount() || overPace || spec.Bytes > 0 && sent.Bytes > spec.Share(spec.Bytes):
		return fmt.Errorf("claims to have sent %d frames of %d bytes in all, which the test does not allow", sent.Packets, sent.Bytes)
	}
	return nil
}

// checkArrivals holds what has arrived against the peer's final count, which datagrams may
// follow. A path that damages a plain frame can shorten it unnoticed.
func (m *Machine) checkArrivals() error {
	sent, got := m.peerTotal, &m.traffic.Received
	if sent == nil {
		return nil
	}
	frames, bytes := sent.Packets-got.Packets, sent.Bytes-got.Bytes
	if frames < 0 || bytes < frames || !m.spec.Plain && (!m.fits(frames, bytes) || got.Frame > uint64(sent.Packets)) {
		return fmt.Errorf("claims to have sent %d frames of %d bytes in all, but %d of %d arrived, numbered below %d", sent.Packets, sent.Bytes, got.Packets, got.Bytes, got.Frame)
	}
	return nil
}

// mostSent returns the most that this end can have sent, with the write in progress.
func (m *Machine) mostSent() measure.Mark {
	t := m.traffic
	most := t.Sent.Mark()
	if !t.SentAll {
		most.Bytes, most.Packets = most.Bytes+t.Writing*int64(m.spec.PayloadSize), most.Packets+t.Writing
	}
	return most
}

// checkTotals checks that the peer's running totals lie between those before and the most
// that they can be. The last frame that they count may have only begun to arrive.
func (m *Machine) checkTotals(claim, before, most measure.Mark) error {
	switch {
	case claim.Bytes < before.Bytes || claim.Packets < before.Packets:
		return fmt.Errorf("claims to have received %d frames of %d bytes in all, after claiming %d of %d", claim.Packets, claim.Bytes, before.Packets, before.Bytes)
	case claim.Bytes > most.Bytes || claim.Packets > most.Packets || !m.fits(claim.Packets, max(claim.Bytes, min(claim.Packets, claim.Bytes+1))):
		return m.notSent(claim)
	case claim.Lost > m.mostSent().Packets-claim.Packets || claim.Lost > 0 && !m.spec.Lossy:
		return fmt.Errorf("claims to have lost %d frames and received %d, but %d were sent", claim.Lost, claim.Packets, m.traffic.Sent.Packets)
	}
	return nil
}

func (m *Machine) notSent(claim measure.Mark) error {
	sent := &m.traffic.Sent
	return fmt.Errorf("claims to have received %d frames of %d bytes in all and lost %d, but %d of %d were sent", claim.Packets, claim.Bytes, claim.Lost, sent.Packets, sent.Bytes)
}

// checkFinal checks that the peer's final totals account for all that was sent.
func (m *Machine) checkFinal(claim measure.Mark) error {
	if t := m.traffic; !t.SentAll || claim.Packets+claim.Lost != t.Sent.Packets || !m.fits(claim.Lost, t.Sent.Bytes-claim.Bytes) {
		return m.notSent(claim)
	}
	return nil
}

// checkDetails checks what the peer says of the frames that it received.
func (m *Machine) checkDetails(got *measure.Receiving) error {
	switch d := got.Damage; {
	case got.Valid > got.Packets-got.ValidationErrors || !m.spec.Verify && got.Valid+got.ValidationErrors > 0:
		return fmt.Errorf("claims that %d frames were intact and %d damaged, of %d", got.Valid, got.ValidationErrors, got.Packets)
	case got.OutOfOrder > got.Packets || got.Duplicates > m.largestCount() || !m.spec.Lossy && !m.spec.Plain && got.OutOfOrder+got.Duplicates > 0:
		return fmt.Errorf("claims that %d frames were out of order and %d repeated, of %d", got.OutOfOrder, got.Duplicates, got.Packets)
	case d != nil && (d.Offset < -frame.HeaderSize || d.Offset >= m.spec.PayloadSize || !d.Warmup && d.Sequence > m.mostSent().Packets):
		return fmt.Errorf("claims damage at offset %d of frame %d, which was never sent", d.Offset, d.Sequence)
	}
	return nil
}

// checkReport checks an extended peer's report, which follows m.peer.
func (m *Machine) checkReport(r *measure.Report) error {
	sent, got, before := r.Sending, r.Receiving, cmp.Or(m.peer.Receiving, new(measure.Receiving))
	switch {
	case m.receives() && (sent == nil && (r.SentAll || m.peerTotal != nil) || r.Final && !r.SentAll):
		return errors.New("does not say what it sent")
	case m.sends() && got == nil && (r.SawEnd || r.Final || m.peer.Receiving != nil):
		return errors.New("does not say what it received")
	case max(r.Probes[measure.Idle], r.Probes[measure.Loaded]) > m.largestCount():
		return fmt.Errorf("claims to have received %d probes", r.Probes)
	case got != nil && got.Heard < before.Heard:
		return fmt.Errorf("claims to have heard %d bytes, after claiming %d", got.Heard, before.Heard)
	}
	var fault error
	if sent != nil {
		fault = m.checkSent(sent)
	}
	if got != nil {
		fault = cmp.Or(fault, m.checkTotals(got.Mark(), before.Mark(), m.mostSent()), m.checkDetails(got))
	}
	if got != nil && (r.Final || r.SawEnd && !m.spec.Lossy) {
		fault = cmp.Or(fault, m.checkFinal(got.Mark()))
	}
	return fault
}

// checkPlainReport checks a plain server's report. WaterWall counts repeats among the frames
// and their bytes. Its loss, in either mode, is every gap in the sequence numbers.
func (m *Machine) checkPlainReport(got *measure.Receiving) error {
	if fault := m.checkDetails(got); fault != nil || !m.spec.Lossy {
		return cmp.Or(fault, m.checkFinal(measure.Mark{Bytes: got.Bytes, Packets: got.Packets}))
	}
	if got.Packets-got.Duplicates > m.mostSent().Packets || got.Bytes > m.largestCount() || !m.fits(got.Packets, got.Bytes) {
		return m.notSent(got.Mark())
	}
	return nil
}
