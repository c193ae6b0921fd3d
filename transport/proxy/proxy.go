// Package proxy runs speed tests through SOCKS5 and HTTP CONNECT proxies.
//
// [New] parses a proxy's URL. [Proxy.TCP] and [Proxy.UDP] return dialers that reach
// a server through that proxy. A failure at the proxy is an [*Error].
//
// The package reads no environment variables. The proxy's user and password never
// appear in a dialer's name or in the package's errors.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// Options say how to reach a proxy.
type Options struct {
	// Socket applies to the sockets that lead to the proxy. Its options for TCP
	// alone are left off a UDP socket.
	Socket transport.Socket
	// Password is used if the URL has a user and no password.
	Password string
	// TLS is for an https:// proxy. If nil, the system's roots verify it.
	TLS *tls.Config
}

// A Proxy makes dialers. It holds no connection, and is safe for concurrent use.
type Proxy struct {
	scheme, addr   string
	user, password string
	socket         transport.Socket
	server         *lineconn.Dialer
}

var defaultPorts = map[string]string{"socks5": "1080", "socks5h": "1080", "http": "80", "https": "443"}

// New reads a URL of the form SCHEME://[USER[:PASSWORD]@]HOST[:PORT].
//
//	socks5    SOCKS5, with the target's name looked up here (port 1080)
//	socks5h   SOCKS5, with the name looked up by the proxy (port 1080)
//	http      HTTP CONNECT (port 80)
//	https     HTTP CONNECT, over TLS to the proxy (port 443)
func New(rawURL string, o Options) (*Proxy, error) {
	// No error quotes the URL: any part of a malformed one may be the password.
	malformed := errors.New("the proxy's URL is not SCHEME://[USER[:PASSWORD]@]HOST[:PORT]; " +
		"characters such as / ? # and % in a user or password must be percent-encoded")
	scheme, _, _ := strings.Cut(rawURL, "://")
	port, known := defaultPorts[strings.ToLower(scheme)]
	if !known {
		return nil, errors.New("the proxy's URL must start with socks5://, socks5h://, http:// or https://")
	}
	u, err := url.Parse(rawURL)
	if err != nil || strings.ContainsAny(rawURL, "?#") || len(u.Path) > len("/") {
		return nil, malformed
	}
	addr, err := hostport.Parse(hostport.WithPort(u.Host, port))
	if err != nil {
		return nil, malformed
	}
	p := &Proxy{scheme: u.Scheme, addr: addr, user: u.User.Username(), socket: o.Socket}
	password, _ := u.User.Password()
	if u.User != nil {
		p.password = cmp.Or(password, o.Password)
	}
	if p.IsSOCKS() && max(len(p.user), len(p.password)) > maxField {
		return nil, errors.New("a SOCKS5 user or password has at most 255 bytes")
	}
	server := o.Socket.TCP(addr)
	if p.scheme == "https" {
		server = transport.TLS(server, o.TLS)
	}
	p.server = lineconn.DialerOf(server)
	return p, nil
}

// String returns the URL without its user and password.
func (p *Proxy) String() string { return p.scheme + "://" + p.addr }

// GoString is String, so that no verb of package fmt prints the password.
func (p *Proxy) GoString() string { return p.String() }

// IsSOCKS reports whether the proxy speaks SOCKS5, and so may carry datagrams.
func (p *Proxy) IsSOCKS() bool { return strings.HasPrefix(p.scheme, "socks5") }

// TCP returns a Dialer of stream lines to a "host:port". They are bare
// [*net.TCPConn] values, except through an https:// proxy, or when the target's
// first bytes came with an HTTP proxy's answer.
func (p *Proxy) TCP(addr string) transport.Dialer {
	t, connect := p.target(addr), p.httpConnect
	if p.IsSOCKS() {
		connect = p.socksConnect
	}
	// The preset is for the socket, so its address is one of the proxy's.
	return p.dialer("tcp", addr, func(ctx context.Context, preset lineconn.Preset) (transport.Line, error) {
		return t.reach(ctx, preset.Addr.IsValid(), func(ctx context.Context, to string) (net.Conn, error) {
			return p.open(ctx, preset, func(c net.Conn) (net.Conn, error) { return connect(ctx, c, to) })
		})
	})
}

func (p *Proxy) dialer(network, addr string, open lineconn.OpenFunc) *lineconn.Dialer {
	host, _, _ := net.SplitHostPort(addr) // a dial reports the error
	return &lineconn.Dialer{Open: lineconn.Checked(open), Name: network + " " + addr + " via " + p.String(), Host: host, Relayed: true}
}

// open connects to the proxy and runs a handshake, which the end of ctx interrupts.
func (p *Proxy) open(ctx context.Context, preset lineconn.Preset, handshake func(net.Conn) (net.Conn, error)) (net.Conn, error) {
	lineconn.Awaiting(ctx, p.errorf(ErrUnreachable, "no answer"))
	line, err := p.server.Open(ctx, preset)
	if err != nil {
		return nil, p.errorf(ErrUnreachable, "%w", err)
	}
	c := lineconn.Of(line)
	stop := context.AfterFunc(ctx, func() { _ = lineconn.Abort(c) })
	tunnel, err := handshake(c)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	lineconn.Awaiting(ctx, nil)
	return tunnel, nil
}
