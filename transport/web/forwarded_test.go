package web

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

func TestOnlyFrontsAreBelieved(t *testing.T) {
	fronts := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/64")}
	for _, c := range []struct{ from, lines, want string }{
		{"192.0.2.1:5", "192.0.2.2", "192.0.2.1:5"},
		{"127.0.0.1:5", "192.0.2.2", "127.0.0.1:5"},
		{"@", "192.0.2.2", "@"},
		{"10.0.0.1:5", "", "10.0.0.1:5"},
		{"10.0.0.1:5", "192.0.2.2", "192.0.2.2"},
		{"10.0.0.1:5", "192.0.2.9, 192.0.2.2 ,\t10.0.0.2", "192.0.2.2"},
		{"10.0.0.1:5", "192.0.2.9\n192.0.2.2\n10.0.0.2", "192.0.2.2"},
		{"10.0.0.1:5", "10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{"10.0.0.1:5", "junk, 192.0.2.2:80", "192.0.2.2"},
		{"10.0.0.1:5", "192.0.2.9, unknown", "10.0.0.1:5"},
		{"10.0.0.1:5", "192.0.2.9,,10.0.0.2", "10.0.0.2"},
		{"[::ffff:10.0.0.1]:5", "[2001:db8::1]:80, ::ffff:10.0.0.2", "2001:db8::1"},
		{"[fe80::1%eth0]:5", "[2001:db8::1%any text]", "2001:db8::1"},
	} {
		r := &http.Request{RemoteAddr: c.from, Header: http.Header{"X-Forwarded-For": strings.Split(c.lines, "\n")}}
		if got := peerOf(r, fronts); got != c.want {
			t.Errorf("%q from %s: got %s, want %s", c.lines, c.from, got, c.want)
		}
	}
}
