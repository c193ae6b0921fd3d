package main

import (
	"strings"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

func TestQUIC(t *testing.T) {
	ln, pinned := listen()
	linetest.Serve(t, ln)
	addr := ln.Addr().String()
	for _, mode := range []quic.Mode{quic.Streams, quic.Datagrams} {
		res := linetest.Check(t, quic.Dialer(addr, mode, pinned), linetest.Options{})
		if res.Upload.Path == nil || res.Download.Path == nil {
			t.Errorf("mode %v: the result lacks QUIC's own figures", mode)
		}
	}

	for want, c := range map[string]*speedtest.Client{
		"certificate": demo.Must(speedtest.NewClient(speedtest.Config{}, quic.Dialer(addr, quic.Streams, nil))),
		"too large":   demo.Must(speedtest.NewClient(speedtest.Config{PayloadSize: 2000}, quic.Dialer(addr, quic.Datagrams, pinned))),
	} {
		if _, err := c.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func startTunnel(mode quic.Mode, network string) func(*testing.T, string) transport.Dialer {
	return func(t *testing.T, target string) transport.Dialer {
		ln, pinned := listen()
		t.Cleanup(func() { ln.Close() })
		go demo.ForwardAll(ln, network, target)
		return quic.Dialer(ln.Addr().String(), mode, pinned)
	}
}

func TestStreamRules(t *testing.T) {
	// QUIC tells the peer of a new stream only with its first bytes.
	linetest.Proxy(t, startTunnel(quic.Streams, "tcp"), linetest.ProxyOptions{Skip: []string{"ServerFirst"}})
}

func TestDatagramRules(t *testing.T) {
	linetest.DatagramProxy(t, startTunnel(quic.Datagrams, "udp"), linetest.ProxyOptions{})
}
