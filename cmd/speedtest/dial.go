package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"strings"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
	"github.com/speedtest/speedtest/transport/web"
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
	SourcePort  uint16     `name:"cport" placeholder:"PORT" group:"Socket" help:"Dial from this local port, and further lines from the next ones."`
	MSS         int        `name:"set-mss" short:"M" placeholder:"BYTES" group:"Socket" help:"Limit the payload of a TCP segment (Linux)."`
	socketFlags `group:"Socket"`

	routeFlags `group:"Route"`

	iperf3 bool // set by a subcommand that has the flag
}

func isUnix(address string) bool { return strings.HasPrefix(address, unixPrefix) }
func isWeb(address string) bool  { return hasScheme(address, "ws", "wss") }

// streamsOnly reports whether the lines to an address are streams whatever is asked for.
func (f *dialFlags) streamsOnly(address string) bool {
	return f.TLS || f.Exec != "" || f.isHTTPProxy() || isUnix(address) || isWeb(address)
}

// dialer returns the dialer of HOST, HOST:PORT, unix:PATH or a WebSocket URL, or with
// --exec of no address. With udp, its lines carry datagrams if the transport has any.
func (f *dialFlags) dialer(ctx context.Context, address string, udp bool) (transport.Dialer, error) {
	if f.iperf3 {
		return f.iperf3Dialer(ctx, address, udp)
	}
	config, err := f.tlsConfig(address)
	if err != nil {
		return nil, err
	}
	socket := f.socket()
	socket.Source, socket.SourcePort, socket.MSS = f.Source, f.SourcePort, f.MSS
	path, err := unixPath(address, socket, f.QUIC)
	if err != nil {
		return nil, err
	}
	route, err := f.route(socket)
	if err != nil {
		return nil, err
	}
	if err := f.checkRoute(address, udp); err != nil {
		return nil, err
	}
	udp = udp && !f.streamsOnly(address)
	if err := f.checkSocket(ctx, udp); err != nil {
		return nil, err
	}
	if path == "" && !isWeb(address) && (address != "" || f.Exec == "") {
		if strings.Contains(address, "/") {
			return nil, usagef("address %q is not HOST or HOST:PORT, and a URL must begin with ws:// or wss://", address)
		}
		if address, err = hostport.Parse(address); err != nil {
			return nil, usageError{err}
		}
	}

	var d transport.Dialer
	switch {
	case isWeb(address):
		return dialerOfURL(address, config, route)
	case f.QUIC:
		return quic.SocketDialer(socket, address, f.quicMode(udp), config), nil
	case udp:
		return route.datagrams(address), nil
	case path != "":
		d = transport.Unix(path)
	default:
		d, err = route.streams(address)
	}
	if err == nil && f.TLS {
		d = transport.TLS(d, config)
	}
	return d, err
}

// checkRoute refuses what a route cannot carry, which must never go direct instead.
func (f *dialFlags) checkRoute(address string, udp bool) error {
	switch {
	case isUnix(address) && !f.isDirect():
		return usagef("--proxy and --exec cannot reach a Unix socket")
	case f.QUIC && (isWeb(address) || f.Exec != "" || f.isHTTPProxy()):
		return usagef("--quic needs UDP, and WebSocket, --exec and HTTP CONNECT carry streams only")
	case f.QUIC && f.Proxy != "":
		return usagef("--quic is not supported through a SOCKS5 proxy; -u and --tls are")
	case udp && f.isHTTPProxy() && !f.TLS && !isWeb(address):
		return usagef("-u: an HTTP proxy does not carry UDP, as CONNECT opens streams only; a SOCKS5 proxy may")
	case f.TLS && address == "" && f.SNI == "" && f.Pin == "" && !f.Insecure:
		return usagef("--tls has no address to verify the certificate against: give --pin or --sni")
	case f.TLS && hasScheme(address, "ws"):
		return usagef("--tls: WebSocket over TLS is wss://, not ws://")
	}
	return nil
}

func dialerOfURL(url string, config *tls.Config, route route) (transport.Dialer, error) {
	var routeErr error
	d, err := web.Dialer(url, web.DialOptions{TLS: config, Under: func(hostPort string) (under transport.Dialer) {
		if under, routeErr = route.streams(hostPort); routeErr != nil {
			return transport.DialerFunc(nil) // never dialled
		}
		return under
	}})
	if err = cmp.Or(err, routeErr); err != nil {
		return nil, usageError{err}
	}
	return d, nil
}

// checkSocket tries the options and sends nothing. Found now, one that cannot be
// applied is bad set-up, not a failed test.
func (f *dialFlags) checkSocket(ctx context.Context, udp bool) error {
	switch {
	case f.Nagle && (f.QUIC || udp):
		return usagef("--nagle needs TCP")
	case f.MSS != 0 && (f.QUIC || udp):
		return usagef("--set-mss needs TCP")
	case f.MSS != 0 && (f.MSS < sock.MinMSS || f.MSS > sock.MaxMSS):
		return usagef("--set-mss: %d is not between %d and %d", f.MSS, sock.MinMSS, sock.MaxMSS)
	case f.SourcePort != 0 && f.QUIC:
		return usagef("--cport is not supported with --quic")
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

func (f *dialFlags) quicMode(udp bool) quic.Mode {
	switch {
	case udp:
		return quic.Datagrams
	case f.QUICConnections:
		return quic.Connections
	}
	return quic.Streams
}

// choosesTrust reports whether a flag replaces the system's roots.
func (f *dialFlags) choosesTrust() bool { return f.CA != "" || f.Pin != "" || f.Insecure }

func (f *dialFlags) tlsConfig(address string) (config *tls.Config, err error) {
	config = &tls.Config{InsecureSkipVerify: f.Insecure}
	switch {
	case !f.TLS && !f.QUIC && !hasScheme(address, "wss") && (f.choosesTrust() || f.SNI != ""):
		return nil, usagef("--ca, --pin, --insecure and --sni need --tls or --quic, or a wss:// address")
	case f.QUICConnections && !f.QUIC:
		return nil, usagef("--quic-connections needs --quic")
	case f.Pin != "":
		if config, err = transport.Pinned(f.Pin); err != nil {
			return nil, usagef("--pin: %w", err)
		}
	case f.CA != "":
		if config.RootCAs, err = readRoots("--ca", f.CA); err != nil {
			return nil, err
		}
	}
	config.ServerName = f.SNI
	return config, nil
}

// readRoots reads the certificates that a flag names. With no path it returns nil, which
// stands for the system's.
func readRoots(flag, path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := readSmallFile(flag, path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, usagef("%s: %s holds no PEM certificate", flag, path)
	}
	return roots, nil
}
