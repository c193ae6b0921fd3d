// Package irtt is a client and a server for version 1 of the protocol of the
// irtt program (Isochronous Round-Trip Tester). It is an independent
// implementation. It measures latency, jitter and loss with the same code as
// package speedtest's own latency tests.
//
//	summary, err := irtt.Ping(ctx, irtt.Config{
//		Interval: 20 * time.Millisecond,
//		Duration: 10 * time.Second,
//	}, transport.UDP("example.net:2112"))
//
// [Ping] works with any dialer whose connections carry datagrams. A [Server]
// answers on any [net.PacketConn].
package irtt

// DefaultPort is the UDP port on which irtt servers listen.
const DefaultPort = "2112"
