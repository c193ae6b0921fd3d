package irtt

import (
	"bytes"
	"crypto/hmac"
	"crypto/md5"
	"encoding/binary"
	"errors"
	"hash"

	"github.com/speedtest/speedtest/internal/udp"
)

// A packet is the magic, one byte of flags, a MAC if there is a key, and a body.
const (
	magic       = "\x14\xa7\x5b"
	flagsOffset = len(magic)
	macOffset   = flagsOffset + 1

	tokenSize = 8
	// maxDatagram is the largest UDP payload over IPv4.
	maxDatagram = udp.MaxPayload
)

type flags byte

const (
	flagOpen flags = 1 << iota
	flagReply
	flagClose
	flagHMAC
)

var (
	errMalformed       = errors.New("malformed packet")
	errUnauthenticated = errors.New("unauthenticated packet")
)

// A framer writes and checks packet headers, for one goroutine.
type framer struct {
	mac        hash.Hash // nil without a key
	sum, blank [md5.Size]byte
}

func newFramer(key []byte) *framer {
	if len(key) == 0 {
		return new(framer)
	}
	return &framer{mac: hmac.New(md5.New, key)}
}

func (f *framer) headerSize() int {
	if f.mac == nil {
		return macOffset
	}
	return macOffset + md5.Size
}

// begin starts a packet over an old one, or nil. Append the body, and then call seal.
func (f *framer) begin(packet []byte, kind flags) []byte {
	packet = append(packet[:0], magic...)
	if f.mac == nil {
		return append(packet, byte(kind))
	}
	return append(append(packet, byte(kind|flagHMAC)), f.blank[:]...)
}

// seal fills in the MAC of a finished packet.
func (f *framer) seal(packet []byte) []byte {
	if f.mac != nil {
		copy(packet[macOffset:], f.sign(packet))
	}
	return packet
}

// sign returns the MAC of a packet, which covers zeros in its own place.
func (f *framer) sign(packet []byte) []byte {
	f.mac.Reset()
	f.mac.Write(packet[:macOffset])
	f.mac.Write(f.blank[:])
	f.mac.Write(packet[f.headerSize():])
	return f.mac.Sum(f.sum[:0])
}

// parse checks a packet, and returns its body and its flags other than flagHMAC.
func (f *framer) parse(packet []byte) (flags, []byte, error) {
	if len(packet) < macOffset || !bytes.HasPrefix(packet, []byte(magic)) || flags(packet[flagsOffset]) >= flagHMAC<<1 {
		return 0, nil, errMalformed
	}
	kind := flags(packet[flagsOffset])
	switch keyed := f.mac != nil; {
	case keyed != (kind&flagHMAC != 0):
		return 0, nil, errUnauthenticated
	case len(packet) < f.headerSize():
		return 0, nil, errMalformed
	case keyed && !hmac.Equal(packet[macOffset:f.headerSize()], f.sign(packet)):
		return 0, nil, errUnauthenticated
	}
	return kind &^ flagHMAC, packet[f.headerSize():], nil
}

// peekToken returns the token of a request that has not been checked, or 0 if it has none.
func peekToken(packet []byte) uint64 {
	if len(packet) < macOffset || flags(packet[flagsOffset])&flagOpen != 0 {
		return 0
	}
	at := macOffset
	if flags(packet[flagsOffset])&flagHMAC != 0 {
		at += md5.Size
	}
	if len(packet) < at+tokenSize {
		return 0
	}
	return binary.LittleEndian.Uint64(packet[at:])
}
