// Package quic runs speed tests over QUIC, using quic-go.
//
// [Dialer] opens connections, called lines, that carry either a QUIC stream or QUIC
// datagrams. One listener from [Listen] accepts both kinds. [PacketDialer] and
// [ListenPacket] do the same over your own [net.PacketConn]. [ConnDialer],
// [ConnListener] and [ConnDatagrams] run a test on a QUIC connection that you have
// opened and go on using.
//
// Every line is a [net.Conn] and a [transport.PathReporter]. Closing a line unblocks
// its Read and Write, and data that was already written is still sent. The dialling
// end must write first, because a listener learns of a line only when data arrives.
package quic

import (
	"crypto/tls"
	"errors"
	"time"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/measure"
)

// The ALPN names by which a client tells [Listen] what its connection carries.
const (
	StreamProtocol   = "speedtest"
	DatagramProtocol = "speedtest-datagram"
)

const (
	// quic-go's congestion window stops at 10,000 packets, or about 14 MB. A
	// receive window of twice that is never the limit. Windows start small and
	// grow only as data is read.
	streamWindow     = 32 << 20
	connectionWindow = 48 << 20

	// idleTimeout outlasts the 60 s for which a test waits on a silent peer. The
	// lower of the two ends' values applies.
	idleTimeout = 90 * time.Second
	// keepAlive is short enough for a NAT, and for a peer with quic-go's default
	// idle timeout of 30 s.
	keepAlive = 10 * time.Second

	// closeWait is the longest that a Close waits for its connection to end.
	// It lets a program that exits next send its last packets.
	closeWait = 50 * time.Millisecond

	// noError is the code with which streams and connections are closed.
	noError = 0
	// noMemory is the code with which a listener ends a connection that it cannot afford.
	noMemory = 0x6d656d
)

func newConfig() *quicgo.Config {
	return &quicgo.Config{
		MaxStreamReceiveWindow:     streamWindow,
		MaxConnectionReceiveWindow: connectionWindow,
		MaxIdleTimeout:             idleTimeout,
		KeepAlivePeriod:            keepAlive,
		EnableDatagrams:            true,
		MaxIncomingStreams:         -1,
		MaxIncomingUniStreams:      -1,
	}
}

// withProtocols returns a copy of config, which may be nil, with our ALPN names.
func withProtocols(config *tls.Config, protocols ...string) *tls.Config {
	if config = config.Clone(); config == nil {
		config = new(tls.Config)
	}
	config.NextProtos = protocols
	return config
}

// explainEnd makes the end of a connection one of a test's kinds of failure.
func explainEnd(err error) error {
	if end, ok := errors.AsType[*quicgo.ApplicationError](err); ok && end.ErrorCode == noMemory {
		return measure.Busy.Errorf("the server has no memory left for this QUIC connection: %w", err)
	}
	if _, silent := errors.AsType[*quicgo.IdleTimeoutError](err); silent {
		return measure.TimedOut.Errorf("nothing came from the peer: %w", err)
	}
	return err
}

// await waits for done, but no longer than limit.
func await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}
