package quic

import (
	"net"
	"slices"
	"sync"
)

// A listener must configure a connection before TLS says what it will carry. So it
// goes by the two things that a client's Initial packet shows in the clear: its
// size, which has just crossed the path, and the length of its connection ID.
const (
	// narrowPacket is the size that any QUIC path carries (RFC 9000, section 14).
	// widePacket is quic-go's default, which needs an MTU of 1,308, or 1,328 on IPv6.
	narrowPacket = 1200
	widePacket   = 1280

	// maxOpenings is four times quic-go's queue of packets for new connections.
	maxOpenings = 4096
)

// idLengths marks each mode. That of Streams is quic-go's default.
var idLengths = []int{Streams: 4, Datagrams: 5, Connections: 6}

// An opening is what a client's Initial packet showed.
type opening struct {
	narrow bool
	mode   Mode
}

// packetSize returns the server's InitialPacketSize.
func (o opening) packetSize() uint16 {
	switch {
	case o.narrow:
		return narrowPacket
	case o.mode == Datagrams:
		// Unless it is set, quic-go returns to narrow packets when the client's
		// address changes, and refuses the line's larger datagrams.
		return widePacket
	}
	return 0 // wide, if the server's own interface allows
}

// openings holds the latest opening from each address.
type openings struct {
	mu     sync.Mutex
	byAddr map[string]opening
}

// note takes any packet that has arrived.
func (o *openings) note(packet []byte, from net.Addr) {
	if len(packet) < narrowPacket || !isInitial(packet) || from == nil {
		return
	}
	sourceIDLength := packet[6+int(packet[5])] // it follows the destination's ID
	mode := max(Streams, Mode(slices.Index(idLengths, int(sourceIDLength))))
	o.mu.Lock()
	defer o.mu.Unlock()
	// An entry is needed only until quic-go has handled its packet.
	if o.byAddr == nil || len(o.byAddr) == maxOpenings {
		o.byAddr = map[string]opening{}
	}
	o.byAddr[from.String()] = opening{narrow: len(packet) < widePacket, mode: mode}
}

func (o *openings) of(addr net.Addr) opening {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byAddr[addr.String()]
}
