package main

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"sync/atomic"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

// listenFlags say how a server listens. One that encrypts serves nothing in the clear.
type listenFlags struct {
	TLS  bool `group:"Encryption" help:"Serve TLS, and nothing unencrypted."`
	QUIC bool `group:"Encryption" help:"Serve QUIC, and nothing unencrypted."`

	certificateFlags `group:"Encryption"`
	socketFlags      `group:"Socket"`
}

// An endpoint is one address on which a server listens.
type endpoint struct {
	address     string // with the real port
	protocols   string
	fingerprint string // of the first certificate, if there is one
	certificate atomic.Pointer[tls.Certificate]
	tls         *tls.Config // nil if the server does not encrypt
	listeners   []net.Listener
	packets     net.PacketConn // plain UDP, if it is served
}

// withHost puts host before an address that is only a port.
func withHost(host, address string) string {
	if address != "" && strings.Trim(address, "0123456789") == "" {
		return net.JoinHostPort(host, address)
	}
	return address
}

// listen opens HOST:PORT, HOST or unix:PATH.
func (f listenFlags) listen(ctx context.Context, address string, limits quic.ListenConfig) (*endpoint, error) {
	path, err := unixPath(address, f.socket(), f.QUIC)
	if err != nil {
		return nil, err
	}
	e, err := f.newEndpoint()
	if err != nil {
		return nil, err
	}
	var stream net.Listener
	var packets *net.UDPConn
	switch ip := hostport.WithPort(address, hostport.DefaultPort); {
	case path != "":
		e.protocols = "Unix"
		stream, err = new(net.ListenConfig).Listen(ctx, "unix", path)
	case f.TLS == f.QUIC:
		e.protocols = "TCP and UDP"
		stream, packets, err = f.socket().Listen(ctx, ip)
	case f.TLS:
		stream, err = f.socket().ListenTCP(ctx, ip)
	default:
		packets, err = f.socket().ListenUDP(ctx, ip)
	}
	switch {
	case err != nil:
		return nil, usageError{err}
	case path != "":
		e.address = address
	case stream != nil:
		e.address = stream.Addr().String()
	default:
		e.address = packets.LocalAddr().String()
	}

	lineconn.DeferBBR(stream) // Serve does this too, but a client may connect before it has begun

	if e.tls == nil {
		e.listeners = append(e.listeners, stream)
		if packets != nil {
			e.packets = transport.Exclusive(packets)
		}
		return e, nil
	}
	if f.TLS {
		e.protocols = "TLS"
		e.listeners = append(e.listeners, transport.TLSListener(stream, e.tls))
	}
	if f.QUIC {
		if e.protocols = "QUIC"; f.TLS {
			e.protocols = "TLS and QUIC"
		}
		// The socket stays open until the process ends, for lines that outlive the listener.
		ln, err := limits.ListenPacket(packets, e.tls)
		if err != nil {
			return nil, usagef("--quic: %w", err)
		}
		e.listeners = append(e.listeners, ln)
	}
	return e, nil
}

// newEndpoint returns one with nothing open. If it encrypts, it has its first certificate,
// and serves whichever it has at the time.
func (f listenFlags) newEndpoint() (*endpoint, error) {
	e := new(endpoint)
	if !f.TLS && !f.QUIC {
		if f.Cert != "" {
			return nil, usagef("--cert needs --tls or --quic")
		}
		return e, nil
	}
	cert, err := f.certificate()
	if err != nil {
		return nil, err
	}
	e.fingerprint = transport.Fingerprint(cert)
	e.certificate.Store(&cert)
	e.tls = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return e.certificate.Load(), nil }}
	return e, nil
}

// serve serves in the background, and calls stop with the error that ends each
// of the endpoint's sockets.
func (e *endpoint) serve(server *speedtest.Server, stop func(error)) {
	for _, ln := range e.listeners {
		go func() { stop(server.Serve(ln)) }()
	}
	if e.packets != nil {
		go func() { stop(server.ServePacket(e.packets)) }()
	}
}

// close frees the address, and so removes a Unix socket's file, whether or not
// serving has begun.
func (e *endpoint) close() {
	for _, ln := range e.listeners {
		ln.Close()
	}
}
