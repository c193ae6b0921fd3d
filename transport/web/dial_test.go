package web_test

import (
	"context"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

const secretURL = "ws://user:secret@speed.example/test?token=secret"

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for url, want := range map[string]string{
		"https://user:secret@host":   "ws:// or wss://",
		"ws://user:secret@/":         "no host",
		"ws://host:0/?secret":        "port",
		"ws://host:65536/?secret":    "port",
		"ws://user:secret/word@host": "malformed",
	} {
		if _, err := web.Dialer(url, web.DialOptions{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

func TestTheNameIsTheRouteWithoutSecrets(t *testing.T) {
	if name := fmt.Sprint(must(web.Dialer(secretURL, web.DialOptions{}))); name != "ws://speed.example/test" {
		t.Error(name)
	}
	for url, want := range map[string]string{"ws://host": "ws://host over unix host:80", "wss://[::1]/a": "wss://[::1]/a over unix [::1]:443"} {
		if name := fmt.Sprint(must(web.Dialer(url, web.DialOptions{Under: transport.Unix}))); name != want {
			t.Errorf("got %q, want %q", name, want)
		}
	}
}

func TestTheRequestAndFramesThatComeWithItsAnswer(t *testing.T) {
	requests := make(chan *http.Request, 1)
	line := must(scripted(t, secretURL, http.Header{"host": {"other.example"}, "X-Token": {"a"}}, func(conn net.Conn, r *http.Request) {
		requests <- r
		sum := sha1.Sum([]byte(r.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
		fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n\x82\x04ab", base64.StdEncoding.EncodeToString(sum[:]))
		fmt.Fprint(conn, "cd")
		conn.Close()
	}).Dial(t.Context()))
	defer line.Close()
	expect(t, line, "abcd")
	r := receive(t, requests)
	if user, password, _ := r.BasicAuth(); user != "user" || password != "secret" || r.Host != "other.example" || r.RequestURI != "/test?token=secret" ||
		r.Header.Get("X-Token") != "a" || r.Header.Get("Sec-WebSocket-Extensions") != "" {
		t.Errorf("%+v", r)
	}
}

func TestErrorsNameTheFront(t *testing.T) {
	const plain = "Content-Type: text/plain\r\n\r\n"
	for _, c := range []struct {
		answer, want string
		code         int
	}{
		{"HTTP/1.0 404 \x1b[H\r\n\r\n<html>", "the front answered 404 Not Found", 404},
		{"HTTP/1.1 502 Bad Gateway\r\n\r\n", "502 Bad Gateway: it could not reach the server behind it", 502},
		{"HTTP/1.1 200 OK\r\n\r\n", "200 OK: that is a page", 200},
		{"HTTP/1.1 301 Moved\r\nLocation: https://a:secret@b/c?token=secret\r\n\r\n", "a redirect to https://b/c, which", 301},
		{"HTTP/1.1 403 Forbidden\r\n" + plain + "no\x1b[H\nway" + strings.Repeat("!", 9000), "403 Forbidden: no�[H�way!", 403},
		{"HTTP/1.1 401 Unauthorized\r\n" + plain + "a body that never ends", "401 Unauthorized: a body that never ends", 401},
		{"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: x\r\n\r\n", "the front's upgrade is not a valid WebSocket", 0},
		{"HTTP/1.1 101 OK\r\n" + strings.Repeat("A: b\r\n", 20_000), "too long", 0},
		{"SSH-2.0\r\n", `not HTTP, or is cut short or too long: it begins "SSH-2.0\r\n"`, 0},
		{"HTTP/1.0 404 No\r\n" + plain + "no /test?token=secret", "Not Found: no /test", 404},
		{"GET /?secret HTTP/1.1\r\n", `it begins "GET /"`, 0},
		{"", "the front gave no HTTP answer", 0},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			closed := make(chan error)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, err := scripted(t, secretURL, nil, func(conn net.Conn, _ *http.Request) {
				if c.answer == "" {
					conn.Close()
				}
				fmt.Fprint(conn, c.answer)
				_, _ = io.Copy(io.Discard, conn)
				close(closed)
			}).Dial(ctx)
			_ = receive(t, closed)
			text, code := fmt.Sprint(err), 0
			if status, ok := errors.AsType[*web.StatusError](err); ok {
				code = status.Code
			}
			if code != c.code || !strings.Contains(text, c.want) || strings.Contains(text, "secret") || len(text) > 400 || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("got %d, %q", code, text)
			}
		})
	}
}

func TestFailuresBelowHTTPKeepTheirCause(t *testing.T) {
	front, _ := secure(t, handlerOf(t, new(speedtest.Server)))
	d := must(web.Dialer(urlOf(front), web.DialOptions{}))
	if _, err := d.Dial(t.Context()); !errors.As(err, new(*tls.CertificateVerificationError)) || !strings.Contains(err.Error(), "cannot reach the front 127.0.0.1:") {
		t.Errorf("an unknown certificate: %v", err)
	}
	d = must(web.Dialer(strings.Replace(urlOf(front), "wss", "ws", 1), web.DialOptions{Under: transport.UDP}))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if _, err := d.Dial(ctx); err == nil || !strings.Contains(err.Error(), "needs a stream") {
		t.Errorf("over datagrams: %v", err)
	}
}

func TestADialEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error, 1)
	d := scripted(t, secretURL, nil, func(net.Conn, *http.Request) { cancel() })
	go func() {
		_, err := d.Dial(ctx)
		failed <- err
	}()
	if err := receive(t, failed); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
