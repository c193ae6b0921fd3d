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
	"more than one stream, latency probes and a second run each need another")

// A dialer is a Dialer that can say where it leads.
type dialer struct {
	DialerFunc
	name    string
	host    string // the name to verify a certificate against, if known
	private bool
}

func (d *dialer) Privacy() lineconn.Privacy { return lineconn.Privacy(d.private) }

func (d *dialer) String() string { return d.name }

// over returns the dialer of a layer, given the dialer under it.
func over(under Dialer, layer string, dial DialerFunc) *dialer {
	return &dialer{DialerFunc: dial, name: lineconn.LayerName(layer, under), host: hostOf(under), private: lineconn.IsPrivate(under)}
}

// private marks a dialer from [DialContext] as one of sockets that are ours alone.
func private(d Dialer) Dialer {
	d.(*dialer).private = true
	return d
}

func hostOf(d Dialer) string {
	if ours, ok := d.(*dialer); ok {
		return ours.host
	}
	return ""
}

// DialContext returns a Dialer that calls dial with network and addr. It suits
// [net.Dialer.DialContext] and its like in proxies, SSH clients and user-space
// network stacks. If the lines carry datagrams and are not kernel sockets,
// declare that with [Datagrams].
func DialContext[L Line](dial func(ctx context.Context, network, addr string) (L, error), network, addr string) Dialer {
	host, _, _ := net.SplitHostPort(addr) // stays empty for other kinds of address
	return &dialer{name: network + " " + addr, host: host, DialerFunc: func(ctx context.Context) (Line, error) {
		line, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return line, nil
	}}
}

// Single returns a Dialer that yields line, which is already open, once. After
// that it fails with [ErrSecondLine].
func Single(line Line) Dialer {
	var taken atomic.Bool
	return &dialer{name: "open line", DialerFunc: func(context.Context) (Line, error) {
		if taken.Swap(true) {
			return nil, ErrSecondLine
		}
		return line, nil
	}}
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
