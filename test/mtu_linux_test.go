package test

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

// enterEthernet moves the test to a namespace whose loopback has an MTU of 1,500.
// Only sockets that its own goroutine opens are in it. The thread ends with the test.
func enterEthernet(t *testing.T) {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("a network namespace needs root:", err)
	}
	lo := must(netlink.LinkByName("lo"))
	must(0, netlink.LinkSetMTU(lo, 1500))
	must(0, netlink.LinkSetUp(lo))
}

func TestDatagramsThatFragmentAreFoundInBothDirections(t *testing.T) {
	for host, fits := range map[string]int{"127.0.0.1": 1424, "::1": 1404} {
		for _, portable := range []bool{false, true} {
			t.Run(fmt.Sprint(host, " portable ", portable), func(t *testing.T) {
				enterEthernet(t)
				conn, err := net.ListenUDP("udp", nil)
				if err != nil {
					t.Fatal(err)
				}
				server := &speedtest.Server{NoFastPaths: portable}
				serving(t, server, func() error { return server.ServePacket(conn) })
				for size, want := range map[int]int{0: 0, fits: 0, fits + 1: 2, 3800: 2} {
					line, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: net.ParseIP(host), Port: conn.LocalAddr().(*net.UDPAddr).Port})
					if err != nil {
						t.Skip("the host lacks this address:", err)
					}
					config := speedtest.Config{Direction: speedtest.Bidirectional, Bytes: 20_000, PayloadSize: size, NoFastPaths: portable}
					res, found := succeed(t, config, transport.Single(line)), 0
					for _, f := range res.Findings {
						// An IPv6 fragment holds a multiple of 8 bytes.
						if f.Code == speedtest.FindingOverMTU && (strings.Contains(f.Message, fmt.Sprint(fits, " fits")) || strings.Contains(f.Message, fmt.Sprint(fits/8*8, " fits"))) {
							found++
						}
					}
					if found != want {
						t.Errorf("a payload of %d: %v", size, res.Findings)
					}
				}
			})
		}
	}
}
