package web

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/gobwas/ws"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

const (
	// maxAnswer bounds what is read of the answer to a handshake.
	maxAnswer = 64 << 10
	// maskBuffer is how much a client masks and writes at once: three full TLS records.
	maskBuffer = 48 << 10
)

// DialOptions say how a [Dialer] reaches its front. The zero value is ready.
type DialOptions struct {
	// TLS configures a wss:// URL. If it is nil, the front is verified against the
	// system's roots. ServerName defaults to the URL's host, and NextProtos is ignored.
	TLS *tls.Config
	// Header is added to each request. Its Host, if any, replaces the URL's there.
	Header http.Header
	// Under returns the dialer of streams to the front's "host:port". The default is
	// [transport.TCP]. No proxy is ever taken from the environment.
	Under func(hostPort string) transport.Dialer
}

// Dialer returns a dialer of lines to a [Handler] at a ws:// or wss:// URL. A user
// and password in the URL are sent as basic authentication. The dialer puts
// neither them nor the query in its name or its errors, and cuts a front's own words
// at the first "?".
//
// A dial follows no redirect. Any answer but an upgrade is a [*StatusError].
func Dialer(url string, options DialOptions) (transport.Dialer, error) {
	u, hostPort, err := parse(url)
	if err != nil {
		return nil, err
	}
	under, name := transport.TCP(hostPort), u.Scheme+"://"+u.Host+u.EscapedPath()
	if options.Under != nil {
		under = options.Under(hostPort)
	}
	if route := lineconn.DialerOf(under).Name; route != "" && route != "tcp "+hostPort {
		name += " over " + route
	}
	if u.Scheme == "wss" {
		config := cmp.Or(options.TLS.Clone(), new(tls.Config))
		config.ServerName, config.NextProtos = cmp.Or(config.ServerName, u.Hostname()), []string{"http/1.1"}
		under = transport.TLS(under, config)
	}
	upgrader := newUpgrader(u, options.Header)
	d := lineconn.DialerOf(under).Over("", func(ctx context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
		conn, err := dial()
		if err != nil {
			return nil, &reachError{hostPort, err}
		}
		return open(ctx, lineconn.Of(conn), upgrader, u)
	})
	d.Name, d.Host = name, u.Hostname()
	return d, nil
}

// parse never quotes the URL, which may hold secrets.
func parse(text string) (u *url.URL, hostPort string, err error) {
	if u, err = url.Parse(text); err != nil {
		return nil, "", errors.New("the WebSocket URL is malformed: want ws://HOST:PORT/PATH or wss://HOST:PORT/PATH")
	}
	usual, known := map[string]string{"ws": "80", "wss": "443"}[u.Scheme]
	port := cmp.Or(u.Port(), usual)
	switch number, err := strconv.ParseUint(port, 10, 16); {
	case !known:
		return nil, "", errors.New("a WebSocket URL must begin with ws:// or wss://")
	case u.Hostname() == "":
		return nil, "", errors.New("the WebSocket URL has no host")
	case err != nil || number == 0:
		return nil, "", errors.New("the WebSocket URL's port must be from 1 to 65535")
	}
	return u, net.JoinHostPort(u.Hostname(), port), nil
}

func newUpgrader(u *url.URL, extra http.Header) ws.Dialer {
	request := http.Request{Header: http.Header{"User-Agent": {"speedtest"}}} // some fronts refuse a request with none
	if u.User != nil {
		password, _ := u.User.Password()
		request.SetBasicAuth(u.User.Username(), password)
	}
	for key, values := range extra.Clone() {
		request.Header[http.CanonicalHeaderKey(key)] = values
	}
	host := request.Header.Get("Host")
	request.Header.Del("Host")
	return ws.Dialer{Host: host, Header: ws.HandshakeHeaderHTTP(request.Header)}
}

// open shakes hands on conn, and closes it if that fails.
func open(ctx context.Context, conn net.Conn, upgrader ws.Dialer, u *url.URL) (transport.Line, error) {
	hangUp := func() { _ = lineconn.Abort(conn) }
	if lineconn.IsDatagram(conn) {
		hangUp()
		return nil, errors.New("WebSocket needs a stream line, and this one carries datagrams")
	}
	stop := context.AfterFunc(ctx, hangUp)
	var seen bytes.Buffer
	answer := io.LimitReader(conn, maxAnswer)
	early, _, err := upgrader.Upgrade(struct {
		io.Reader
		io.Writer
	}{io.TeeReader(answer, &seen), conn}, u)
	if err != nil {
		err = explain(err, seen.Bytes(), answer, hangUp)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		hangUp()
		return nil, err
	}
	var in io.Reader = conn
	if early != nil { // frames came with the answer
		in = io.MultiReader(io.LimitReader(early, int64(early.Buffered())), conn)
	}
	return newLine(conn, bufio.NewReader(in), bufio.NewWriterSize(conn, maskBuffer), ws.StateClientSide), nil
}
