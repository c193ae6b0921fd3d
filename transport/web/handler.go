package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/gobwas/ws"

	"github.com/speedtest/speedtest"
)

// A Handler serves one line of a test for each request, on any path.
//
// The server's Admit sees the values of the request's context. A line outlasts that
// context, and the timeouts and Shutdown of the [http.Server]: the Server's limits
// bound it, and its own Shutdown or Close ends it.
type Handler struct {
	Server *speedtest.Server
	// Fronts lists the networks whose X-Forwarded-For is believed. Each must add
	// the address that it was called from to that header. Loopback needs listing too.
	Fronts []netip.Prefix
	// OnRefusal, if set, is told of each request that did not become a line. Anyone
	// can cause those. The Server reports what happens on a line.
	OnRefusal func(peer string, err error)
}

// ServeHTTP returns when the line has ended.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	peer := peerOf(r, h.Fronts)
	if line, err := Accept(w, r); err == nil {
		_, _ = h.Server.ServeLineFrom(context.WithoutCancel(r.Context()), line, peer) // its callbacks and log get these
	} else if h.OnRefusal != nil {
		h.OnRefusal(peer, err)
	}
}

var (
	errNoUpgrade = errors.New("this is a speed test's WebSocket: give its ws:// or wss:// URL to \"speedtest run\". " +
		"A front must use HTTP/1.1, and pass on the Upgrade and Connection headers")
	errOrigin = errors.New("a page from another origin may not run a test here")
)

// Accept turns a request into the server's end of a line, for a caller that wants the
// line itself. If it fails, it has answered the request with the reason.
func Accept(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	refuse := func(status int, err error) (net.Conn, error) {
		http.Error(w, err.Error(), status)
		return nil, err
	}
	switch {
	case r.ProtoMajor > 1:
		return refuse(http.StatusHTTPVersionNotSupported, errNoUpgrade)
	case !strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		w.Header().Set("Upgrade", "websocket")
		w.Header().Set("Connection", "Upgrade")
		return refuse(http.StatusUpgradeRequired, errNoUpgrade)
	case !sameOrigin(r):
		return refuse(http.StatusForbidden, errOrigin)
	}
	// Upgrade clears the deadlines, and agrees to no extension.
	conn, buffers, _, err := ws.HTTPUpgrader{Header: w.Header()}.Upgrade(r, w)
	if errors.Is(err, ws.ErrNotHijacker) {
		return nil, errors.New("WebSocket: a middleware's http.ResponseWriter needs an Unwrap or Hijack method")
	} else if err != nil {
		if conn != nil {
			conn.Close()
		}
		return nil, fmt.Errorf("WebSocket: %w", err)
	}
	return newLine(conn, buffers.Reader, buffers.Writer, ws.StateServerSide), nil
}

// sameOrigin keeps another site's pages from spending their visitors' credentials
// and bandwidth here. Only browsers send an Origin.
func sameOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	return origin == "" || err == nil && strings.EqualFold(u.Host, r.Host)
}
