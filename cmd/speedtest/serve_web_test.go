package main

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

func webDialer(t *testing.T, url string, options web.DialOptions) transport.Dialer {
	t.Helper()
	d, err := web.Dialer(url, options)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func startWeb(t *testing.T, args ...string) (_ *process, url string) {
	t.Helper()
	p := start(t, words("serve --ws 127.0.0.1:0", args...)...)
	return p, p.await(`Listening on (wss?://\S+) \(WebSocket`)
}

func TestWebBesideTheUsualPortOnOneCertificate(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--ws", "127.0.0.1:0", "--tls")
	pin, url := server.await(`Fingerprint (\w+)`), server.await(`Answering WebSocket on (wss://\S+)`)
	execute(t, "run", address, "-n1", "--tls", "--pin", pin).expect(exitOK)
	pinned, _ := transport.Pinned(pin)
	if err := runOver(t.Context(), webDialer(t, url+"/any//path", web.DialOptions{TLS: pinned}), smallTest); err != nil {
		t.Error(err)
	}
	if err := runOver(t.Context(), webDialer(t, strings.Replace(url, "wss", "ws", 1), web.DialOptions{}), smallTest); err == nil {
		t.Error("a test ran in the clear")
	}
	server.await(`level=WARN msg="web connection failed" error=".*TLS handshake`)
}

func TestWebLetsATestFinishAfterAnInterrupt(t *testing.T) {
	t.Parallel()
	server, url := startWeb(t)
	if err := whileRunning(t, webDialer(t, url, web.DialOptions{}), 500*time.Millisecond, server.interrupt); err != nil {
		t.Error(err)
	}
	server.wait().expect(exitOK, `msg="test served" client=127\.0\.0\.1:`)
}

func TestWebBoundsARequestAndItsLog(t *testing.T) {
	t.Parallel()
	server, url := startWeb(t)
	many := http.Header{"A": make([]string, maxWebFields)}
	for _, header := range []http.Header{many, {"A": {strings.Repeat("a", 8<<10)}}} {
		_, err := webDialer(t, url, web.DialOptions{Header: header}).Dial(t.Context())
		if status, ok := errors.AsType[*web.StatusError](err); !ok || status.Code != http.StatusRequestHeaderFieldsTooLarge {
			t.Error(err)
		}
	}
	foreign := webDialer(t, url, web.DialOptions{Header: http.Header{"Origin": {"https://other.example"}}})
	for range 2 * failureQuota.burst {
		_, _ = foreign.Dial(t.Context())
	}
	server.await(`msg="web request refused" client=127\.0\.0\.1:\d+ reason=".*origin`)
	server.await(`msg="lines of output dropped" cause=rate`)
}

func TestWebDropsTheOldestOfTooManyHandshakesButNoLine(t *testing.T) {
	t.Parallel()
	_, url := startWeb(t)
	d := webDialer(t, url, web.DialOptions{})
	line, err := d.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer line.Close()
	conns := make([]net.Conn, maxWebHandshakes+1)
	for i := range conns {
		if conns[i], err = net.Dial("tcp", strings.TrimPrefix(url, "ws://")); err != nil {
			t.Skip("this host cannot open so many connections:", err)
		}
		defer conns[i].Close()
	}
	// The server's own timeout would close it too, and then the line would have timed out before it.
	_ = conns[0].SetDeadline(time.Now().Add(patience))
	if _, err := conns[0].Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // Read returns it bare
		t.Error(err)
	}
	for _, d := range []transport.Dialer{transport.Single(line), d} {
		if err := runOver(t.Context(), d, smallTest); err != nil {
			t.Error(d, err)
		}
	}
}

func TestWebFlagsAreChecked(t *testing.T) {
	t.Parallel()
	execute(t, words("serve --listen 127.0.0.1:0 --ws=")...).expect(exitUsage, "--ws: .*empty")
	execute(t, words("serve --listen 127.0.0.1:0 --ws-front 127.0.0.1")...).expect(exitUsage, "--ws-front needs --ws")
	execute(t, "serve", "--ws", silentPort(t)).expect(exitUsage, "--ws: .*bind")
}
