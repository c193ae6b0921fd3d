package quic

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// A name is a router whose server has several addresses.
type name struct {
	router
	addrs []net.Addr
}

func (n name) peers(context.Context) ([]net.Addr, error) {
	return append([]net.Addr{}, n.addrs...), nil
}

// twoAddresses returns a dialer whose first address is silent.
func (w *world) twoAddresses() transport.Dialer {
	d := w.dialer(Connections).(*dialer)
	d.router = name{d.router, []net.Addr{&net.UDPAddr{IP: net.IPv6loopback, Port: 1}, w.ln.Addr()}}
	return d
}

func TestDialFindsAndRemembersTheAddressThatAnswers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.twoAddresses()
		for _, want := range []time.Duration{300*time.Millisecond + rtt, rtt} {
			start := time.Now()
			line, err := d.Dial(t.Context())
			must(t, err)
			if took := time.Since(start).Round(rtt); took != want {
				t.Errorf("took %v, want %v", took, want)
			}
			line.Close()
		}
	})
}

func TestSilentAddressDoesNotHideABadCertificate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.config.ServerName = "other.test"
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if _, err := w.twoAddresses().Dial(ctx); err == nil || !strings.Contains(err.Error(), "other.test") {
			t.Error(err)
		}
	})
}

func TestSocketOptionsApply(t *testing.T) {
	ln, config := listenOnLoopback(t)
	source := netip.MustParseAddr("127.0.0.1")
	client, _ := connect(t, SocketDialer(transport.Socket{Source: source}, ln.Addr().String(), Streams, config), ln)
	if local := client.(net.Conn).LocalAddr().String(); !strings.HasPrefix(local, "127.0.0.1:") {
		t.Errorf("dialled from %s", local)
	}
	for _, s := range []transport.Socket{{Family: transport.IPv6}, {Source: netip.IPv6Loopback()}} {
		if _, err := SocketDialer(s, ln.Addr().String(), Streams, config).Dial(t.Context()); err == nil || !strings.Contains(err.Error(), "no suitable address") {
			t.Errorf("%+v: %v", s, err)
		}
	}
}
