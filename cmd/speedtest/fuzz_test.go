package main

import (
	"encoding"
	"net/netip"
	"testing"
)

// Whatever a flag accepts is within its range.
func FuzzValues(f *testing.F) {
	for _, text := range []string{"10", "0.5%", "500ms", "1.5GiB", "9223372036854775807", "AF41", "0x40", "-1", "101", "10.0.0.0/8", "fe80::1%eth0", "10M"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		takes := func(value encoding.TextUnmarshaler) bool { return value.UnmarshalText([]byte(text)) == nil }
		if v := new(timeout); takes(v) && v.Duration < 0 {
			t.Errorf("%q is the time %v", text, v)
		}
		if v := new(byteSize); takes(v) && (*v < 0 || v.int() < 0) {
			t.Errorf("%q is the size %d", text, *v)
		}
		if v := new(percentage); takes(v) && !(*v >= 0 && *v <= 1) {
			t.Errorf("%q is the share %v", text, *v)
		}
		if v := new(dscp); takes(v) && (*v < 0 || *v > 63) {
			t.Errorf("%q is the code point %d", text, *v)
		}
		if v := new(network); takes(v) && !netip.Prefix(*v).Contains(netip.Prefix(*v).Addr()) {
			t.Errorf("%q is the network %v", text, netip.Prefix(*v))
		}
		if v := new(gateRate); takes(v) && (!(*v > 0) || isBare(text)) {
			t.Errorf("%q is the bound %v", text, *v)
		}
		if v := new(gateTime); takes(v) && (*v <= 0 || isBare(text)) {
			t.Errorf("%q is the bound %v", text, *v)
		}
	})
}
