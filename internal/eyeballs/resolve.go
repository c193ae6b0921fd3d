// Package eyeballs is Happy Eyeballs (RFC 8305) for protocols whose connect
// sends nothing, so that only an answer shows which of a name's addresses works.
package eyeballs

import (
	"context"
	"net"
	"net/netip"
	"slices"
)

// Resolve returns the addresses of a "host:port" in the order to try: the
// system's favourite first, and then each family in turn. There is at least one.
// The network is "udp", "udp4" or "udp6". An empty or unspecified host is this
// machine, as it is for [net.Dial].
func Resolve(ctx context.Context, network, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	ips, err := lookup(ctx, network, host)
	if err != nil {
		return nil, err
	}
	var addrs []netip.AddrPort
	for _, ip := range ips {
		addr := netip.AddrPortFrom(ip.Unmap(), uint16(port))
		if is4 := addr.Addr().Is4(); (network == "udp" || is4 == (network == "udp4")) && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == 0 {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: host}
	}
	return interleave(addrs), nil
}

func lookup(ctx context.Context, network, host string) ([]netip.Addr, error) {
	local4, local6 := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()
	switch ip, err := netip.ParseAddr(host); {
	case host == "" && network == "udp6":
		return []netip.Addr{local6}, nil
	case host == "" || ip.Unmap() == netip.IPv4Unspecified():
		return []netip.Addr{local4}, nil
	case ip == netip.IPv6Unspecified():
		return []netip.Addr{local6, local4}, nil
	case err == nil:
		return []netip.Addr{ip}, nil
	case network == "udp4":
		return net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	}
	found, err := net.DefaultResolver.LookupIPAddr(ctx, host) // LookupNetIP drops zones
	ips := make([]netip.Addr, len(found))
	for i, a := range found {
		ip, _ := netip.AddrFromSlice(a.IP)
		ips[i] = ip.WithZone(a.Zone)
	}
	return ips, err
}

// interleave reorders addrs so that the families alternate while both last.
func interleave(addrs []netip.AddrPort) []netip.AddrPort {
	for i := 1; i < len(addrs); i++ {
		last := addrs[i-1].Addr().Is4()
		if j := slices.IndexFunc(addrs[i:], func(a netip.AddrPort) bool { return a.Addr().Is4() != last }); j > 0 {
			next := addrs[i+j]
			copy(addrs[i+1:], addrs[i:i+j])
			addrs[i] = next
		}
	}
	return addrs
}
