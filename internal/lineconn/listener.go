package lineconn

import (
	"net"
	"sync"

	"github.com/speedtest/speedtest/internal/sock"
)

// A privateListener is a socket that nothing else holds, so that the server it is
// given to may change it. Any other may be shared with another program.
type privateListener struct {
	*net.TCPListener
	deferBBR func() bool
}

// Private marks a listener that was opened for the caller alone.
func Private(ln *net.TCPListener) net.Listener {
	return &privateListener{ln, sync.OnceValue(func() bool { return sock.DeferBBR(ln) })}
}

// DeferBBR is [sock.DeferBBR] for a [Private] listener, bare or [Layered]. It leaves
// any other alone. A later call only repeats the answer.
func DeferBBR(ln net.Listener) bool {
	switch ln := ln.(type) {
	case *privateListener:
		return ln.deferBBR()
	case *layeredListener:
		return DeferBBR(ln.Listener)
	}
	return false
}

// Layered passes each of ln's lines through a layer, which must not block, nor hide
// the socket from [sock.Find]. A layer fails only if it can suit no line of ln.
func Layered(ln net.Listener, layer func(net.Conn) (net.Conn, error)) net.Listener {
	return &layeredListener{ln, layer}
}

type layeredListener struct {
	net.Listener
	layer func(net.Conn) (net.Conn, error)
}

func (l *layeredListener) Accept() (net.Conn, error) {
	under, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c, err := l.layer(under)
	if err != nil {
		under.Close()
	}
	return c, err
}
