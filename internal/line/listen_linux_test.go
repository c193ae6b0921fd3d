package line

import (
	"crypto/tls"
	"net"
	"os"
	"reflect"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

// A bbrHost is a network namespace where BBR is the default. Only sockets that the
// test's own goroutine opens are in it. The thread ends with the test.
type bbrHost struct {
	*testing.T
	lo netlink.Link
}

func enterBBRHost(t *testing.T) bbrHost {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("a network namespace needs root:", err)
	}
	h := bbrHost{T: t}
	if _, err := os.Stat("/proc/sys/net/ipv4/tcp_allowed_congestion_control"); err != nil {
		t.Skip("this kernel hides a setting from namespaces:", err)
	}
	h.setDefault("bbr")
	var err error
	h.lo, err = netlink.LinkByName("lo")
	h.must(err)
	h.must(netlink.LinkSetUp(h.lo))
	return h
}

func (h bbrHost) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h bbrHost) setDefault(congestion string) {
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte(congestion), 0); err != nil {
		h.Skipf("%s cannot be the default: %v", congestion, err)
	}
}

func (h bbrHost) listen(s transport.Socket) net.Listener {
	ln, err := s.ListenTCP(h.Context(), "127.0.0.1:0")
	h.must(err)
	h.Cleanup(func() { ln.Close() })
	return ln
}

// expect configures ln's next line for a test that asks for a congestion control.
func (h bbrHost) expect(what string, ln net.Listener, asked, first, then string) {
	h.Helper()
	near, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	h.must(err)
	defer near.Close()
	far, err := ln.Accept()
	h.must(err)
	l := New(far, Options{FastPaths: true})
	defer l.Close()
	before := sock.Congestion(l.socket)
	h.must(l.Configure(Tuning{Congestion: asked}))
	if after := sock.Congestion(l.socket); before != first || after != then {
		h.Errorf("%s, asked for %q: %s and then %s, want %s and then %s", what, asked, before, after, first, then)
	}
	if (l.Fast == nil) != (what == "TLS") {
		h.Fatalf("%s: the fast path is %v", what, l.Fast)
	}
	if l.Fast != nil {
		defer l.Fast.Release()
		if paced := reflect.ValueOf(l.Fast).Elem().FieldByName("paced").Bool(); paced != (first == "bbr" || then == "bbr") {
			h.Errorf("%s, asked for %q: paced is %v", what, asked, paced)
		}
	}
}

func TestLinesRunBBROnlyOnceTheirTestLeavesItToTheDefault(t *testing.T) {
	h := enterBBRHost(t)
	for what, ln := range map[string]net.Listener{
		"bare":  h.listen(transport.Socket{}),
		"Delay": h.listen(transport.Socket{Delay: true}),
		"TLS":   transport.TLSListener(h.listen(transport.Socket{}), new(tls.Config)),
	} {
		h.expect(what, ln, "", "bbr", "bbr") // it is not yet a server's
		h.expect(what, ln, "reno", "bbr", "reno")
		for range 2 { // two servers may share it
			served := Unpaced(ln)
			h.expect(what, served, "", "reno", "bbr")
			h.expect(what, served, "bbr", "reno", "bbr")
			h.expect(what, served, "reno", "reno", "reno")
		}
	}
}

func TestOtherListenersKeepTheirCongestionControl(t *testing.T) {
	h := enterBBRHost(t)
	foreign, err := net.Listen("tcp", "127.0.0.1:0")
	h.must(err)
	defer foreign.Close()
	h.expect("a caller's", Unpaced(foreign), "", "bbr", "bbr")
	h.expect("wrapped", Unpaced(struct{ net.Listener }{h.listen(transport.Socket{})}), "", "bbr", "bbr")

	chosen := h.listen(transport.Socket{})
	h.must(sock.SetCongestion(chosen.(syscall.Conn), "reno"))
	h.expect("chosen", Unpaced(chosen), "", "reno", "reno")
}

func TestTheDefaultIsTheRoutesOrTheSystemsPresentOne(t *testing.T) {
	h := enterBBRHost(t)
	ln := Unpaced(h.listen(transport.Socket{}))
	h.setDefault("reno")
	h.expect("a new default", ln, "", "reno", "reno")

	h.setDefault("bbr")
	route := &netlink.Route{
		LinkIndex: h.lo.Attrs().Index, Dst: netlink.NewIPNet(net.IPv4(127, 0, 0, 1)),
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, Congctl: "cubic",
	}
	if err := netlink.RouteReplace(route); err != nil {
		t.Skip("no route can have CUBIC:", err)
	}
	h.expect("a route's", ln, "", "cubic", "cubic")
}
