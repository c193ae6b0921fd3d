// Package transport opens the connections, called lines, that a speed test runs
// over.
//
// A [Line] is any io.ReadWriteCloser. A [Dialer] opens one line for each stream
// of a test. [TCP], [UDP] and [Unix] return dialers of kernel sockets, and [Socket]
// adds socket options. [TLS] adds encryption to any dialer of byte streams.
//
// To test over another network stack, pick the adapter for what you have:
//
//	a function like net.Dialer.DialContext   [DialContext]
//	a function like net.Listener.Accept      [Listener]
//	a line that is already open              [Single]
//	a net.PacketConn                         [PacketLine]
//	lines that carry datagrams               [Datagrams], [DatagramListener], [AsDatagrams]
//
// Layers and adapters preserve the capabilities of the line that they wrap: its
// datagram size limit, batching, statistics, addresses and deadlines. This
// package's dialers implement [fmt.Stringer], and results name the path by that
// string.
package transport
