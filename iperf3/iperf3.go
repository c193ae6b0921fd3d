// Package iperf3 is a client and a server for iperf3's protocol. Both use the
// settings, limits and results of package speedtest.
//
// [NewClient] tests against an iperf3 server, through any dialer:
//
//	client, err := iperf3.NewClient(speedtest.Config{}, transport.TCP("host:5201"), nil)
//
// [Serve] lets a [speedtest.Server] answer many ordinary iperf3 clients at once, in
// addition to its speedtest clients:
//
//	go iperf3.Serve(server, ln, packets)
//
// iperf3's protocol has no payload verification, latency probes, request-and-reply
// workloads or shared key, so asking for any of those is an error. The receiver stops
// counting when it is told that the test is over. Data that is still in flight then
// counts as neither received nor lost.
package iperf3

import (
	"net"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/iperf/transcript"
	"github.com/speedtest/speedtest/transport"
)

// DefaultPort is iperf3's, for TCP and UDP.
const DefaultPort = "5201"

// NewClient returns a client of an iperf3 server. It dials the control connection with
// control, and the streams with data, or with control if that is nil. In [speedtest.UDP]
// mode, data must give datagram lines, and PayloadSize is the whole datagram.
//
// A setting that the protocol lacks gives a [*speedtest.ConfigError].
func NewClient(config speedtest.Config, control, data transport.Dialer) (*speedtest.Client, error) {
	switch {
	case control == nil:
		return speedtest.NewClient(config, nil)
	case data == nil && config.Mode == speedtest.UDP:
		return nil, &speedtest.ConfigError{Field: "Mode", Problem: "UDP needs a dialer of datagram lines, beside that of the control connection"}
	case data == nil:
		data = control
	}
	return speedtest.NewClient(config, &iperf.Client{Control: control, Data: data})
}

// Serve has server answer iperf3 clients on ln, and take their UDP streams on packets, which
// must have the same port. With no packets, it refuses UDP tests. It closes both, and returns
// as [speedtest.Server.Serve] does.
//
// Each test is one request, under the server's limits and with its callbacks. UDP goes only to
// the address of a test's control connection. A server that has a key returns a
// [*speedtest.ConfigError] at once, since these clients cannot give one.
func Serve(server *speedtest.Server, ln net.Listener, packets net.PacketConn) error {
	return server.Serve(&iperf.Listener{Listener: ln, Packets: packets, Watch: transcript.Quiet})
}
