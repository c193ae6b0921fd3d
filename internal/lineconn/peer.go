package lineconn

import "net/netip"

// Origin returns the addresses that the holder of ip can be assumed to have: one
// of IPv4, or a /64 of IPv6. It is the zero Prefix for the zero Addr.
func Origin(ip netip.Addr) netip.Prefix {
	ip = ip.Unmap()
	origin, _ := ip.Prefix(min(ip.BitLen(), 64)) // the length is in range
	return origin
}
