package spt1

import (
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

// This file is about a peer that has gone quiet.

const (
	// silentAfter is the silence, beyond two round trips, after which the peer may be gone.
	silentAfter = 3 * time.Second
	// lateBy is how much later than expected a frame must be for its absence to count.
	lateBy = 250 * time.Millisecond
	// A quiet peer is asked to answer every askGap for each stream, from minHeartbeat up
	// to maxHeartbeat.
	askGap = 5 * time.Millisecond
)

// watchSilence says when the peer is silent. On a datagram line it first asks for an
// answer, often enough that loss alone is not taken for silence. A client's asking also
// shows the server its address, if a NAT has changed that.
func (x *extended) watchSilence(m *Machine) {
	heard := m.traffic.HeardAt
	m.actions.Silent = m.Due(heard.Add(silentAfter + 2*m.spec.RTT))
	if x.asks = m.maxDatagram > 0 && m.Due(heard.Add(m.longestGap()+lateBy)); !x.asks {
		return
	}
	gap := min(max(time.Duration(m.spec.Streams)*askGap, minHeartbeat), maxHeartbeat)
	if m.Due(x.probedAt.Add(gap)) {
		x.probedAt = m.Now
		m.Due(m.Now.Add(gap))
		m.queue(sayStatus)
	}
}

// longestGap is the longest that a peer lets pass between its frames.
func (m *Machine) longestGap() time.Duration {
	gap := m.heartbeatPeriod()
	switch {
	case m.role == measure.Server || !m.traffic.HasData || m.traffic.Received.SawEnd:
		return gap
	case m.spec.Rate == 0:
		return 0
	}
	return min(gap, time.Duration(uint64(m.spec.PayloadSize)*8*uint64(time.Second)/m.spec.Rate))
}
