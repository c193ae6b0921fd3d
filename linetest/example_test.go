package linetest_test

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

// These stand for the parameter of a test and of a benchmark.
var (
	t *testing.T
	b *testing.B
)

// openTunnel stands for the code under test.
func openTunnel() (client, server net.Conn, err error) {
	client, server = net.Pipe()
	return client, server, nil
}

// This sends 64 KiB each way through a tunnel, and verifies every byte.
func Example() {
	test := func(tb testing.TB) {
		res := linetest.Check(tb, linetest.Pairs(tb, openTunnel), linetest.Options{
			Config: speedtest.Config{Streams: 1, Bytes: 64 << 10},
		})
		fmt.Println(res.Upload.Receiver.Bytes, "bytes up,", res.Download.Receiver.Bytes, "bytes down")
	}

	// Your own test passes its t. An example has none, so it borrows a benchmark's b.
	testing.Benchmark(func(b *testing.B) {
		test(b)
		b.SkipNow() // one run is enough
	})
	// Output: 65536 bytes up, 65536 bytes down
}

func ExampleProxy() {
	// relay stands for the code under test.
	relay := func(client net.Conn, target string) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		failed := make(chan bool, 2)
		pass := func(to, from net.Conn) {
			_, err := io.Copy(to, from)
			failed <- err != nil || to.(*net.TCPConn).CloseWrite() != nil
		}
		go pass(server, client)
		go pass(client, server)
		if !<-failed {
			<-failed // without this, the rule HalfClose fails
		}
	}

	linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { ln.Close() })
		go func() {
			for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
				go relay(client, target)
			}
		}()
		return transport.TCP(ln.Addr().String())
	}, linetest.ProxyOptions{})
}

// An example has no test of its own to pass to Proxy, so this lends it one.
func TestExampleProxy(test *testing.T) {
	test.Parallel()
	t = test
	ExampleProxy()
}

func ExampleCheck() {
	linetest.Check(t, linetest.Pairs(t, openTunnel), linetest.Options{})
}

func ExampleCheck_bounds() {
	linetest.Check(t, transport.UDP(linetest.Listen(t)), linetest.Options{
		Config: speedtest.Config{Streams: 1, Rate: 50 * speedtest.MbitPerSecond},
		Bounds: speedtest.Bounds{MinRate: 45 * speedtest.MbitPerSecond, MaxLoss: new(0.001)},
	})
}

func ExampleBenchmark() {
	linetest.Benchmark(b, linetest.Pairs(b, openTunnel), speedtest.Config{PayloadSize: 1400})
}

func ExampleBenchmarkDial() {
	linetest.BenchmarkDial(b, linetest.Pairs(b, openTunnel))
}

func ExampleOverhead() {
	direct := transport.TCP(linetest.Listen(b))
	linetest.Overhead(b, direct, linetest.Pairs(b, openTunnel), speedtest.Config{})
}

func ExampleConform() {
	linetest.Conform(t, openTunnel)
}
