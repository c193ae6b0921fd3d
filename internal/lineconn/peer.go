package lineconn

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/speedtest/speedtest/internal/sock"
)

// DialerName returns what a dialer calls its path, or "" if it does not say.
func DialerName(dialer any) string {
	if named, ok := dialer.(fmt.Stringer); ok {
		return named.String()
	}
	return ""
}

// Privacy is true of a dialer that opens a new socket for each line, and lets
// nothing else hold it. No other module can name the type, and so make that promise
// by accident.
type Privacy bool

// IsPrivate reports whether a dialer has [Privacy].
func IsPrivate(dialer any) bool {
	d, ok := dialer.(interface{ Privacy() Privacy })
	return ok && bool(d.Privacy())
}

// WithCongestion is [sock.WithCongestion] for a dialer with [Privacy]. Any other
// might open a socket that is not the test's to change.
func WithCongestion(ctx context.Context, dialer any, name string) context.Context {
	if !IsPrivate(dialer) {
		return ctx
	}
	return sock.WithCongestion(ctx, name)
}

// LayerName names a layer together with the path of the dialer under it.
func LayerName(layer string, under any) string {
	if name := DialerName(under); name != "" {
		return layer + " over " + name
	}
	return layer
}

// Origin returns the addresses that the holder of ip can be assumed to have: one
// of IPv4, or a /64 of IPv6. It is the zero Prefix for the zero Addr.
func Origin(ip netip.Addr) netip.Prefix {
	ip = ip.Unmap()
	origin, _ := ip.Prefix(min(ip.BitLen(), 64)) // the length is in range
	return origin
}
