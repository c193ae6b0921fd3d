package versus

import (
	"net"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

func TestATestSeesTheSameOfBothPaths(t *testing.T) {
	listener, packets, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	defer packets.Close()
	tcp, udp := transport.TCP(listener.Addr().String()), transport.UDP(listener.Addr().String())
	tunnel := func(d transport.Dialer) transport.Dialer {
		return WrapLines(d, func(conn transport.Line) transport.Line { return struct{ net.Conn }{conn.(net.Conn)} })
	}
	for name, c := range map[string]struct {
		before, after transport.Dialer
		sockets       bool
		payload       int
	}{
		"TCP and TCP":      {tcp, tcp, true, 0},
		"TCP and a tunnel": {tcp, tunnel(tcp), false, 0},
		"UDP and UDP":      {udp, transport.Datagrams(udp, 948), true, 900},
		"a tunnel and UDP": {transport.Datagrams(tunnel(udp), 1400), udp, false, 1152},
	} {
		paths, err := Alike(t.Context(), time.Minute, c.before, c.after)
		if err != nil || paths.Payload != c.payload {
			t.Fatalf("%s: %v, with a payload of %d", name, err, paths.Payload)
		}
		for _, d := range []transport.Dialer{paths.Before, paths.After} {
			dialled, err := line.Dial(t.Context(), d, lineconn.Preset{})
			if err != nil {
				t.Fatal(err)
			}
			l := dialled.Use(line.Options{})
			if dialled.Private || l.IsKernelUDP() || l.HasSocket() != c.sockets || (l.MaxDatagram > 0) != (c.payload > 0) {
				t.Errorf("%s: a test sees %+v", name, l)
			}
			l.Close()
		}
	}
	if !lineconn.DialerOf(tcp).Private {
		t.Error("the caller's dialer was changed")
	}
}
