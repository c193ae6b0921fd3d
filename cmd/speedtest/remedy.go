package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/alecthomas/kong"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/transport/child"
	"github.com/speedtest/speedtest/transport/proxy"
	"github.com/speedtest/speedtest/transport/quic"
	"github.com/speedtest/speedtest/transport/web"
)

// remedy names what may mend a failure to reach a server, or is nil. With udp, datagrams
// were asked for.
func (f *dialFlags) remedy(err error, udp bool) error {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	atProxy := errors.As(err, new(*proxy.Error))
	front, atFront := errors.AsType[*web.StatusError](err)
	switch encrypted := f.TLS || f.QUIC; {
	case errors.As(err, new(*speedtest.PeerError)):
	case errors.Is(err, spt1.ErrIPerf3):
		return errors.New(`to test against it, give "speedtest run" the flag --iperf3`)
	case errors.Is(err, proxy.ErrPassword):
		return errors.New("give the user as in --proxy SCHEME://USER@HOST, and the password by --proxy-password-file or $" + proxyPasswordVariable)
	case errors.Is(err, proxy.ErrNoUDP):
		return errors.New("use a stream through this proxy: leave out -u, or give ping --tcp")
	case atProxy && errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("to trust this proxy, give --proxy-ca")
	case errors.Is(err, proxy.ErrProtocol), atProxy && errors.As(err, new(tls.RecordHeaderError)):
		return errors.New("check the scheme and the port in --proxy")
	case atProxy:
	case errors.As(err, new(*child.Error)):
	case atFront && front.Code == http.StatusBadRequest:
		return errors.New("if that port takes TLS, the URL must begin with wss://")
	case !udp && errors.Is(err, frame.ErrMalformed):
		return errors.New("if that port is a web server's, give its URL: ws://HOST:PORT/PATH, or wss:// for TLS")
	case isDNS && f.Proxy != "":
		return errors.New("socks5:// looks the server's name up on this host; with socks5h://, the proxy does")
	case isDNS && !dns.IsNotFound:
		return errors.New("DNS gave no answer, so the server was not tried: check this host's resolver, or give an IP address")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("to trust this server, give --pin with the fingerprint that it printed, or --ca; --sni sets the name to expect")
	case errors.As(err, new(tls.RecordHeaderError)) && !f.TLS:
		return errors.New("use ws:// in place of wss://, or the port on which the server takes TLS")
	case errors.As(err, new(tls.RecordHeaderError)):
		return errors.New("leave out --tls, or start the server with it")
	case errors.Is(err, quic.ErrNoStream):
		return errors.New("give --quic-connections, so that each stream has a connection of its own, or use fewer streams, or try later")
	case f.iperf3 && errors.Is(err, iperf.ErrNoAnswer):
		return errors.New("a firewall may be blocking UDP: open the port for UDP as well as TCP")
	case f.iperf3 && (errors.Is(err, speedtest.ErrTimeout) || errors.Is(err, speedtest.ErrProtocol)):
		return errors.New(`if that port is one of "speedtest serve", leave out --iperf3`)
	case encrypted, f.iperf3:
	case !udp && sock.IsRefused(err):
		return errors.New(`if the server runs "iperf3 -s", use "speedtest run --iperf3"`)
	case udp && f.Proxy != "" && errors.Is(err, speedtest.ErrTimeout):
		return errors.New("the proxy agreed to relay UDP, and reports no errors of it: the server may be down or need --tls, or a firewall may block UDP on either side of the proxy")
	case udp && sock.IsRefused(err):
		return errors.New(`nothing takes UDP on that port: the server is not running, or was started with --tls, which the client then needs too. An iperf3 server needs "speedtest run --iperf3"`)
	case udp && errors.Is(err, speedtest.ErrTimeout):
		return errors.New("a firewall may be blocking UDP: open the port for UDP as well as TCP. A server started with --tls or --quic needs that flag here too")
	case !udp && errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("if the server was started with --tls, give --tls here too")
	}
	return nil
}

// fitToLimit names the flag for the setting that a server refused, or is nil.
func fitToLimit(err error, cfg speedtest.Config, flags []*kong.Flag) error {
	refusal, ok := errors.AsType[*speedtest.PeerError](err)
	switch {
	case !ok || refusal.Limit == 0:
	case refusal.Field == "Rate" && cfg.Workload != speedtest.Bulk:
		return errors.New("set a rate of requests that is within it, with --per-second")
	case refusal.Field == "Rate":
		return fmt.Errorf("-b %d is the most that it allows for each stream", refusal.Limit/int64(max(cfg.Streams, 1)))
	case refusal.Field == "Bytes":
		return fmt.Errorf("-n %d ends the test within it", refusal.Limit)
	default:
		if flag := flagFor(refusal.Field, flags); flag != nil {
			return fmt.Errorf("lower --%s", flag.Name)
		}
	}
	return nil
}
