package extension

import (
	"encoding/binary"
	"math/bits"

	"github.com/speedtest/speedtest/frame"
)

// PutRun writes the headers of frames like h every stride bytes of b.
func PutRun(b []byte, stride int, h *frame.Header, shift uint32) {
	mask, rest := checkMask(h), uint64(0)
	if mask != 0 {
		rest = DataCheck(h) ^ h.Sequence ^ doubled(shift)
	}
	h.Aux1 = (h.Sequence ^ rest) & mask
	h.Put(b)
	first := [frame.HeaderSize]byte(b)
	sequence := h.Sequence + 1
	for at := stride; at < len(b); at, sequence = at+stride, sequence+1 {
		header := (*[frame.HeaderSize]byte)(b[at:])
		*header = first
		binary.BigEndian.PutUint64(header[16:], sequence)
		binary.BigEndian.PutUint64(header[32:], (sequence^rest)&mask)
	}
}

// RunLength counts the whole frames at the start of b that continue the run of
// the valid DATA frame whose header is first. Each is as valid as that one.
func RunLength(first *[frame.HeaderSize]byte, b []byte, h *frame.Header) (n int) {
	// Words are compared as they lie, whatever the machine's byte order.
	word := func(header *[frame.HeaderSize]byte, at int) uint64 { return binary.LittleEndian.Uint64(header[at:]) }
	w0, w1, stamp, check, id := word(first, 0), word(first, 8), word(first, 24), word(first, 32), word(first, 40)
	mask, stride, firstSequence := checkMask(h), frame.HeaderSize+h.Length, word(first, 16)
	for sequence := h.Sequence + 1; len(b) >= stride; b, sequence, n = b[stride:], sequence+1, n+1 {
		next, number := (*[frame.HeaderSize]byte)(b), bits.ReverseBytes64(sequence)
		if (word(next, 0)^w0)|(word(next, 8)^w1)|(word(next, 16)^number)|(word(next, 24)^stamp)|
			(word(next, 32)^check^(number^firstSequence)&mask)|(word(next, 40)^id) != 0 {
			break
		}
	}
	return n
}

// checkMask has all bits set if frames like h carry a [DataCheck].
func checkMask(h *frame.Header) uint64 {
	if h.Flags&frame.Extended != 0 {
		return 1<<64 - 1
	}
	return 0
}
