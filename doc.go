// Package speedtest measures any path that a Go program can open: throughput,
// loss, jitter, latency, and whether the bytes arrive intact.
//
// A test runs over lines. A line is one open connection between a client and a
// server, and can be any [io.ReadWriteCloser]. A [Server] answers on a
// [net.Listener], a [net.PacketConn] or a single line. A [Client] opens its lines
// with a [transport.Dialer], so the path may be TCP, UDP, TLS, QUIC, a proxy, or
// your own tunnel:
//
//	client, err := speedtest.NewClient(speedtest.Config{Verify: true}, transport.TCP(addr))
//	if err != nil {
//		return err
//	}
//	res, err := client.Run(ctx)
//	fmt.Println(res.Upload.Rate)
//
// The rates in a [Result] are measured by the receiver. A test ends when the last
// data has arrived, however deep the buffers on the way. A figure that could not
// be measured is absent, never zero. [Ping] measures latency without load.
//
// The protocol is SPT1, the speed-test protocol of the WaterWall tunnel, so
// WaterWall can be the other end. When both ends use this package, they use an
// extension that supports more kinds of test. A peer without the extension is
// called a plain peer.
package speedtest
