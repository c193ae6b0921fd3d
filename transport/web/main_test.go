package web_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds every wait. It is far longer than any needs.
const patience = 30 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return v
}

// serve starts an HTTP server, and returns its WebSocket URL.
func serve(t *testing.T, handler http.Handler) string {
	front := httptest.NewServer(handler)
	t.Cleanup(front.Close)
	return urlOf(front)
}

func urlOf(front *httptest.Server) string { return "ws" + strings.TrimPrefix(front.URL, "http") }

func handlerOf(t *testing.T, server *speedtest.Server) *web.Handler {
	t.Cleanup(func() { server.Close() })
	return &web.Handler{Server: server}
}

// scripted returns a dialer whose front reads the request, and leaves the rest to answer.
func scripted(t *testing.T, url string, header http.Header, answer func(net.Conn, *http.Request)) transport.Dialer {
	return must(web.Dialer(url, web.DialOptions{Header: header, Under: func(string) transport.Dialer {
		near, far := net.Pipe()
		t.Cleanup(func() { far.Close() })
		go func() {
			if request, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
				answer(far, request)
			}
		}()
		return transport.Single(near)
	}}))
}

const upgrade = "GET / HTTP/1.1\r\nHost: speed.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"

// send writes a request as it stands, and returns the connection and the answer's head.
func send(t *testing.T, url, request string) (net.Conn, *bufio.Reader, http.Response) {
	conn := must(net.Dial("tcp", strings.TrimPrefix(url, "ws://")))
	t.Cleanup(func() { conn.Close() })
	must(0, conn.SetDeadline(time.Now().Add(patience)))
	must(io.WriteString(conn, request))
	in := bufio.NewReader(conn)
	return conn, in, *must(http.ReadResponse(in, nil)) //nolint:bodyclose // the connection is closed
}
