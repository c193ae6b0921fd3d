package engine

import (
	"cmp"
	"time"

	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/stats"
)

// An Account is what both ends know of a line. What a plain peer has said is put
// in the same form.
type Account struct {
	Local, Peer extension.Status
	// LocalDrops counts the overflows of this end's socket, or is nil.
	LocalDrops *int64
}

// Account returns the figures so far, or once Run has returned the final ones.
// It may be called from any goroutine.
func (e *Endpoint) Account() Account { return e.account(false) }

func (e *Endpoint) account(final bool) Account {
	e.refreshPath()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.final != nil {
		return *e.final
	}
	return Account{Local: *e.status(final), Peer: e.peer, LocalDrops: e.localDrops()}
}

// refreshPath may call into the caller's line, so it must not hold the lock.
func (e *Endpoint) refreshPath() {
	if e.sender == nil || e.stopped.Load() {
		return
	}
	path := e.link.path()
	e.mu.Lock()
	defer e.mu.Unlock()
	if path != nil && e.basePath != nil {
		e.lastPath = pathSince(*path, e.basePath)
	}
}

// startPath keeps the handshake and the warm-up out of the transport's figures.
func (e *Endpoint) startPath() {
	path := e.link.path()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.basePath = cmp.Or(path, new(stats.Path))
}

func pathSince(now stats.Path, base *stats.Path) *stats.Path {
	since := func(now, base *time.Duration) *time.Duration {
		if now == nil || base == nil {
			return now
		}
		return new(max(*now-*base, 0))
	}
	now.Retransmits = max(now.Retransmits-base.Retransmits, 0)
	now.Segments = max(now.Segments-base.Segments, 0)
	now.Busy = since(now.Busy, base.Busy)
	now.ReceiveWindowLimited = since(now.ReceiveWindowLimited, base.ReceiveWindowLimited)
	now.SendBufferLimited = since(now.SendBufferLimited, base.SendBufferLimited)
	return &now
}

func (e *Endpoint) localDrops() *int64 {
	if e.link.udp != nil {
		if drops, ok := e.link.udp.Drops(); ok {
			return new(max(drops-e.baseDrops, 0))
		}
	}
	return nil
}

// startDrops makes the socket's drops count from now.
func (e *Endpoint) startDrops() {
	if e.link.udp != nil {
		e.baseDrops, _ = e.link.udp.Drops()
	}
}

// status needs the lock.
func (e *Endpoint) status(final bool) *extension.Status {
	s := &extension.Status{Reached: e.reached, Path: e.lastPath, Retreat: e.link.retreat(), Evidence: e.witness.Evidence}
	if s.Retreat == "" && e.purse.lacksTable {
		s.Retreat = "no memory was left for a table of the pattern"
	}
	if e.sender != nil {
		sent, _ := e.sender.account()
		if e.link.udp != nil {
			sent.LocalDrops = e.link.udpSend.Dropped()
			sent.MaxDatagram, _ = e.link.udp.PathMTU()
		}
		s.Sending = &sent
	}
	if e.receiver != nil {
		s.Receiving = e.receiver.account(e.link.idle, e.params.RTT, final)
		s.Receiving.Stray = e.strays
		s.Receiving.LocalDrops = e.localDrops()
	}
	if e.probes != nil {
		s.IdleProbes, s.LoadedProbes = e.probes.rounds[Idle].distinct, e.probes.rounds[Loaded].distinct
	}
	return s
}

// SenderPath returns the newest figures from the transport of this end's sender,
// or of the peer's. It may be called from any goroutine.
func (e *Endpoint) SenderPath(local bool) *stats.Path {
	if local {
		e.refreshPath()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if local {
		return e.lastPath
	}
	return e.peer.Path
}
