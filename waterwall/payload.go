package waterwall

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

const (
	// defaultUDPPayload is WaterWall's.
	defaultUDPPayload = 3800
	// lookupTimeout keeps a stalled resolver from doubling the time to connect.
	lookupTimeout = 2 * time.Second
)

// defaultPayload returns as much of the default UDP payload as fits in one
// datagram of path, and at least 1.
func defaultPayload(path Connector) int {
	if path.MaxDatagramSize == 0 {
		return defaultUDPPayload
	}
	return max(min(defaultUDPPayload, path.MaxDatagramSize-frame.HeaderSize), 1)
}

// udpConnector returns the chain's connector if it carries datagrams and opens a
// socket for each line. Any other may have no line to spare for asking the kernel.
func (c chain) udpConnector() (Connector, bool) {
	end, _ := c.end().node.(Connector)
	return end, end.MaxDatagramSize > 0 && (end.opensSockets || lineconn.DialerOf(end.Dialer).Private)
}

// fitting returns the largest payload that the chain sends in one packet, if the
// kernel knows the path MTU, and otherwise one that any path carries.
func (c chain) fitting(ctx context.Context, end Connector) (payload int, known bool) {
	size, known := onePacket(ctx, end.Dialer)
	end.MaxDatagramSize = min(end.MaxDatagramSize, size)
	// The layers are stacked again, since only they know their overhead.
	path, _ := c[:len(c)-1].connector(end, new(mistakes))
	return max(path.MaxDatagramSize-frame.HeaderSize, 1), known
}

// explainFragments adds the finding that a test cannot make through a layer, which
// hides the socket. By now the kernel has heard of any smaller MTU on the way.
func (c chain) explainFragments(ctx context.Context, res *speedtest.Result) {
	const bare = 2 // a client and its connector
	end, ok := c.udpConnector()
	if !ok || len(c) == bare || res.Settings.Mode != speedtest.UDP {
		return
	}
	if fits, known := c.fitting(ctx, end); known && res.Settings.PayloadSize > fits {
		res.Findings = append(res.Findings, speedtest.Finding{Code: speedtest.FindingOverMTU, Message: fmt.Sprintf(
			"With the chain's layers, datagrams exceed the path MTU, and losing any fragment loses one. A payload of %d fits.", fits)})
	}
}

// onePacket returns the largest datagram that a dialer's lines send unfragmented.
// It opens a line to ask, which over UDP sends nothing.
func onePacket(ctx context.Context, dialer transport.Dialer) (size int, known bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	line, err := dialer.Dial(ctx)
	if err != nil {
		return udp.SafePayload, false // the test's own dial reports a failure that lasts
	}
	defer line.Close()
	socket, ok := sock.Find(line).(*net.UDPConn)
	if !ok {
		return udp.MaxPayload, false
	}
	if size, ok := udp.New(socket, udp.Options{Portable: true}).PathMTU(); ok {
		return size, true
	}
	return udp.SafePayload, false
}
