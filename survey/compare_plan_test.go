package survey

import (
	"net"
	"runtime"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

func TestAComparedUDPSocketIsHiddenAndKeepsItsBuffers(t *testing.T) {
	peer, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer peer.Close()
	c, dialer := comparer{result: new(Comparison)}, transport.UDP(peer.LocalAddr().String())
	// Plain settings need no probes, so nothing is sent.
	if err := c.prepare(t.Context(), CompareConfig{Test: speedtest.Config{Plain: true}}, dialer, dialer); err != nil {
		t.Fatal(err)
	}
	for _, path := range c.paths {
		conn, err := path.dialer.Dial(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if _, bare := conn.(*net.UDPConn); bare {
			t.Errorf("the %s is a bare socket", path.role)
		}
		if got, want := sock.GrowBuffers(sock.Find(conn), 0), sock.GrowBuffers(peer, line.UDPSocketBuffer); runtime.GOOS == "linux" && got != want {
			t.Errorf("the %s has buffers of %d bytes, and an ordinary test %d", path.role, got, want)
		}
		conn.Close()
	}
}
