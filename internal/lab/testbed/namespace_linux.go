package testbed

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// New makes a testbed, which the caller must close.
func New(config Config) (*Testbed, error) {
	if err := errors.Join(config.Up.Validate(), config.Down.Validate()); err != nil {
		return nil, err
	}
	t := &Testbed{Client: &Namespace{ip: ClientIP}, Server: &Namespace{ip: ServerIP}}
	for _, end := range []*Namespace{t.Client, t.Server} {
		if err := onOwnThread(end.create); err != nil {
			t.Close()
			return nil, advise(fmt.Errorf("making a network namespace: %w", err))
		}
	}
	join := joinByRelay
	if config.Backend == Netem {
		join = joinByNetem
	}
	var err error
	t.link, err = join(t.Client, t.Server, config)
	if err == nil && config.Up.DropsFragments {
		err = t.Server.dropFragments()
	}
	if err == nil && config.Down.DropsFragments {
		err = t.Client.dropFragments()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close lets go of the link and the namespaces.
func (t *Testbed) Close() {
	if t.link != nil {
		t.link.close()
	}
	for _, end := range []*Namespace{t.Client, t.Server} {
		if end.netlink != nil {
			end.netlink.Close()
		}
		_ = end.file.Close()
	}
}

// A Namespace is one end of a testbed.
type Namespace struct {
	ip      string
	file    *os.File
	netlink *netlink.Handle
}

// onOwnThread runs f on a thread that is then thrown away, so f may move it to
// another namespace.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- f()
	}()
	return <-result
}

func (n *Namespace) create() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	// Unlike a path with a PID in it, this is right in any PID namespace.
	if n.file, err = os.Open("/proc/thread-self/ns/net"); err != nil {
		return err
	}
	if n.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	loopback, err := n.netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return n.netlink.LinkSetUp(loopback)
}

// Enter moves the calling thread into the namespace. The goroutine must be
// locked to its thread, and stay so.
func (n *Namespace) Enter() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }

func (n *Namespace) do(f func() error) error {
	return onOwnThread(func() error {
		if err := n.Enter(); err != nil {
			return err
		}
		return f()
	})
}

// Listening reports whether a TCP or UDP socket waits for peers on the port, or
// on any if that is 0. It sends nothing, so the link's counts stay clean.
func (n *Namespace) Listening(port int) (found bool) {
	local := "[0-9A-F]+"
	if port != 0 {
		local = fmt.Sprintf("%04X", port)
	}
	// State 0A is a TCP listener, and 07 an unconnected UDP socket.
	row := regexp.MustCompile(":" + local + " 0+:0000 (0A|07) ")
	_ = n.do(func() error {
		for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
			text, _ := os.ReadFile("/proc/thread-self/net/" + table) // IPv6 may be absent
			found = found || row.Match(text)
		}
		return nil
	})
	return found
}

// raise addresses the named device and brings it up.
func (n *Namespace) raise(name string) (netlink.Link, error) {
	device, err := n.netlink.LinkByName(name)
	if err != nil {
		return nil, err
	}
	// Without an IPv6 address the device sends nothing of its own, so every
	// packet counted is a program's. This fails only where there is no IPv6.
	const noAddress = 1 // IN6_ADDR_GEN_MODE_NONE
	_ = n.netlink.LinkSetIP6AddrGenMode(device, noAddress)
	address := &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(n.ip), Mask: net.CIDRMask(24, 32)}}
	if err := errors.Join(n.netlink.AddrAdd(device, address), n.netlink.LinkSetUp(device)); err != nil {
		return nil, advise(fmt.Errorf("setting up %s: %w", name, err))
	}
	return device, nil
}

// statistics returns the device's counters as they are now.
func (n *Namespace) statistics(device netlink.Link) (*netlink.LinkStatistics, error) {
	device, err := n.netlink.LinkByIndex(device.Attrs().Index)
	if err != nil {
		return nil, err
	}
	return device.Attrs().Statistics, nil
}
