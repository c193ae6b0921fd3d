package main

import (
	"testing"
)

func TestListenAndPortMakeOneAddress(t *testing.T) {
	port := new(uint16(5201))
	for _, c := range []struct {
		listen string
		port   *uint16
		want   string // empty for an error
	}{
		{"5201", nil, ":5201"}, {"host", nil, "host"}, {"", port, ":5201"}, {"::1", port, "[::1]:5201"},
		{"host:1", port, ""}, {"1", port, ""}, {"unix:a:b", port, ""},
	} {
		if got, err := (portFlag{c.port}).withPort(withHost("", c.listen)); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%q: got %q, %v", c.listen, got, err)
		}
	}
}

func TestServeTakesAPort(t *testing.T) {
	t.Parallel()
	port := freePort(t)
	start(t, "serve", "--listen", "127.0.0.1", "-p", port).await(`127\.0\.0\.1:` + port)
}
