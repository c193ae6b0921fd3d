package main

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serveHTTP serves up to maxConns connections in the background until the server is
// closed, and calls stop with the error that ends it. Requests end when ctx does.
// There is no authentication, so a bare port is one on loopback.
func serveHTTP(ctx context.Context, address string, maxConns int, handler http.Handler, stop func(error)) (*http.Server, net.Addr, error) {
	ln, err := new(net.ListenConfig).Listen(ctx, "tcp", withHost("127.0.0.1", address))
	if err != nil {
		return nil, nil, err
	}
	server := newHTTPServer(ctx, maxConns, handler)
	go func() { stop(server.Serve(ln)) }()
	return server, ln.Addr(), nil
}

// newHTTPServer returns a server whose connections are bounded in number, size and time.
func newHTTPServer(ctx context.Context, maxConns int, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:        handler,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnState:      (&connLimit{max: maxConns}).track,
		MaxHeaderBytes: 16 << 10,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second, // a probe sets its own
		IdleTimeout:    2 * time.Minute,  // Prometheus scrapes each minute by default
	}
}

// A connLimit closes a connection to make room for a new one. Making the new one
// wait instead would let idle connections lock a scraper out.
type connLimit struct {
	max int

	mu           sync.Mutex
	idle, active []net.Conn // oldest first
}

func (l *connLimit) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.forget(conn); !known && state != http.StateNew {
		return
	}
	if len(l.idle)+len(l.active) >= l.max {
		var victim net.Conn
		if len(l.idle) > 0 {
			victim = l.idle[0]
		} else {
			victim = l.active[len(l.active)-1] // the oldest may be running a test
		}
		l.forget(victim)
		victim.Close()
	}
	switch state {
	case http.StateNew, http.StateIdle:
		l.idle = append(l.idle, conn)
	case http.StateActive:
		l.active = append(l.active, conn)
	}
}

func (l *connLimit) forget(conn net.Conn) (known bool) {
	for _, conns := range []*[]net.Conn{&l.idle, &l.active} {
		if i := slices.Index(*conns, conn); i >= 0 {
			*conns, known = slices.Delete(*conns, i, i+1), true
		}
	}
	return known
}

// metricsHandler serves some collectors' metrics beside those of the process.
func metricsHandler(own ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(append(own, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))...)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
