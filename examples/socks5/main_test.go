package main

import (
	"context"
	"strings"
	"testing"

	"golang.org/x/net/proxy"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

func TestProxy(t *testing.T) {
	auth, ln, target := proxy.Auth{User: "demo", Password: "example"}, demo.Listen(), linetest.Listen(t)
	defer ln.Close()
	go serveProxy(ln, auth)
	linetest.Check(t, demo.Must(throughProxy(ln.Addr().String(), auth, target)), linetest.Options{})

	wrong := demo.Must(throughProxy(ln.Addr().String(), proxy.Auth{User: "demo", Password: "wrong"}, target))
	_, err := demo.Must(speedtest.NewClient(speedtest.Config{}, wrong)).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "authentication failed") {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestRules(t *testing.T) {
	linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
		auth, ln := proxy.Auth{User: "demo", Password: "example"}, demo.Listen()
		t.Cleanup(func() { ln.Close() })
		go serveProxy(ln, auth)
		// Dial returns the TCP connection. DialContext wraps it, and hides the
		// CloseWrite and SetLinger that two rules need.
		socks := demo.Must(proxy.SOCKS5("tcp", ln.Addr().String(), &auth, proxy.Direct))
		return transport.DialerFunc(func(context.Context) (transport.Line, error) { return socks.Dial("tcp", target) })
	}, linetest.ProxyOptions{})
}
