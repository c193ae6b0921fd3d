package main

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

// listenFlags say how a server listens. One that encrypts serves nothing in the clear.
type listenFlags struct {
	TLS     bool   `group:"Encryption" help:"Serve TLS, and nothing unencrypted."`
	QUIC    bool   `group:"Encryption" help:"Serve QUIC, and nothing unencrypted."`
	Cert    string `and:"cert" placeholder:"FILE" group:"Encryption" help:"PEM certificate chain. Without one, a certificate is made and its fingerprint printed."`
	CertKey string `and:"cert" placeholder:"FILE" group:"Encryption" help:"PEM private key of --cert."`

	socketFlags `group:"Socket"`
}

// An endpoint is one address on which a server listens.
type endpoint struct {
	address     string // with the real port
	protocols   string
	fingerprint string // of the certificate, if there is one
	listeners   []net.Listener
	packets     net.PacketConn // plain UDP, if it is served
}

// listen opens HOST:PORT, HOST or unix:PATH.
func (f listenFlags) listen(ctx context.Context, address string) (*endpoint, error) {
	path, err := unixPath(address, f.socket(), f.QUIC)
	if err != nil {
		return nil, err
	}
	config, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	e := new(endpoint)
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

	if config == nil {
		e.listeners = append(e.listeners, stream)
		if packets != nil {
			e.packets = transport.Exclusive(packets)
		}
		return e, nil
	}
	e.fingerprint = transport.Fingerprint(config.Certificates[0])
	if f.TLS {
		e.protocols = "TLS"
		e.listeners = append(e.listeners, transport.TLSListener(stream, config))
	}
	if f.QUIC {
		if e.protocols = "QUIC"; f.TLS {
			e.protocols = "TLS and QUIC"
		}
		// The socket stays open until the process ends, for lines that outlive the listener.
		ln, err := quic.ListenPacket(packets, config)
		if err != nil {
			return nil, usagef("--quic: %w", err)
		}
		e.listeners = append(e.listeners, ln)
	}
	return e, nil
}

// tlsConfig is nil for a server that does not encrypt.
func (f listenFlags) tlsConfig() (*tls.Config, error) {
	if !f.TLS && !f.QUIC {
		if f.Cert != "" {
			return nil, usagef("--cert needs --tls or --quic")
		}
		return nil, nil
	}
	cert, err := f.certificate()
	return &tls.Config{Certificates: []tls.Certificate{cert}}, err
}

func (f listenFlags) certificate() (cert tls.Certificate, err error) {
	if f.Cert == "" {
		return transport.SelfSigned()
	}
	chain, err := readSmallFile("--cert", f.Cert)
	if err != nil {
		return cert, err
	}
	key, err := readSmallFile("--cert-key", f.CertKey)
	if err != nil {
		return cert, err
	}
	if cert, err = tls.X509KeyPair(chain, key); err != nil {
		return cert, usagef("--cert and --cert-key: %w", err)
	}
	return cert, nil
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
