package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
)

// SOCKS5 is RFC 1928, and its passwords RFC 1929. The client in x/net has no UDP
// ASSOCIATE, and gives a reply's code only as text.
const (
	socksVersion, passwordVersion            = 5, 1
	methodNone, methodPassword, methodRefuse = 0, 2, 0xff
	commandConnect, commandAssociate         = 1, 3
	addressIPv4, addressName, addressIPv6    = 1, 3, 4
	// maxField is the longest name, user or password.
	maxField = 255
)

// socksFailures are the codes of a reply.
var socksFailures = map[byte]struct{ kind, err error }{
	1: {ErrRefused, errors.New("general failure, which may also mean that it could not find or reach the target")},
	2: {ErrRefused, errors.New("its rules do not allow this request")},
	3: {ErrTarget, errors.New("no route to its network")},
	4: {ErrTarget, errors.New("the host is unknown or does not answer")},
	5: {ErrTarget, syscall.ECONNREFUSED},
	6: {ErrTarget, errors.New("the connection timed out")},
	7: {ErrRefused, errNoCommand},
	8: {ErrRefused, errors.New("it does not take this type of address")},
}

var errNoCommand = errors.New("it lacks the command")

// socksConnect asks for a stream to addr.
func (p *Proxy) socksConnect(ctx context.Context, c net.Conn, addr string) (net.Conn, error) {
	address, err := appendAddress(nil, addr)
	if err == nil {
		_, err = p.request(ctx, c, commandConnect, address)
	}
	return c, err
}

// request logs in, sends a command and returns the address in the reply. It reads
// nothing beyond that reply.
func (p *Proxy) request(ctx context.Context, c io.ReadWriter, command byte, address []byte) (bound string, err error) {
	lineconn.Awaiting(ctx, p.errorf(ErrProtocol, "it took the connection, and gave no SOCKS5 answer"))
	if err := p.logIn(c); err != nil {
		return "", err
	}
	if command == commandConnect {
		lineconn.Awaiting(ctx, p.stillConnecting())
	}
	version, code, err := p.ask(c, append([]byte{socksVersion, command, 0}, address...))
	switch failure, known := socksFailures[code]; {
	// OpenSSH's -D has no failure replies.
	case errors.Is(err, errHungUp) && command == commandAssociate:
		return "", p.errorf(ErrNoUDP, "asked for UDP ASSOCIATE, %w", errHungUp)
	case errors.Is(err, errHungUp):
		return "", p.errorf(ErrTarget, "asked to connect, %w", errHungUp)
	case err != nil:
		return "", err
	case version != socksVersion:
		return "", p.notSOCKS()
	case command == commandAssociate && errors.Is(failure.err, errNoCommand):
		return "", p.errorf(ErrNoUDP, "it lacks UDP ASSOCIATE")
	case command == commandAssociate && known:
		return "", p.errorf(ErrRefused, "UDP ASSOCIATE: %w", failure.err)
	case known:
		return "", p.errorf(failure.kind, "%w", failure.err)
	case code != 0:
		return "", p.errorf(ErrRefused, "reply code %d", code)
	}
	return p.readBound(c)
}

func (p *Proxy) logIn(c io.ReadWriter) error {
	greeting, hasUser := []byte{socksVersion, 1, methodNone}, p.user != "" || p.password != ""
	if hasUser {
		greeting = []byte{socksVersion, 2, methodNone, methodPassword}
	}
	switch version, method, err := p.ask(c, greeting); {
	case err != nil:
		return err
	case version != socksVersion:
		return p.notSOCKS()
	case method == methodNone:
		return nil
	case !hasUser && (method == methodPassword || method == methodRefuse):
		return p.rejected()
	case method != methodPassword:
		return p.errorf(ErrRefused, "it takes neither a password nor the lack of one")
	}
	// Some proxies answer with SOCKS's version here, so that is not checked.
	_, status, err := p.ask(c, appendField(appendField([]byte{passwordVersion}, p.user), p.password))
	if err == nil && status != 0 {
		return p.rejected()
	}
	return err
}

// ask sends a message, and returns the two bytes that every answer starts with.
func (p *Proxy) ask(c io.ReadWriter, message []byte) (version, code byte, err error) {
	var answer [2]byte
	if _, err = c.Write(message); err == nil {
		_, err = io.ReadFull(c, answer[:])
	}
	if err != nil {
		return 0, 0, p.broken(err)
	}
	return answer[0], answer[1], nil
}

// readBound reads the rest of a reply: a reserved byte, and an address.
func (p *Proxy) readBound(r io.Reader) (string, error) {
	b := make([]byte, 1+maxAddress)
	if _, err := io.ReadFull(r, b[:3]); err != nil {
		return "", p.broken(err)
	}
	size := addressSize(b[1:])
	if size == 0 {
		return "", p.notSOCKS()
	}
	if _, err := io.ReadFull(r, b[3:1+size]); err != nil {
		return "", p.broken(err)
	}
	kind, host, port := b[1], b[2:size-1], binary.BigEndian.Uint16(b[size-1:])
	if kind == addressName {
		return net.JoinHostPort(string(host[1:]), strconv.Itoa(int(port))), nil
	}
	ip, _ := netip.AddrFromSlice(host)
	return netip.AddrPortFrom(ip.Unmap(), port).String(), nil
}

func (p *Proxy) notSOCKS() error { return p.errorf(ErrProtocol, "its answer is not SOCKS5") }

// An address is a type, a host and a port of two bytes.
const (
	ipv4Address = 1 + net.IPv4len + 2
	ipv6Address = 1 + net.IPv6len + 2
	maxAddress  = 1 + 1 + maxField + 2
)

// addressSize returns the length of the address whose first two bytes are in b, or 0
// if its type is unknown.
func addressSize(b []byte) int {
	switch b[0] {
	case addressIPv4:
		return ipv4Address
	case addressIPv6:
		return ipv6Address
	case addressName:
		return maxAddress - maxField + int(b[1])
	}
	return 0
}

func appendAddress(b []byte, addr string) ([]byte, error) {
	host, port, err := splitTarget(addr)
	if err != nil {
		return nil, err
	}
	switch ip, err := netip.ParseAddr(host); {
	case err != nil:
		b = appendField(append(b, addressName), host)
	case ip.Unmap().Is4():
		b = append(append(b, addressIPv4), ip.Unmap().AsSlice()...)
	default:
		b = append(append(b, addressIPv6), ip.AsSlice()...)
	}
	return binary.BigEndian.AppendUint16(b, port), nil
}

func appendField(b []byte, field string) []byte { return append(append(b, byte(len(field))), field...) }

// splitTarget refuses a host that could break out of its place in either protocol.
func splitTarget(addr string) (host string, port uint16, err error) {
	host, service, err := hostport.Split(addr)
	if err != nil {
		return "", 0, err
	}
	if len(host) > maxField {
		return "", 0, fmt.Errorf("a host's name has at most %d bytes", maxField)
	}
	number, err := strconv.ParseUint(service, 10, 16)
	return host, uint16(number), err
}
