// Package linetest tests and benchmarks a proxy, multiplexer or tunnel from
// go test.
//
// [Proxy] holds a proxy to rules of behaviour, such as passing a half-close on,
// pushing back and leaking nothing. It scripts the target, and starts a new proxy
// for each rule. [DatagramProxy] does the same for UDP.
//
//	func TestRelay(t *testing.T) {
//		linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
//			return transport.TCP(startRelay(t, target))
//		}, linetest.ProxyOptions{})
//	}
//
// For load, get a dialer whose lines cross the tunnel and end at a speed test
// server. [Listen] gives an address for a proxy to point at, [Serve] and
// [ServePacket] serve the tunnel's own far end, and [Pairs] suits a tunnel that
// yields both ends of a line at once. Then one call does the rest:
//
//	func TestRelayUnderLoad(t *testing.T) {
//		relay := startRelay(t, linetest.Listen(t))
//		linetest.Check(t, transport.TCP(relay), linetest.Options{})
//	}
//
// [Benchmark], [Overhead] and [BenchmarkDial] do the same for go test -bench, and
// [Conform] holds a line of the caller's own to the contract of [transport.Line].
//
// A tunnel that stalls fails the test and never hangs it. The functions that
// fail a test must be called from its goroutine, as [testing.T.Fatal] must.
package linetest
