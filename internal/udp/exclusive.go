package udp

import (
	"net"
	"sync"
	"syscall"
	"time"
)

// A descriptor is what a [Conn] needs of its socket.
type descriptor interface {
	syscall.Conn
	SetReadDeadline(time.Time) error
	Close() error
}

// An Exclusive is a socket whose opener has promised only to close it, and only
// through the Exclusive. Until [Adopt] gets it, it is an ordinary socket.
type Exclusive struct {
	*net.UDPConn

	mu    sync.Mutex
	taken *Conn
}

// take is [New] for a socket that may leave the runtime's poller, after which
// only Close, SyscallConn and the addresses of x still work. The poller is woken by every
// datagram that comes or goes, awaited or not, and that can cost a sender a third
// of its time. Taken again, it keeps its first options.
func (x *Exclusive) take(o Options) *Conn {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.taken == nil {
		if x.taken = New(x.UDPConn, o); !o.Portable {
			x.taken.leavePoller(o.Coalesce)
		}
	}
	return x.taken
}

// SyscallConn reaches the socket, wherever it now is.
func (x *Exclusive) SyscallConn() (syscall.RawConn, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.taken != nil {
		return x.taken.SyscallConn()
	}
	return x.UDPConn.SyscallConn()
}

// Close closes the socket, wherever it now is.
func (x *Exclusive) Close() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.taken != nil {
		return x.taken.Close()
	}
	return x.UDPConn.Close()
}

// Adopt returns a Conn for a kernel UDP socket, and nil for anything else, even
// if it wraps one.
func Adopt(socket any, o Options) *Conn {
	switch socket := socket.(type) {
	case *net.UDPConn:
		return New(socket, o)
	case *Exclusive:
		return socket.take(o)
	}
	return nil
}
