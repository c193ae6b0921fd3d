package main

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

func TestIdleConnectionsGiveWayToAScraper(t *testing.T) {
	t.Parallel()
	const limit = 4
	entered, release := make(chan struct{}), make(chan struct{})
	web, address, err := serveHTTP(t.Context(), "0", limit, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			entered <- struct{}{}
			<-release
		}
	}), func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	defer web.Close()
	send := func(text string) net.Conn {
		conn, err := net.Dial("tcp", address.String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(web.ReadTimeout / 2))
		_, _ = io.WriteString(conn, text) // reply shows a failure
		return conn
	}
	reply := func(conn net.Conn) string {
		text, err := io.ReadAll(conn)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("a connection was left open")
		}
		return string(text)
	}
	const head = " HTTP/1.0\r\n"
	slow := func() net.Conn {
		defer func() { <-entered }()
		return send("GET /slow" + head + "\r\n")
	}
	scrape := func(after string) {
		if got := reply(send("GET /" + head + "\r\n")); !strings.Contains(got, "200 OK") {
			t.Errorf("after %s: %q", after, got)
		}
	}

	if got := reply(send("GET /" + head + "X: " + strings.Repeat("x", 32<<10) + "\r\n\r\n")); strings.Contains(got, "200 OK") {
		t.Error("a huge header was accepted")
	}
	running := slow()
	var idle []net.Conn
	for i := range 3 * limit {
		idle = append(idle, send([]string{"", "GET /"}[i%2]))
	}
	scrape("idle connections")
	for _, conn := range idle[:2*limit] {
		reply(conn)
	}
	for range 2 * limit {
		slow()
	}
	scrape("slow requests")
	close(release)
	if got := reply(running); !strings.Contains(got, "200 OK") {
		t.Errorf("the oldest request got %q", got)
	}
}
