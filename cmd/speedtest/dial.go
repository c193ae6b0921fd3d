package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/netip"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

// dialFlags is embedded by each subcommand that dials a server.
type dialFlags struct {
	TLS             bool   `xor:"layer" group:"Encryption" help:"Use TLS."`
	QUIC            bool   `xor:"layer" group:"Encryption" help:"Use QUIC streams or, with -u, QUIC datagrams."`
	QUICConnections bool   `name:"quic-connections" group:"Encryption" help:"Give each QUIC stream a connection of its own."`
	CA              string `xor:"trust" placeholder:"FILE" group:"Encryption" help:"Trust these PEM roots instead of the system's."`
	Pin             string `xor:"trust" placeholder:"SHA256" group:"Encryption" help:"Trust only the certificate with this fingerprint."`
	Insecure        bool   `xor:"trust" group:"Encryption" help:"Trust any certificate."`
	SNI             string `placeholder:"NAME" group:"Encryption" help:"Ask for and verify this server name."`

	Source      netip.Addr `short:"B" aliases:"bind" placeholder:"IP" group:"Socket" help:"Dial from this local address."`
	socketFlags `group:"Socket"`
}

// dialer returns the dialer of HOST, HOST:PORT or unix:PATH. With udp, its lines
// carry datagrams if the transport has any.
func (f dialFlags) dialer(ctx context.Context, address string, udp bool) (transport.Dialer, error) {
	config, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	socket := f.socket()
	socket.Source = f.Source
	path, err := unixPath(address, socket, f.QUIC)
	if err != nil {
		return nil, err
	}
	d := transport.Unix(path)
	if path == "" {
		if address, err = hostport.Parse(address); err != nil {
			return nil, usageError{err}
		}
		if err := f.checkSocket(ctx, udp); err != nil {
			return nil, err
		}
		if f.QUIC {
			return quic.SocketDialer(socket, address, f.quicMode(udp), config), nil
		}
		if d = socket.TCP(address); udp && !f.TLS {
			d = socket.UDP(address)
		}
	}
	if f.TLS {
		d = transport.TLS(d, config)
	}
	return d, nil
}

// checkSocket tries the options and sends nothing. Found now, one that cannot be
// applied is bad set-up, not a failed test.
func (f dialFlags) checkSocket(ctx context.Context, udp bool) error {
	if f.Nagle && (f.QUIC || udp && !f.TLS) {
		return usagef("--nagle needs TCP")
	}
	if f.socket() == (transport.Socket{}) && !f.Source.IsValid() {
		return nil
	}
	socket, local := f.socket(), ":0"
	socket.Delay = false
	if f.Source.IsValid() {
		local = netip.AddrPortFrom(f.Source, 0).String()
	}
	trial, err := socket.ListenUDP(ctx, local)
	if err != nil {
		return usagef("the socket options cannot be applied: %w", err)
	}
	return trial.Close()
}

func (f dialFlags) quicMode(udp bool) quic.Mode {
	switch {
	case udp:
		return quic.Datagrams
	case f.QUICConnections:
		return quic.Connections
	}
	return quic.Streams
}

// choosesTrust reports whether a flag replaces the system's roots.
func (f dialFlags) choosesTrust() bool { return f.CA != "" || f.Pin != "" || f.Insecure }

func (f dialFlags) tlsConfig() (config *tls.Config, err error) {
	config = &tls.Config{InsecureSkipVerify: f.Insecure}
	switch {
	case !f.TLS && !f.QUIC && (f.choosesTrust() || f.SNI != ""):
		return nil, usagef("--ca, --pin, --insecure and --sni need --tls or --quic")
	case f.QUICConnections && !f.QUIC:
		return nil, usagef("--quic-connections needs --quic")
	case f.Pin != "":
		if config, err = transport.Pinned(f.Pin); err != nil {
			return nil, usagef("--pin: %w", err)
		}
	case f.CA != "":
		roots, err := readSmallFile("--ca", f.CA)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, usagef("--ca: %s holds no PEM certificate", f.CA)
		}
	}
	config.ServerName = f.SNI
	return config, nil
}
