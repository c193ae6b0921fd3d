package proxy

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// maxAnswer bounds the headers that an HTTP proxy may send.
const maxAnswer = 64 << 10

// httpConnect asks an HTTP proxy for a tunnel, as in RFC 9110, section 9.3.6.
func (p *Proxy) httpConnect(ctx context.Context, c net.Conn, addr string) (net.Conn, error) {
	host, port, err := splitTarget(addr)
	if err != nil {
		return nil, err
	}
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if p.user != "" || p.password != "" {
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(p.user+":"+p.password)) + "\r\n"
	}
	lineconn.Awaiting(ctx, p.stillConnecting())
	if _, err := io.WriteString(c, request+"\r\n"); err != nil {
		return nil, p.broken(err)
	}
	early, err := p.readAnswer(c)
	if err != nil || len(early) == 0 {
		return c, err
	}
	return lineconn.Layer(&earlyLine{c, early}, c), nil
}

// readAnswer returns the bytes of the tunnel that it read with the answer. Its errors
// have none of the proxy's own words, which could repeat the request.
func (p *Proxy) readAnswer(c io.Reader) (early []byte, err error) {
	limited := &io.LimitedReader{R: c, N: maxAnswer}
	r, code := bufio.NewReader(limited), http.StatusContinue
	for code/100 == 1 {
		answer, err := http.ReadResponse(r, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // Close would read the tunnel
		switch {
		case err == nil:
			code = answer.StatusCode
		case limited.N == maxAnswer || errors.As(err, new(*net.OpError)):
			return nil, p.broken(err)
		default:
			return nil, p.errorf(ErrProtocol, "its answer is not HTTP")
		}
	}
	kind := ErrRefused
	switch {
	case code/100 == 2:
		return r.Peek(r.Buffered())
	case code == http.StatusProxyAuthRequired, code == http.StatusUnauthorized: // the second is tinyproxy's
		return nil, p.rejected()
	case code == http.StatusInternalServerError, // tinyproxy's again
		code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout:
		kind = ErrTarget
	}
	return nil, p.errorf(kind, "it answered %d %s", code, http.StatusText(code))
}

// An earlyLine is a tunnel whose first bytes have been read already.
type earlyLine struct {
	net.Conn
	early []byte
}

func (l *earlyLine) Read(b []byte) (int, error) {
	if len(l.early) == 0 {
		return l.Conn.Read(b)
	}
	n := copy(b, l.early)
	l.early = l.early[n:]
	return n, nil
}
