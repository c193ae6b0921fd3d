package line

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestARefusalDoesNotHideWhatCameBeforeIt(t *testing.T) {
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, fastPaths := range []bool{false, true} {
		peer, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(nil, err)
		defer peer.Close()
		conn, err := net.DialUDP("udp", nil, peer.LocalAddr().(*net.UDPAddr))
		check(nil, err)
		line := New(conn, Options{FastPaths: fastPaths})
		defer line.Close()
		reader := line.NewReader(0)
		line.Endure()

		check(peer.WriteTo([]byte("last"), conn.LocalAddr()))
		// Connected to itself, the peer keeps its port and refuses us.
		raw, err := peer.SyscallConn()
		check(nil, err)
		check(nil, raw.Control(func(fd uintptr) {
			check(nil, unix.Connect(int(fd), &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: peer.LocalAddr().(*net.UDPAddr).Port}))
		}))
		check(conn.Write([]byte{1}))
		if got, err := reader.Read(); err != nil || string(got[0].Data) != "last" {
			t.Fatalf("fast paths %v: got %v, %v", fastPaths, got, err)
		}
		if got := line.Trouble(); got != "connection refused" {
			t.Errorf("fast paths %v: the trouble was %q", fastPaths, got)
		}
	}
}
