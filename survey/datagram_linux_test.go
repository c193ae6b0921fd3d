package survey_test

import (
	"context"
	"net"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

// inNamespace returns a function that runs others in a network namespace whose loopback has an MTU.
func inNamespace(t *testing.T, mtu int) func(func()) {
	calls := make(chan func())
	t.Cleanup(func() { close(calls) })
	go func() {
		runtime.LockOSThread() // so the thread ends with the goroutine
		for call := range calls {
			call()
		}
	}()
	do := func(f func()) {
		done := make(chan struct{})
		calls <- func() { f(); close(done) }
		<-done
	}
	var err error
	if do(func() { err = unix.Unshare(unix.CLONE_NEWNET) }); err != nil {
		t.Skip("a network namespace needs root:", err)
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	do(func() {
		if err = netlink.LinkSetMTU(lo, mtu); err == nil {
			err = netlink.LinkSetUp(lo)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return do
}

// A wrappedSocket hides what the kernel says of each datagram.
type wrappedSocket struct{ *net.UDPConn }

func (s wrappedSocket) NetConn() net.Conn  { return s.UDPConn }
func (wrappedSocket) MaxDatagramSize() int { return 2000 }

func TestLargestDatagramTellsFragmentedFromWhole(t *testing.T) {
	const mtu = 1403 // which no fragment fills
	do := inNamespace(t, mtu)
	var conn *net.UDPConn
	var err error
	if do(func() { conn, err = net.ListenUDP("udp", nil) }); err != nil {
		t.Fatal(err)
	}
	var server speedtest.Server
	defer server.Close()
	go func() { _ = server.ServePacket(conn) }()
	dial := func(host string) (line *net.UDPConn, err error) {
		do(func() {
			line, err = net.DialUDP("udp", nil, &net.UDPAddr{IP: net.ParseIP(host), Port: conn.LocalAddr().(*net.UDPAddr).Port})
		})
		return line, err
	}

	for host, headers := range map[string]int{"127.0.0.1": 28, "::1": 48} {
		eachDirection(t, host, func(t *testing.T, direction speedtest.Direction) {
			line, err := dial(host)
			if err != nil {
				t.Skip("the host lacks this address:", err)
			}
			line.Close()
			dialer := transport.DialerFunc(func(context.Context) (transport.Line, error) { return dial(host) })
			if res := checkSize(t, direction, dialer, mtu-headers, survey.FateFragmented); res.MTU != mtu || res.MayBeFragmented {
				t.Errorf("%+v", res)
			}
		})
	}
	t.Run("under a wrapper", func(t *testing.T) {
		dialer := transport.DialerFunc(func(context.Context) (transport.Line, error) {
			line, err := dial("127.0.0.1")
			return wrappedSocket{line}, err
		})
		if res := checkSize(t, speedtest.Download, dialer, 2000, survey.FateRefused); res.MTU != 0 || !res.MayBeFragmented {
			t.Errorf("%+v", res)
		}
	})
}
