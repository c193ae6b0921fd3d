package main

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport/quic"
)

// remedy names what may mend a failure to reach a server, or is nil. With udp, datagrams
// were asked for.
func (f dialFlags) remedy(err error, udp bool) error {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	switch encrypted := f.TLS || f.QUIC; {
	case errors.As(err, new(*speedtest.PeerError)):
	case isDNS && !dns.IsNotFound:
		return errors.New("DNS gave no answer, so the server was not tried: check this host's resolver, or give an IP address")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("to trust this server, give --pin with the fingerprint that it printed, or --ca; --sni sets the name to expect")
	case errors.As(err, new(tls.RecordHeaderError)):
		return errors.New("leave out --tls, or start the server with it")
	case errors.Is(err, quic.ErrNoStream):
		return errors.New("give --quic-connections, so that each stream has a connection of its own, or use fewer streams, or try later")
	case encrypted:
	case udp && sock.IsRefused(err):
		return errors.New("nothing takes UDP on that port: the server is not running, or was started with --tls, which the client then needs too")
	case udp && errors.Is(err, speedtest.ErrTimeout):
		return errors.New("a firewall may be blocking UDP: open the port for UDP as well as TCP. A server started with --tls or --quic needs that flag here too")
	case !udp && errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("if the server was started with --tls, give --tls here too")
	}
	return nil
}
