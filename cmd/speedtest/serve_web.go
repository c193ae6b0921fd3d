package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"log"
	"log/slog"
	"net/http"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport/web"
)

const (
	// maxWebHandshakes is as many as a server allows of lines in their own handshake.
	maxWebHandshakes = 1024
	// A line keeps its request, so that must be small. net/http reads 4 KiB beyond
	// maxWebHeader, and a field takes about 100 bytes however short it is.
	maxWebHeader, maxWebFields = 4 << 10, 64
)

// webServerFlags are the part of serve that takes lines over WebSocket.
type webServerFlags struct {
	WS      routeText `name:"ws" placeholder:"ADDR" help:"Serve WebSocket on HOST:PORT or PORT, at any path; with --tls, wss. Nothing else is opened without --listen, --port or --quic."`
	WSFront []network `name:"ws-front" placeholder:"CIDR" help:"Networks of the fronts whose X-Forwarded-For is believed."`
}

// webOnly reports whether --ws is the only address asked for. A server that is put behind
// a front must not also stand open beside it.
func (c *serveCmd) webOnly() bool { return c.WS != "" && c.Listen == "" && c.Port == nil && !c.QUIC }

// serveWeb serves in the background until ctx ends, and calls stop with the error that
// ends its socket. Connections that have become lines are the server's from then on.
// It returns the URL, or "" if the flags ask for none.
func (c *serveCmd) serveWeb(ctx context.Context, server *speedtest.Server, config *tls.Config, service *service, stop func(error)) (string, error) {
	if c.WS == "" {
		if c.WSFront != nil {
			return "", usagef("--ws-front needs --ws")
		}
		return "", nil
	}
	ln, err := c.socket().ListenTCP(ctx, withHost("", string(c.WS)))
	if err != nil {
		return "", usagef("--ws: %w", err)
	}
	scheme := "ws://"
	if config != nil {
		scheme, ln = "wss://", tls.NewListener(ln, config)
	}
	logger := newLogger(service.stderr, service.gate(service.stderr, failureQuota))
	handler := &web.Handler{Server: server, Fronts: prefixes(c.WSFront), OnRefusal: func(peer string, err error) {
		logger.Warn("web request refused", "client", peer, "reason", err)
	}}
	front := newHTTPServer(ctx, maxWebHandshakes, limitFields(handler))
	front.MaxHeaderBytes, front.ErrorLog = maxWebHeader, log.New(httpLog{logger}, "", 0)
	front.SetKeepAlivesEnabled(false)
	context.AfterFunc(ctx, func() { front.Close() })
	go func() { stop(front.Serve(ln)) }()
	return scheme + ln.Addr().String(), nil
}

func limitFields(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fields := 0
		for _, values := range r.Header {
			fields += len(values)
		}
		if fields > maxWebFields {
			http.Error(w, "too many header fields", http.StatusRequestHeaderFieldsTooLarge)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// An httpLog takes what net/http prints, which is mostly failed TLS handshakes.
type httpLog struct{ log *slog.Logger }

func (l httpLog) Write(line []byte) (int, error) {
	// A health check connects and closes, and is no cause for a warning.
	if text := bytes.TrimSpace(line); !bytes.HasSuffix(text, []byte(": EOF")) {
		l.log.Warn("web connection failed", "error", string(text))
	}
	return len(line), nil
}
