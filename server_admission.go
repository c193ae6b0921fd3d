package speedtest

import (
	"cmp"
	"container/list"
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/lineconn"
)

const (
	// maxWaiting bounds the lines from real addresses that are not running a
	// test: those in their handshake, being refused, or closing.
	maxWaiting = 2048
	// maxUnproven bounds the lines whose address may be forged, and maxStrangers
	// their goroutines, which outlive eviction by a moment.
	maxUnproven  = 256
	maxStrangers = 4 * maxUnproven
)

var errEvicted = engine.Fail(extension.Busy, "the line gave way to a newer one")

// admission decides which lines a server has room for. Lines that cost their
// client nothing live in pools that drop their oldest, so that a flood of them
// displaces only its own kind.
type admission struct {
	limits    Limits
	trusted   []netip.Prefix
	strangers engine.Budget

	mu        sync.Mutex
	waiting   list.List
	unproven  list.List // those that have carried no DATA, which go first
	flowing   list.List // the other unproven ones
	running   int
	byAddress map[netip.Prefix]int
	buffers   int64
	tests     tests
}

// A place is what one line holds. The admission's lock guards it.
type place struct {
	link  *engine.Link
	evict context.CancelCauseFunc

	pool    *list.List
	element *list.Element
	running bool
	address netip.Prefix
	buffers int64
	test    *sharedTest
	hasTurn bool
}

func (a *admission) init(limits Limits, trusted []netip.Prefix) {
	a.limits, a.trusted = limits, trusted
	a.byAddress, a.tests.byKey = map[netip.Prefix]int{}, map[testKey]*sharedTest{}
}

// wait gives up whatever the line holds, for a place in a pool.
func (a *admission) wait(p *place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.release(p)
	a.tests.leave(p)
	if p.link.Unproven() {
		a.enqueue(p, &a.unproven)
		a.trim(maxUnproven, &a.unproven, &a.flowing)
	} else {
		a.enqueue(p, &a.waiting)
		a.trim(maxWaiting, &a.waiting)
	}
}

// admit gives a request a place to run in, or returns why not.
func (a *admission) admit(p *place, params *engine.Params) error {
	ip := ipOf(p.link)
	if err := a.limits.refuse(params, ip.IsValid()); err != nil {
		return err
	}
	if p.link.Unproven() {
		return a.admitUnproven(p, params, ip)
	}
	address := lineconn.Origin(ip)
	buffers := 2 * int64(params.SocketBuffer)

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.running >= a.limits.MaxLines:
		return engine.Fail(extension.Busy, "it is running its limit of %d lines", a.limits.MaxLines)
	case ip.IsValid() && a.byAddress[address] >= a.limits.MaxLinesPerAddress:
		return engine.Fail(extension.Busy, "it is running its limit of %d lines for this address", a.limits.MaxLinesPerAddress)
	case buffers > a.limits.MaxSocketBuffers-a.buffers:
		return engine.Fail(extension.Busy, "other tests hold its %d bytes of socket buffers", a.limits.MaxSocketBuffers)
	}
	if err := a.tests.join(p, params, address, a.limits.MaxTests); err != nil {
		return err
	}
	a.release(p)
	p.running, p.address, p.buffers = true, address, buffers
	a.running++
	a.byAddress[address]++
	a.buffers += buffers
	return nil
}

// admitUnproven leaves the line in its pool, and holds it to the limit on lines
// without letting it take a proven line's place.
func (a *admission) admitUnproven(p *place, params *engine.Params, ip netip.Addr) error {
	download := params.Has(frame.Download)
	if download && !slices.ContainsFunc(a.trusted, func(network netip.Prefix) bool { return network.Contains(ip) }) {
		return engine.Fail(extension.Refused, "a plain client cannot prove its address, so its UDP download could flood someone else; "+
			"to allow it, list its network in Server.Trusted (--trust on the command line)")
	}
	if err := a.joinUnproven(p, params, ip); err != nil {
		return err
	}
	if download {
		p.link.Trust()
		a.promote(p)
	}
	return nil
}

func (a *admission) joinUnproven(p *place, params *engine.Params, ip netip.Addr) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running+a.flowing.Len() >= a.limits.MaxLines {
		return engine.Fail(extension.Busy, "it is running its limit of %d lines", a.limits.MaxLines)
	}
	return a.tests.join(p, params, lineconn.Origin(ip), a.limits.MaxTests)
}

// promote notes that an unproven line is carrying DATA.
func (a *admission) promote(p *place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.pool == &a.unproven {
		a.release(p)
		a.enqueue(p, &a.flowing)
	}
}

// retire frees the place of a line that has only its last report left to give.
func (a *admission) retire(p *place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tests.endTurn(p)
	switch {
	case p.running:
		a.release(p)
		a.enqueue(p, &a.waiting)
		a.trim(maxWaiting, &a.waiting)
	case p.pool == &a.flowing:
		a.release(p)
		a.enqueue(p, &a.unproven)
	}
}

func (a *admission) leave(p *place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.release(p)
	a.tests.leave(p)
}

// otherTraffic returns the payload that all tests but that of a place have moved.
func (a *admission) otherTraffic(p *place) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tests.movedByOthers(p.test)
}

func (a *admission) active() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.running + a.flowing.Len()
}

func (a *admission) enqueue(p *place, pool *list.List) { p.pool, p.element = pool, pool.PushBack(p) }

// trim makes room for the newest line of the first pool, from the oldest of that
// pool or else of the second.
func (a *admission) trim(limit int, pools ...*list.List) {
	first, last := pools[0], pools[len(pools)-1]
	size := first.Len()
	if last != first {
		size += last.Len()
	}
	if size <= limit {
		return
	}
	oldest := first.Front()
	if first.Len() == 1 {
		oldest = cmp.Or(last.Front(), oldest)
	}
	p := oldest.Value.(*place)
	a.release(p)
	p.evict(errEvicted)
}

func (a *admission) release(p *place) {
	if p.pool != nil {
		p.pool.Remove(p.element)
		p.pool = nil
	}
	if p.running {
		p.running = false
		a.running--
		a.buffers -= p.buffers
		if a.byAddress[p.address]--; a.byAddress[p.address] == 0 {
			delete(a.byAddress, p.address)
		}
	}
}

// ipOf returns the client's IP address, or the zero Addr if it has none.
func ipOf(link *engine.Link) netip.Addr {
	if link.Addr == nil {
		return netip.Addr{}
	}
	address, _ := netip.ParseAddrPort(link.Addr.String())
	return address.Addr().Unmap().WithZone("")
}
