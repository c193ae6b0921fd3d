package main

import (
	"net"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

// startRelay returns a dialer that reaches target through a relay.
func startRelay(tb testing.TB, target string) transport.Dialer {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { ln.Close() })
	go func() { _ = relay(ln, target) }()
	return transport.TCP(ln.Addr().String())
}

func TestRelay(t *testing.T) {
	linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
		return startRelay(t, target)
	}, linetest.ProxyOptions{})
}

func TestRelayUnderLoad(t *testing.T) {
	linetest.Check(t, startRelay(t, linetest.Listen(t)), linetest.Options{})
}

func BenchmarkRelay(b *testing.B) {
	linetest.Benchmark(b, startRelay(b, linetest.Listen(b)), speedtest.Config{})
}

func BenchmarkRelayOverhead(b *testing.B) {
	target := linetest.Listen(b)
	linetest.Overhead(b, transport.TCP(target), startRelay(b, target), speedtest.Config{})
}

func BenchmarkRelayDial(b *testing.B) {
	linetest.BenchmarkDial(b, startRelay(b, linetest.Listen(b)))
}
