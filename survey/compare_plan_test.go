package survey

import (
	"net"
	"runtime"
	"testing"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

func TestAComparedUDPSocketGetsATunnelsIOAndKeepsItsBuffers(t *testing.T) {
	peer, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer peer.Close()
	conn, err := newComparerPath("", transport.UDP(peer.LocalAddr().String()), new(ComparedPath)).dialer.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	l := line.New(conn, line.Options{})
	defer l.Close()
	if l.IsKernelUDP() || l.MaxDatagram == 0 {
		t.Errorf("the line is a %T", conn)
	}
	if got, want := sock.GrowBuffers(sock.Find(conn), 0), sock.GrowBuffers(peer, line.UDPSocketBuffer); runtime.GOOS == "linux" && got != want {
		t.Errorf("its buffers have %d bytes, and an ordinary test's %d", got, want)
	}
}
