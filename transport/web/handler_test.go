package web_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

func run(ctx context.Context, d transport.Dialer, config speedtest.Config) (*speedtest.Result, error) {
	return must(speedtest.NewClient(config, d)).Run(ctx)
}

type userKey struct{}

// A wrapped is a middleware's writer, which can be hijacked only through Unwrap.
type wrapped struct{ http.ResponseWriter }

func (w wrapped) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestBehindMiddlewareATestIsCountedOnceAndOutlivesTimeouts(t *testing.T) {
	t.Parallel()
	const timeout = 400 * time.Millisecond
	tests := make(chan *speedtest.Result, 4)
	server := &speedtest.Server{OnTest: func(res *speedtest.Result) { tests <- res }, Admit: func(ctx context.Context, _ *speedtest.Request) error {
		if ctx.Value(userKey{}) != "ann" {
			return errors.New("no user")
		}
		return nil
	}}
	handler := handlerOf(t, server)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The deadlines are those of an http.Server's timeouts, but cannot pass before the request is read.
		deadline, control := time.Now().Add(timeout), http.NewResponseController(w)
		must(0, errors.Join(control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)))
		ctx, cancel := context.WithDeadline(context.WithValue(r.Context(), userKey{}, "ann"), deadline)
		defer cancel()
		handler.ServeHTTP(wrapped{w}, r.WithContext(ctx))
	}))
	front.Start()
	defer front.Close()
	config := speedtest.Config{Streams: 3, Direction: speedtest.Bidirectional, Duration: 2 * timeout, Rate: speedtest.MbitPerSecond}
	res := must(run(t.Context(), must(web.Dialer(urlOf(front), web.DialOptions{})), config))
	must(0, server.Shutdown(t.Context()))
	if counted := receive(t, tests); len(tests) > 0 || !counted.Success || counted.Upload.Receiver.Bytes != res.Upload.Sender.Bytes || !strings.HasPrefix(counted.Peer, "127.0.0.1:") {
		t.Errorf("%d more after %+v", len(tests), counted)
	}
}

func TestLimitsHoldForEachForwardedAddress(t *testing.T) {
	admitted := make(chan string, 3)
	handler := handlerOf(t, &speedtest.Server{Limits: speedtest.Limits{MaxLinesPerAddress: 1}, Admit: func(_ context.Context, r *speedtest.Request) error {
		admitted <- r.Peer
		return nil
	}})
	handler.Fronts = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	url := serve(t, handler)
	from := func(ip string) transport.Dialer {
		return must(web.Dialer(url, web.DialOptions{Header: http.Header{"X-Forwarded-For": {ip}}}))
	}
	go run(t.Context(), from("192.0.2.1"), speedtest.Config{Duration: time.Minute, Rate: speedtest.MbitPerSecond}) //nolint:errcheck // it is cancelled
	if peer := receive(t, admitted); peer != "192.0.2.1" {
		t.Errorf("the peer is %s", peer)
	}
	if _, err := run(t.Context(), from("192.0.2.1"), speedtest.Config{Bytes: 1}); !errors.Is(err, speedtest.ErrBusy) {
		t.Errorf("from the same address: %v", err)
	}
	if _, err := run(t.Context(), from("192.0.2.2"), speedtest.Config{Bytes: 1}); err != nil {
		t.Errorf("from another address: %v", err)
	}
}

func TestTheSocketUnderALineIsReachable(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has these options and statistics")
	}
	_, d := secure(t, handlerOf(t, new(speedtest.Server)))
	res, err := run(t.Context(), d, speedtest.Config{Direction: speedtest.Bidirectional, Bytes: 1 << 20, Congestion: "reno", SocketBuffer: 128 << 10})
	if err != nil || res.Upload.Path == nil || res.Download.Path == nil {
		t.Errorf("%+v, %v", res, err)
	}
}

func TestRequestsThatAreNoLineAreToldWhy(t *testing.T) {
	handler, refusals := handlerOf(t, new(speedtest.Server)), make(chan error, 1)
	handler.OnRefusal = func(_ string, err error) { refusals <- err }
	url := serve(t, handler)
	for _, c := range []struct {
		request, want string
		code          int
	}{
		{"GET / HTTP/1.0\r\n", "speedtest run", http.StatusUpgradeRequired},
		{upgrade + "Origin: https://other.example\r\n", "another origin", http.StatusForbidden},
		{upgrade + "Origin: https://speed.example:8443\r\n", "another origin", http.StatusForbidden},
		{upgrade + "Origin: null\r\n", "another origin", http.StatusForbidden},
		{strings.Replace(upgrade, "==", "", 1), "Sec-WebSocket-Key", http.StatusBadRequest},
	} {
		_, _, answer := send(t, url, c.request+"\r\n")
		if body, err := must(io.ReadAll(answer.Body)), receive(t, refusals); answer.StatusCode != c.code || !strings.Contains(string(body), c.want) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: %s, %q, %v", c.request, answer.Status, body, err)
		}
	}

	front, _ := secure(t, handler)
	answer := must(front.Client().Get(front.URL)) //nolint:bodyclose // it cannot see through must
	defer answer.Body.Close()
	if body := must(io.ReadAll(answer.Body)); answer.StatusCode != http.StatusHTTPVersionNotSupported || !strings.Contains(string(body), "HTTP/1.1") {
		t.Errorf("over %s: %s, %q", answer.Proto, answer.Status, body)
	}
}

func TestItsOwnOriginIsServedWithoutCompression(t *testing.T) {
	handler := handlerOf(t, new(speedtest.Server))
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", "7")
		handler.ServeHTTP(w, r)
	}))
	_, _, answer := send(t, url, upgrade+"Origin: https://SPEED.example\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n")
	if answer.StatusCode != http.StatusSwitchingProtocols || answer.Header.Get("Sec-WebSocket-Extensions") != "" || answer.Header.Get("X-Request-Id") != "7" {
		t.Errorf("%+v", answer)
	}
}

func TestAWriterThatHidesItsConnectionIsNamed(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	request.Header.Set("Upgrade", "websocket")
	if _, err := web.Accept(httptest.NewRecorder(), request); err == nil || !strings.Contains(err.Error(), "Unwrap") {
		t.Errorf("got %v", err)
	}
}
