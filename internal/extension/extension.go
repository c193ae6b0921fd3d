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

// PoolSize is the size of the fixed random bytes from which a sender may take its
// bodies, if the test has [Options.Pooled].
const PoolSize = 64 << 20

// Salted is a flag of a CHALLENGE or an ANSWER. It says that its sender can verify
// random bodies that are salted with the test id, or come from the pool.
const Salted frame.Flags = 1 << 14

// A Shift locates the bodies of a run of frames in the pool. It is 0 if each body
// is its frame's own. It travels twice over in Aux1, combined with the [DataCheck],
// so that a flipped bit still shows.
type Shift uint32

const pooled Shift = 1 << 31

// ShiftTo returns the Shift that puts the body of a frame at offset.
func ShiftTo(offset int, sequence uint64, payloadSize int) Shift {
	return (Shift(offset)-Shift(sequence)*Shift(payloadSize))%PoolSize | pooled
}

// Offset returns where a frame's body begins. The Shift must not be 0.
func (s Shift) Offset(sequence uint64, payloadSize int) int {
	return int((s + Shift(sequence)*Shift(payloadSize)) % PoolSize)
}

func (s Shift) doubled() uint64 { return uint64(s)<<32 | uint64(s) }

// OpenData returns a DATA frame's Shift, and reports whether its header is intact.
func OpenData(h *frame.Header) (shift Shift, intact bool) {
	rest := h.Aux1 ^ DataCheck(h)
	return Shift(rest), rest == Shift(rest).doubled()
}
