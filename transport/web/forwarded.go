package web

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// peerOf returns whom a request counts against. Each front vouches only for the entry
// that it added to X-Forwarded-For, so this walks from the right until it leaves the
// fronts. If an entry is no address, the front that added it stands for its client.
func peerOf(r *http.Request, fronts []netip.Prefix) string {
	peer, ip := r.RemoteAddr, parseHop(r.RemoteAddr)
	isFront := func(network netip.Prefix) bool { return network.Contains(ip) }
	for hops := strings.Join(r.Header.Values("X-Forwarded-For"), ","); slices.ContainsFunc(fronts, isFront); {
		comma := strings.LastIndexByte(hops, ',')
		if ip = parseHop(hops[comma+1:]); ip.IsValid() {
			peer, hops = ip.String(), hops[:max(comma, 0)]
		}
	}
	return peer
}

// parseHop takes an address with or without a port. For anything else it returns the
// zero Addr, which no network contains.
func parseHop(text string) netip.Addr {
	text = strings.TrimSpace(text)
	ip, _ := netip.ParseAddr(strings.Trim(text, "[]"))
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}
