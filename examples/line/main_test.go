package main

import (
	"context"
	"net"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

func open() (client, server *framed, err error) {
	near, far := net.Pipe()
	return newFramed(near), newFramed(far), nil
}

func TestContract(t *testing.T) { linetest.Conform(t, open) }

func TestLosesNothing(t *testing.T) {
	linetest.Check(t, linetest.Pairs(t, open), linetest.Options{Bounds: speedtest.Bounds{MaxLoss: new(0.0)}})
}

func TestRules(t *testing.T) {
	linetest.DatagramProxy(t, func(_ *testing.T, target string) transport.Dialer {
		return transport.DialerFunc(func(context.Context) (transport.Line, error) {
			near, far := net.Pipe()
			go demo.Forward(newFramed(far), "udp", target)
			return newFramed(near), nil
		})
	}, linetest.ProxyOptions{})
}

func BenchmarkFramed(b *testing.B) {
	linetest.Benchmark(b, linetest.Pairs(b, open), speedtest.Config{})
}
