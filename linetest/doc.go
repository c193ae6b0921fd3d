// Package linetest tests and benchmarks a proxy, multiplexer or tunnel from
// go test.
//
// [Proxy] checks that a proxy follows rules of behaviour: for example, that it
// forwards a half-close, applies back-pressure and leaks nothing. It plays both
// the client and the target, and starts a new proxy for each rule.
// [DatagramProxy] does the same for UDP.
//
//	func TestRelay(t *testing.T) {
//		linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
//			return transport.TCP(startRelay(t, target))
//		}, linetest.ProxyOptions{})
//	}
//
// [Check] sends verified traffic through a tunnel. It needs a dialer whose
// connections, called lines, cross the tunnel and end at a speedtest server.
// [Listen] starts a server and returns an address for a proxy to forward to.
// [Serve] and [ServePacket] start a server on the tunnel's own listener or socket.
// [Pairs] is for a tunnel that creates both ends of a line at once.
//
//	func TestRelayUnderLoad(t *testing.T) {
//		relay := startRelay(t, linetest.Listen(t))
//		linetest.Check(t, transport.TCP(relay), linetest.Options{})
//	}
//
// [Benchmark], [Overhead] and [BenchmarkDial] take the same kind of dialer, and
// measure the tunnel under go test -bench. [Conform] checks that your own
// connection type keeps the contract of [transport.Line].
//
// A tunnel that stalls fails the test instead of hanging it. Like
// [testing.T.Fatal], these functions must be called from the test's goroutine.
package linetest
