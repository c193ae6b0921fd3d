package line

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/lineconn"
)

var errHandshakeStuck = errors.New("the connection opened, but its TLS handshake did not finish; " +
	"a handshake has the first large packets, so an MTU black hole on the path is a likely cause")

// WatchStages returns a context for dials, and a function that says where they are stuck
// if that is in DNS, at a proxy or other hop, or in a TLS handshake. Otherwise it returns nil.
//
// Package net reports its look-ups to any [httptrace.ClientTrace], as transport.TLS does
// its handshakes.
func WatchStages(ctx context.Context) (_ context.Context, stuck func() error) {
	var stage, hop atomic.Pointer[error]
	enter := func(err error) { stage.Store(&err) }
	leave := func() {
		if ctx.Err() == nil { // or else the stage was cut short
			enter(nil)
		}
	}
	enter(nil)
	hop.Store(new(error))
	watched := lineconn.WatchHops(ctx, func(err error) { hop.Store(&err) })
	return httptrace.WithClientTrace(watched, &httptrace.ClientTrace{
			DNSStart: func(info httptrace.DNSStartInfo) {
				enter(&net.DNSError{Name: info.Host, Err: "no answer from DNS", IsTimeout: true})
			},
			DNSDone:           func(httptrace.DNSDoneInfo) { leave() },
			TLSHandshakeStart: func() { enter(errHandshakeStuck) },
			TLSHandshakeDone:  func(tls.ConnectionState, error) { leave() },
		}), func() error {
			if errors.Is(*stage.Load(), errHandshakeStuck) { // which a silent hop explains better
				return cmp.Or(*hop.Load(), errHandshakeStuck)
			}
			return cmp.Or(*stage.Load(), *hop.Load())
		}
}
