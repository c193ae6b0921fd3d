// Package extension encodes the frames that two ends of this implementation add
// to SPT1. docs/protocol.md specifies them.
package extension

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/speedtest/speedtest/frame"
)

// Magic stands in Aux1 of a HELLO that offers the extension: "SPTX", version 1.
// Aux2 holds the test id there, and in every later frame.
const Magic = 0x53505458_00000001

// Offered reports whether a HELLO offers the extension.
func Offered(h *frame.Header) bool { return h.Flags&frame.Extended != 0 && h.Aux1 == Magic }

// ChecksumSize is the size of the checksum that ends every control frame after
// the HELLO. A path that damages bytes must not be able to alter a report.
const ChecksumSize = crc32.Size

// AppendSealed appends a control frame and its checksum to dst.
func AppendSealed(dst []byte, h frame.Header, body []byte) []byte {
	start := len(dst)
	h.Flags |= frame.Extended
	h.Length = len(body) + ChecksumSize
	dst = append(dst, make([]byte, frame.HeaderSize)...)
	h.Put(dst[start:])
	dst = append(dst, body...)
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

// Open returns the body of a whole control frame, less its checksum, and reports
// whether that is right.
func Open(whole []byte) (body []byte, intact bool) {
	end := len(whole) - ChecksumSize
	if end < frame.HeaderSize {
		return nil, false
	}
	return whole[frame.HeaderSize:end], crc32.ChecksumIEEE(whole[:end]) == binary.BigEndian.Uint32(whole[end:])
}

// DataCheck guards the header of a DATA frame. It is cheap enough for every frame, and
// shows a flipped bit in any field that the receiver cannot predict.
func DataCheck(h *frame.Header) uint64 {
	return h.Sequence ^ bits.RotateLeft64(h.Time, 24) ^ uint64(h.Length)<<16 ^ uint64(h.Flags)<<48
}

// Salted is a flag of a CHALLENGE or an ANSWER. It says that its sender can verify
// random bodies that are salted with the test id, or come from the pool.
const Salted frame.Flags = 1 << 14

// OfProbes is a flag of a probe line's frames after the handshake. It tells them from
// those of the test's first stream, whatever address they come from.
const OfProbes frame.Flags = 1 << 13

// OfExchanges is a flag of DATA that is a request or a reply.
const OfExchanges frame.Flags = 1 << 12

// doubled spreads a frame's shift over Aux1, where it is combined with the [DataCheck].
// It travels twice, so that a flipped bit still shows.
func doubled(shift uint32) uint64 { return uint64(shift)<<32 | uint64(shift) }

// OpenData returns a DATA frame's shift, and reports whether its header is intact.
func OpenData(h *frame.Header) (shift uint32, intact bool) {
	rest := h.Aux1 ^ DataCheck(h)
	return uint32(rest), rest == doubled(uint32(rest))
}
