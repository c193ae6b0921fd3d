package netsim

import "time"

// SetLinks replaces both links from now on. To schedule a change, call it from
// [time.AfterFunc]. It changes nothing if a field is bad, or if an open line
// would ignore a setting, and its error names the field.
//
// Packets that are past the bottleneck keep their times. Those in the queue
// leave at the new Rate and take the new Delay. If an Outage begins, or the new
// Queue is too short for them, datagrams are dropped, and a stream's segments
// go back to their sender and count as Sent only when they are sent again.
func (p *Path) SetLinks(up, down Link) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	config := Config{Up: up, Down: down, Seed: p.config.Seed}
	if err := config.check(Link.Validate); err != nil {
		return err
	}
	lines := p.openLines()
	for _, l := range lines {
		if err := config.check(l.kind.check); err != nil {
			return err
		}
	}
	now := time.Now()
	p.advance(now)
	p.config = config
	p.up.change(now, up.withDefaults())
	p.down.change(now, down.withDefaults())
	for _, l := range lines {
		if l.follow != nil {
			l.follow(now)
		}
	}
	p.advance(now)
	return nil
}

// Rebind does what a NAT beside the clients does when it forgets its mappings.
// Each open line gets a new port as the server sees it, and with newHost a new
// IP address too, which later lines share. A client's LocalAddr stays the same.
//
//   - A line of [Path.ListenPacket] goes on from its new address. What the server
//     sends to the old one, or has in flight to it, is a [ReceiverDrop].
//   - Any other datagram line has a server end that is connected to the old
//     address. Only what the client has already sent arrives. All else is a
//     ReceiverDrop, and neither end is told, even of a close.
//   - A stream is reset. At both ends, writes fail with [syscall.ECONNRESET], and
//     so do reads after what has already arrived.
func (p *Path) Rebind(newHost bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance(time.Now())
	if newHost {
		p.newHosts++
	}
	for _, packet := range p.down.inFlight {
		packet.stale = true
	}
	for _, l := range p.openLines() {
		l.rebind()
	}
}
