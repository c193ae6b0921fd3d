package netsim

import (
	"cmp"
	"fmt"
	"time"
)

// A Model is one link without lines, a clock or goroutines, for a caller that
// moves datagrams itself, as a relay between two devices does. It is not safe
// for concurrent use.
type Model struct {
	wire wire
	flow *flow
}

// NewModel returns a model of link that delivers by calling receive, which
// reports whether it took the datagram, and must not change it.
//
// A model has no buffers and no writes to fail, so SendBuffer, Window,
// MTURefused and OutageUnreachable are errors.
func NewModel(link Link, seed uint64, receive func(datagram []byte) bool) (*Model, error) {
	if err := cmp.Or(link.Validate(), modelKind.check(link)); err != nil {
		return nil, fmt.Errorf("netsim: %w", err)
	}
	return &Model{
		wire: wire{Link: link.withDefaults()},
		flow: newFlow(seed, 0, false, func(p *packet) bool { return receive(p.body) }),
	}, nil
}

// Send puts a copy of datagram on the link at the given time.
func (m *Model) Send(now time.Time, datagram []byte) {
	m.wire.sendDatagram(now, m.flow, m.wire.newPacket(datagram))
}

// Deliver delivers what is due by now, and returns when to call it next. It
// returns false if the link is empty.
func (m *Model) Deliver(now time.Time) (next time.Time, ok bool) {
	m.wire.deliver(now)
	return m.wire.due()
}

// Counts returns what the link has done so far.
func (m *Model) Counts() Counts { return m.wire.ledger.snapshot() }
