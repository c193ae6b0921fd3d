package transport

import (
	"fmt"
	"math"
	"net"
	"sync"
	"syscall"

	"github.com/speedtest/speedtest/internal/sock"
)

// sourcePorts hands out the local ports of one dialer's lines.
type sourcePorts struct {
	first uint16 // 0 lets the system choose

	mu sync.Mutex
	// lines has the last line of each port that has been used, or nil while one is
	// dialled. A wrapper could say when it closes, but would cost it the fast paths.
	lines map[uint16]net.Conn
}

// dial calls open with the lowest port that no other line holds.
func (p *sourcePorts) dial(open func(port uint16) (net.Conn, error)) (net.Conn, error) {
	if p.first == 0 {
		return open(0)
	}
	for n := int(p.first); n <= math.MaxUint16; n++ {
		port := uint16(n)
		last, free := p.claim(port)
		if !free {
			continue
		}
		c, err := open(port)
		if err == nil {
			p.settle(port, c)
			return c, nil
		}
		p.settle(port, last)
		// A socket outlives its line while it delivers the last bytes, and a UDP test
		// moves its socket to another descriptor.
		if !sock.IsPortTaken(err) {
			return nil, err
		} else if last == nil {
			return nil, fmt.Errorf("source port %d is not available: %w", port, err)
		}
	}
	return nil, fmt.Errorf("every source port from %d up is in use", p.first)
}

func (p *sourcePorts) claim(port uint16) (last net.Conn, free bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, used := p.lines[port]
	if used && (last == nil || isOpen(last)) {
		return nil, false
	}
	p.lines[port] = nil
	return last, true
}

func (p *sourcePorts) settle(port uint16, c net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lines[port] = c; c == nil {
		delete(p.lines, port)
	}
}

func isOpen(c net.Conn) bool {
	raw, err := c.(syscall.Conn).SyscallConn()
	return err == nil && raw.Control(func(uintptr) {}) == nil
}
