package proxy

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/eyeballs"
)

// A target is the address that one dialer asks the proxy for.
type target struct {
	addr string
	// local is set if the name is looked up here. The fields below are then its
	// addresses, and the one that last answered.
	local    bool
	resolved atomic.Pointer[[]netip.AddrPort]
	answered atomic.Pointer[string]
}

func (p *Proxy) target(addr string) *target { return &target{addr: addr, local: p.scheme == "socks5"} }

// resolve gives addresses of both families: the proxy may have one that this host lacks.
func (t *target) resolve(ctx context.Context) ([]netip.AddrPort, error) {
	addrs, err := eyeballs.Resolve(ctx, "udp", t.addr)
	if err == nil {
		t.resolved.Store(new(slices.Clone(addrs)))
	}
	return addrs, err
}

// reach returns the first connection that try makes to one of the target's addresses.
// With again, it is a further line of a test, which must find the same server and
// spend no time on DNS.
func (t *target) reach(ctx context.Context, again bool, try func(context.Context, string) (net.Conn, error)) (net.Conn, error) {
	if !t.local {
		return try(ctx, t.addr)
	}
	if last := t.answered.Load(); again && last != nil {
		return try(ctx, *last)
	}
	addrs, err := t.resolve(ctx)
	if err != nil {
		return nil, err
	}
	type reached struct {
		net.Conn
		addr string
	}
	first, err := eyeballs.Race(ctx, len(addrs), func(ctx context.Context, i int) (reached, error) {
		c, err := try(ctx, addrs[i].String())
		return reached{c, addrs[i].String()}, err
	}, func(late reached) { late.Close() })
	if err == nil {
		t.answered.Store(&first.addr)
	}
	return first.Conn, err
}

// choose returns where a datagram line is to send. A test presets one of the addresses
// from resolve while it tries each, and later the peer of a line's socket, which is a relay.
func (t *target) choose(ctx context.Context, preset netip.AddrPort) (string, error) {
	switch resolved, last := t.resolved.Load(), t.answered.Load(); {
	case !t.local:
		return t.addr, nil
	case resolved != nil && slices.Contains(*resolved, preset):
		return preset.String(), nil
	case preset.IsValid() && last != nil:
		return *last, nil
	}
	addrs, err := t.resolve(ctx)
	if err != nil {
		return "", err
	}
	return addrs[0].String(), nil
}
