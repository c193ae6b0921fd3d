package linetest

import (
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// A socketPair is the two ends of a TCP connection within this process.
type socketPair struct{ ours, proxys descriptor }

// leaked is false while our end is open, as that of a multiplexed line stays.
func (p socketPair) leaked() bool { return p.proxys.open() && !p.ours.open() }

// A descriptor has an inode, since its number is used again once it is closed.
type descriptor struct {
	fd    int
	inode uint64
}

func (d descriptor) open() bool { return inodeOf(d.fd) == d.inode }

func inodeOf(fd int) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Fstat(fd, &stat) // leaves 0
	return stat.Ino
}

// socketPairs finds the sockets under those lines that have both ends in this process.
func socketPairs(lines ...transport.Line) []socketPair {
	sockets := connectedSockets()
	var pairs []socketPair
	for _, line := range lines {
		conn := lineconn.Of(line)
		local, remote := tcpAddress(conn.LocalAddr()), tcpAddress(conn.RemoteAddr())
		ours, foundOurs := sockets[[2]netip.AddrPort{local, remote}]
		proxys, foundProxys := sockets[[2]netip.AddrPort{remote, local}]
		if foundOurs && foundProxys {
			pairs = append(pairs, socketPair{ours, proxys})
		}
	}
	return pairs
}

// connectedSockets lists the process's sockets by local and remote address.
func connectedSockets() map[[2]netip.AddrPort]descriptor {
	sockets := map[[2]netip.AddrPort]descriptor{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		remote, err := syscall.Getpeername(fd)
		if err != nil || !socketAddress(remote).IsValid() {
			continue
		}
		local, _ := syscall.Getsockname(fd)
		if inode := inodeOf(fd); inode != 0 {
			sockets[[2]netip.AddrPort{socketAddress(local), socketAddress(remote)}] = descriptor{fd, inode}
		}
	}
	return sockets
}

func tcpAddress(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	a := tcp.AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

func socketAddress(addr syscall.Sockaddr) netip.AddrPort {
	switch a := addr.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}
