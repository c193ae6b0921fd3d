package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// ErrSecondLine is the error of a [Single] dialer whose line has been taken.
var ErrSecondLine = errors.New("a second line was needed, but only one was given: " +
	"more than one stream, latency probes, new connections and a second run each need another")

// DialContext returns a Dialer that calls dial with network and addr. It suits
// [net.Dialer.DialContext] and its like in proxies, SSH clients and user-space
// network stacks. If the lines carry datagrams and are not kernel sockets,
// declare that with [Datagrams].
func DialContext[L Line](dial func(ctx context.Context, network, addr string) (L, error), network, addr string) Dialer {
	return addressed(network, addr, func(ctx context.Context, _ lineconn.Preset) (Line, error) { return dial(ctx, network, addr) })
}

func addressed(network, addr string, open lineconn.OpenFunc) *lineconn.Dialer {
	host, _, _ := net.SplitHostPort(addr) // stays empty for other kinds of address
	return &lineconn.Dialer{Open: lineconn.Checked(open), Name: network + " " + addr, Host: host}
}

// Single returns a Dialer that yields line, which is already open, once. After
// that it fails with [ErrSecondLine].
func Single(line Line) Dialer {
	var taken atomic.Bool
	return &lineconn.Dialer{Name: "open line", Open: lineconn.Checked(func(context.Context, lineconn.Preset) (Line, error) {
		if taken.Swap(true) {
			return nil, ErrSecondLine
		}
		return line, nil
	})}
}

// Listener returns a [net.Listener] whose lines come from accept, such as a
// multiplexer's AcceptStream method.
//
// Close frees Accept at once, and leaves the source of the lines open. A call
// to accept that is then under way lasts until the source ends it; if it yields
// a line, that line is closed.
func Listener[L Line](accept func() (L, error)) net.Listener {
	return &funcListener{closed: make(chan struct{}), accept: func() (net.Conn, error) {
		line, err := accept()
		if err != nil {
			return nil, err
		}
		return lineconn.Of(line), nil
	}}
}

type funcListener struct {
	accept    func() (net.Conn, error)
	closed    chan struct{}
	closeOnce sync.Once
}

func (l *funcListener) Accept() (net.Conn, error) {
	select {
	case <-l.closed:
		return nil, net.ErrClosed
	default:
	}
	type result struct {
		conn net.Conn
		err  error
	}
	done := make(chan result)
	go func() {
		conn, err := l.accept()
		select {
		case done <- result{conn, err}:
		case <-l.closed:
			if err == nil {
				conn.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *funcListener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

func (l *funcListener) Addr() net.Addr { return lineconn.NoAddr{} }
