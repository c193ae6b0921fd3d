package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/stats"
)

var errTLSOverDatagrams = errors.New("TLS needs a stream line, and this one carries datagrams")

// TLS returns a Dialer that runs TLS over d's lines, which must be streams.
// Dial completes the handshake.
//
// A nil config verifies the server against the system's roots. ServerName
// defaults to the host that d dials, if d comes from this package and has one.
//
// The lines have [tls.Conn]'s methods, but their Close sends no close_notify
// alert: that write can block for seconds, and a test marks its own end.
func TLS(d Dialer, config *tls.Config) Dialer {
	if config = config.Clone(); config == nil {
		config = new(tls.Config)
	}
	if config.ServerName == "" {
		config.ServerName = lineconn.DialerOf(d).Host
	}
	return lineconn.DialerOf(d).Over("tls", func(ctx context.Context, dial func() (Line, error)) (Line, error) {
		if config.ServerName == "" && !config.InsecureSkipVerify {
			return nil, errors.New("TLS has no name to verify the server's certificate against: set ServerName, or pin a fingerprint")
		}
		line, err := dial()
		if err != nil {
			return nil, err
		}
		if lineconn.IsDatagram(line) {
			line.Close()
			return nil, errTLSOverDatagrams
		}
		c := tlsLine{tls.Client(lineconn.Of(line), config)}
		if err := c.handshake(ctx); errors.As(err, new(tls.RecordHeaderError)) {
			return nil, fmt.Errorf("the server does not speak TLS: %w", err)
		} else if err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		return c, nil
	})
}

// TLSListener serves TLS on ln's lines, each of which shakes hands at its first
// Read or Write. Unlike those of [tls.NewListener], they close without waiting
// and keep the statistics of the line under them.
func TLSListener(ln net.Listener, config *tls.Config) net.Listener {
	return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) {
		switch {
		case config == nil:
			return nil, errors.New("a TLS listener needs a configuration with a certificate")
		case lineconn.IsDatagram(c):
			return nil, errTLSOverDatagrams
		}
		return tlsLine{tls.Server(c, config)}, nil
	})
}

type tlsLine struct{ *tls.Conn }

// handshake closes the line if it fails. HandshakeContext would not do, as it
// relies on Close alone to free a Read.
func (l tlsLine) handshake(ctx context.Context) (err error) {
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.TLSHandshakeStart != nil && trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeStart()
		defer func() { trace.TLSHandshakeDone(l.ConnectionState(), err) }()
	}
	stop := context.AfterFunc(ctx, func() { _ = lineconn.Abort(l) })
	err = l.Handshake()
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		l.Close()
	}
	return err
}

func (l tlsLine) Close() error           { return l.NetConn().Close() }
func (l tlsLine) PathStats() *stats.Path { return lineconn.PathStats(l.NetConn()) }
