package waterwall

import (
	"context"
	"net"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

const (
	// defaultUDPPayload is WaterWall's.
	defaultUDPPayload = 3800
	// safeDatagram is what QUIC takes any path to carry: RFC 9000, section 14.
	safeDatagram = 1200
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
	return end, end.MaxDatagramSize > 0 && (end.opensSockets || lineconn.IsPrivate(end.Dialer))
}

// payloadWithin is [defaultPayload] as if the chain ended in end. The layers are
// stacked again, since only they know their overhead.
func (c chain) payloadWithin(end Connector) int {
	path, ok := c[:len(c)-1].connector(end, new(mistakes))
	if !ok {
		return 1 // a layer's overhead alone is too much
	}
	return defaultPayload(path)
}

// onePacket returns the largest datagram that a dialer's lines send unfragmented.
// It opens a line to ask, which over UDP sends nothing.
func onePacket(ctx context.Context, dialer transport.Dialer) int {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	line, err := dialer.Dial(ctx)
	if err != nil {
		return safeDatagram // the test's own dial reports a failure that lasts
	}
	defer line.Close()
	socket, ok := sock.Find(line).(*net.UDPConn)
	if !ok {
		return udp.MaxPayload
	}
	if size, ok := udp.New(socket, udp.Options{Portable: true}).PathMTU(); ok {
		return size
	}
	return safeDatagram
}
