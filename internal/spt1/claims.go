package spt1

import (
	"fmt"

	"github.com/speedtest/speedtest/internal/measure"
)

// This file holds what a peer says of the traffic against what this end has seen.

// peerEnded takes the peer's final count of what it sent.
func (m *Machine) peerEnded(sent *measure.Sending) error {
	got := &m.traffic.Received
	if !m.receives() || got.SawEnd {
		return nil
	}
	if !m.spec.Lossy && (sent.Packets != got.Packets || sent.Bytes != got.Bytes) {
		return fmt.Errorf("%d frames of %d bytes in all were sent, but %d of %d arrived", sent.Packets, sent.Bytes, got.Packets, got.Bytes)
	}
	m.actions.PeerEnded = sent
	return nil
}

// believes reports whether the peer can have received the totals in claim, after those
// in before. If not, it fails the line. Final totals on a line that loses nothing must
// be all that was sent.
func (m *Machine) believes(claim, before measure.Mark, final bool) bool {
	t := m.traffic
	most := t.Sent.Mark()
	if !t.SentAll && !final {
		most.Bytes, most.Packets = most.Bytes+t.Writing*int64(m.spec.PayloadSize), most.Packets+t.Writing
	}
	switch {
	case claim.Bytes < before.Bytes || claim.Packets < before.Packets:
		m.conclude(measure.ProtocolError.Errorf("the peer claims to have received %d frames of %d bytes in all, after claiming %d of %d",
			claim.Packets, claim.Bytes, before.Packets, before.Bytes))
	case claim.Bytes > most.Bytes || claim.Packets > most.Packets || final && !m.spec.Lossy && (claim.Bytes != most.Bytes || claim.Packets != most.Packets):
		m.conclude(measure.ProtocolError.Errorf("the peer claims to have received %d frames of %d bytes in all, but %d of %d were sent",
			claim.Packets, claim.Bytes, t.Sent.Packets, t.Sent.Bytes))
	default:
		return true
	}
	return false
}
