package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/speedtest/speedtest/internal/eyeballs"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
)

// TCP returns a Dialer of [*net.TCPConn] lines to a "host:port".
func TCP(addr string) Dialer { return Socket{}.TCP(addr) }

// UDP returns a Dialer of connected [*net.UDPConn] lines to a "host:port".
func UDP(addr string) Dialer { return Socket{}.UDP(addr) }

// Unix returns a Dialer of [*net.UnixConn] lines to a stream socket.
func Unix(path string) Dialer { return DialContext(new(net.Dialer).DialContext, "unix", path) }

// A Family limits a [Socket] to one version of IP.
type Family int

// The families.
const (
	AnyFamily Family = 0
	IPv4      Family = 4
	IPv6      Family = 6
)

// A Socket holds options for kernel TCP and UDP sockets. The zero value sets
// none.
//
// An option that cannot be applied fails the dial or the listen with an error
// that names it. If the platform or the protocol lacks the option, the error
// matches [errors.ErrUnsupported]. Interface, Mark, DontFragment, MSS, FastOpen
// and Multipath need Linux.
type Socket struct {
	// Family selects IPv4 or IPv6.
	Family Family
	// Source is the local address to dial from. A listener takes none.
	Source netip.Addr
	// SourcePort is the first local port to dial from. Each line takes the lowest one,
	// from there up, that the dialer's other open lines do not hold. A port that
	// something else holds fails the dial. A listener and QUIC take none.
	SourcePort uint16
	// Interface names the only network interface to use.
	Interface string
	// Mark labels packets for routing rules and the firewall.
	Mark uint32
	// DontFragment makes a datagram over the path MTU an error.
	DontFragment bool
	// SendBuffer and ReceiveBuffer are sizes in bytes, set before the
	// handshake. On TCP they end the kernel's own tuning.
	SendBuffer, ReceiveBuffer int
	// MSS limits the payload of a TCP segment, in both directions.
	MSS int
	// Delay turns Nagle's algorithm on. It is for TCP only.
	Delay bool
	// FastOpen turns TCP Fast Open on. A dial may then return before the peer
	// has answered.
	FastOpen bool
	// Multipath selects Multipath TCP, which is otherwise off. A dial fails if
	// the peer or the path falls back to plain TCP. A listener serves both.
	Multipath bool
}

// TCP returns a Dialer of [*net.TCPConn] lines to a "host:port".
func (s Socket) TCP(addr string) Dialer { return s.private("tcp", addr, Socket.dialTCP) }

// UDP returns a Dialer of connected [*net.UDPConn] lines to a "host:port".
// A test tries each of the host's addresses, until one answers.
func (s Socket) UDP(addr string) Dialer {
	d := s.private("udp", addr, Socket.dial)
	d.Resolve = func(ctx context.Context) ([]netip.AddrPort, error) {
		network, err := s.network("udp")
		if err != nil {
			return nil, err
		}
		addrs, err := eyeballs.Resolve(ctx, network, addr)
		return slices.DeleteFunc(addrs, func(a netip.AddrPort) bool { return s.Source.IsValid() && a.Addr().Is4() != s.Source.Unmap().Is4() }), err
	}
	return d
}

// private returns a dialer of sockets that are ours alone. It gives dial the
// options of one line, in which SourcePort is that line's own.
func (s Socket) private(protocol, addr string, dial func(Socket, context.Context, string, string, lineconn.Preset) (net.Conn, error)) *lineconn.Dialer {
	ports := &sourcePorts{first: s.SourcePort, lines: map[uint16]net.Conn{}}
	d := addressed(protocol, addr, func(ctx context.Context, preset lineconn.Preset) (Line, error) {
		return ports.dial(func(port uint16) (net.Conn, error) {
			options := s
			options.SourcePort = port
			return dial(options, ctx, protocol, addr, preset)
		})
	})
	d.Private = true
	return d
}

func (s Socket) dial(ctx context.Context, protocol, addr string, preset lineconn.Preset) (net.Conn, error) {
	network, err := s.network(protocol)
	if err != nil {
		return nil, err
	}
	control := s.control(sock.SetFastOpenDial)
	d := net.Dialer{Control: func(network, address string, raw syscall.RawConn) error {
		err := control(network, address, raw)
		if protocol == "tcp" {
			if s.SourcePort != 0 {
				err = errors.Join(err, sock.ReuseAddress(sock.Raw(raw)))
			}
			preset.Apply(sock.Raw(raw)) // last, since a test's sizes override s's
		}
		return err
	}}
	if d.SetMultipathTCP(s.Multipath); preset.Brief {
		d.KeepAlive = -1
	}
	if source := netip.AddrPortFrom(s.Source, s.SourcePort); source.IsValid() || s.SourcePort != 0 {
		d.LocalAddr = net.TCPAddrFromAddrPort(source)
		if protocol == "udp" {
			d.LocalAddr = net.UDPAddrFromAddrPort(source)
		}
	}
	if preset.Addr.IsValid() {
		addr = preset.Addr.String()
	}
	c, err := d.DialContext(ctx, network, addr)
	if err != nil && s.Source.IsValid() {
		return nil, fmt.Errorf("from source address %s: %w", s.Source, err)
	}
	return c, err
}

func (s Socket) dialTCP(ctx context.Context, protocol, addr string, preset lineconn.Preset) (net.Conn, error) {
	c, err := s.dial(ctx, protocol, addr, preset)
	if err != nil {
		return nil, err
	}
	if err := s.finishTCP(c.(*net.TCPConn)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// finishTCP deals with the options that a connection must exist for.
func (s Socket) finishTCP(c *net.TCPConn) error {
	if s.Multipath {
		if err := sock.CheckMultipath(c); err != nil {
			return err
		}
		if used, _ := c.MultipathTCP(); !used {
			return errors.New("set Multipath TCP: the peer or the path fell back to plain TCP")
		}
	}
	if s.Delay {
		if err := c.SetNoDelay(false); err != nil {
			return fmt.Errorf("set Delay: %w", err)
		}
	}
	return nil
}

// network checks that the options suit protocol, "tcp" or "udp", and returns
// package net's name for it in s's family.
func (s Socket) network(protocol string) (string, error) {
	if protocol == "udp" {
		switch {
		case s.Delay:
			return "", notFor("Delay", "UDP")
		case s.MSS != 0:
			return "", notFor("MSS", "UDP")
		case s.FastOpen:
			return "", notFor("FastOpen", "UDP")
		case s.Multipath:
			return "", notFor("Multipath", "UDP")
		}
	}
	switch s.Family {
	case AnyFamily:
		return protocol, nil
	case IPv4, IPv6:
		return fmt.Sprint(protocol, int(s.Family)), nil
	default:
		return "", fmt.Errorf("set Family: %d is neither 4 nor 6", s.Family)
	}
}

func notFor(option, what string) error {
	return fmt.Errorf("set %s: %w for %s", option, errors.ErrUnsupported, what)
}

// control returns the function that applies the options to a new socket.
func (s Socket) control(setFastOpen func(syscall.Conn) error) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		c := sock.Raw(raw)
		errs := []error{sock.SetBuffers(c, s.SendBuffer, s.ReceiveBuffer)}
		if s.Interface != "" {
			errs = append(errs, sock.SetInterface(c, s.Interface))
		}
		if s.Mark != 0 {
			errs = append(errs, sock.SetMark(c, s.Mark))
		}
		if s.DontFragment {
			errs = append(errs, sock.SetDontFragment(c))
		}
		if s.MSS != 0 {
			errs = append(errs, sock.SetMSS(c, s.MSS))
		}
		if s.FastOpen {
			errs = append(errs, setFastOpen(c))
		}
		return errors.Join(errs...)
	}
}
