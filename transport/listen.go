package transport

import (
	"context"
	"net"
	"strconv"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
)

// portAttempts bounds Listen's search for a port that is free on both protocols.
const portAttempts = 16

// ListenTCP listens on a "host:port". Its lines are [*net.TCPConn] values with
// s's options. The listener has the methods of a [*net.TCPListener], unless Delay
// is set, but is of another type.
func (s Socket) ListenTCP(ctx context.Context, addr string) (net.Listener, error) {
	config, network, err := s.listenConfig("tcp")
	if err != nil {
		return nil, err
	}
	// Package net would make four system calls for each connection.
	inherits := sock.KeepAlivesAreInherited && !s.Multipath
	if inherits {
		config.KeepAlive = -1
	}
	ln, err := config.Listen(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	if inherits {
		_ = sock.SetKeepAlive(ln.(*net.TCPListener)) // as package net, which ignores a refusal
	}
	if s.Multipath {
		if err := sock.CheckMultipath(ln.(*net.TCPListener)); err != nil {
			ln.Close()
			return nil, err
		}
	}
	ln = lineconn.Private(ln.(*net.TCPListener))
	if !s.Delay {
		return ln, nil
	}
	// Package net turns Nagle's algorithm off on whatever it accepts.
	return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) {
		_ = c.(*net.TCPConn).SetNoDelay(false) // fails only if the client is gone, as Read will tell
		return c, nil
	}), nil
}

// ListenUDP opens an unconnected socket on a "host:port".
func (s Socket) ListenUDP(ctx context.Context, addr string) (*net.UDPConn, error) {
	config, network, err := s.listenConfig("udp")
	if err != nil {
		return nil, err
	}
	c, err := config.ListenPacket(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return c.(*net.UDPConn), nil
}

// Listen listens for TCP and UDP on one address and port. Given port 0, it
// picks one that is free for both. TCP's own options apply to TCP alone.
func (s Socket) Listen(ctx context.Context, addr string) (net.Listener, *net.UDPConn, error) {
	forUDP := s
	forUDP.Delay, forUDP.FastOpen, forUDP.Multipath, forUDP.MSS = false, false, false, 0
	_, port, _ := net.SplitHostPort(addr) // ListenTCP reports a bad address
	number, err := strconv.Atoi(port)
	anyPort := port == "" || err == nil && number == 0

	for attempt := 1; ; attempt++ {
		ln, err := s.ListenTCP(ctx, addr)
		if err != nil {
			return nil, nil, err
		}
		c, err := forUDP.ListenUDP(ctx, ln.Addr().String())
		if err == nil {
			return ln, c, nil
		}
		ln.Close()
		if !anyPort || attempt == portAttempts {
			return nil, nil, err
		}
	}
}

// Exclusive gives up c to a server's ServePacket, which on Linux then takes it out
// of the runtime's poller. That makes UDP tests cheaper, and at the highest rates
// faster. Do not use c again. Once it is served, only the result's Close and
// LocalAddr work.
func Exclusive(c *net.UDPConn) net.PacketConn { return &udp.Exclusive{UDPConn: c} }

func (s Socket) listenConfig(protocol string) (*net.ListenConfig, string, error) {
	if s.Source.IsValid() {
		return nil, "", notFor("Source", "a listener")
	}
	if s.SourcePort != 0 {
		return nil, "", notFor("SourcePort", "a listener or QUIC")
	}
	network, err := s.network(protocol)
	config := &net.ListenConfig{Control: s.control(sock.SetFastOpenListen)}
	config.SetMultipathTCP(s.Multipath)
	return config, network, err
}
