package testbed

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
)

// A NAT forwards one client's datagrams across the link, from a port that it can
// change. It is made of sockets, so it works with either back end and needs no
// firewall. Its methods are for one goroutine.
type NAT struct {
	home    *Namespace
	target  netip.AddrPort
	inside  *net.UDPConn
	sockets []*net.UDPConn
	running sync.WaitGroup

	outside atomic.Pointer[net.UDPConn]
	client  atomic.Pointer[netip.AddrPort]
	dropped atomic.Int64
}

// NAT starts a NAT in the client's namespace, which the caller must close.
func (t *Testbed) NAT(serverPort uint16) (nat *NAT, err error) {
	nat = &NAT{home: t.Client, target: netip.AddrPortFrom(netip.MustParseAddr(ServerIP), serverPort)}
	if nat.inside, err = nat.listen("127.0.0.1"); err == nil {
		err = nat.Rebind()
	}
	if err != nil {
		nat.Close()
		return nil, err
	}
	nat.read(nat.inside, func(datagram []byte, from netip.AddrPort) {
		nat.client.Store(&from)
		_, _ = nat.outside.Load().WriteToUDPAddrPort(datagram, nat.target)
	})
	return nat, nil
}

// Addr returns the address that the client dials.
func (n *NAT) Addr() net.Addr { return n.inside.LocalAddr() }

// Rebind gives the client a new port. The old one stays open, so that what comes
// to it is dropped with no ICMP error.
func (n *NAT) Rebind() error {
	socket, err := n.listen(ClientIP)
	if err != nil {
		return err
	}
	n.outside.Store(socket)
	n.read(socket, func(datagram []byte, _ netip.AddrPort) {
		if client := n.client.Load(); client != nil && n.outside.Load() == socket {
			_, _ = n.inside.WriteToUDPAddrPort(datagram, *client)
		} else {
			n.dropped.Add(1)
		}
	})
	return nil
}

// Dropped returns how many datagrams have come to an old port.
func (n *NAT) Dropped() int64 { return n.dropped.Load() }

// Close closes the sockets, and waits for their readers.
func (n *NAT) Close() {
	for _, socket := range n.sockets {
		_ = socket.Close()
	}
	n.running.Wait()
}

func (n *NAT) listen(ip string) (socket *net.UDPConn, err error) {
	err = n.home.do(func() (err error) { socket, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(ip)}); return err })
	if err != nil {
		return nil, err
	}
	n.sockets = append(n.sockets, socket)
	return socket, socket.SetReadBuffer(4 << 20) // for times when this process is off the CPU
}

func (n *NAT) read(socket *net.UDPConn, forward func(datagram []byte, from netip.AddrPort)) {
	n.running.Go(func() {
		for buffer := make([]byte, 1<<16); ; {
			size, from, err := socket.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			forward(buffer[:size], from)
		}
	})
}
