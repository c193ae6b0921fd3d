package frame

import (
	"encoding/binary"
	"math/bits"
)

const patternFactor = 0x85EBCA6B

// patternByte is SPT1's definition of the pattern.
func patternByte(v uint32) byte {
	v = (v ^ v>>13) * patternFactor
	return byte(v ^ v>>16)
}

// fillPattern sets dst[i] to patternByte(v+i), eight bytes at a time.
//
// Within an aligned group of eight, v^v>>13 is a common base plus a permutation
// of 0 to 7 that holds for 8,192 bytes, so the products are one multiplication
// and eight additions. Only their low 24 bits matter, so two share a word.
func fillPattern(dst []byte, v uint32) {
	const low24, bothLanes, lowBytes = 1<<24 - 1, 1<<32 | 1, 0xFF<<32 | 0xFF
	for len(dst) > 0 {
		if v%8 != 0 || len(dst) < 8 {
			dst[0] = patternByte(v)
			dst, v = dst[1:], v+1
			continue
		}
		high := v >> 13
		step := func(i uint32) uint64 { return uint64((i ^ high%8) * patternFactor & low24) }
		s0, s1, s2, s3 := step(0)|step(4)<<32, step(1)|step(5)<<32, step(2)|step(6)<<32, step(3)|step(7)<<32
		run := dst[:min(len(dst)&^7, int(1<<13-v%(1<<13)))]
		dst, high = dst[len(run):], high&^7
		for ; len(run) >= 8; run, v = run[8:], v+8 {
			base := uint64((v^high)*patternFactor&low24) * bothLanes
			a, b, c, d := base+s0, base+s1, base+s2, base+s3
			binary.LittleEndian.PutUint64(run,
				(a^a>>16)&lowBytes|(b^b>>16)&lowBytes<<8|(c^c>>16)&lowBytes<<16|(d^d>>16)&lowBytes<<24)
		}
	}
}

// Wang Yi's wyrand: word n of a sequence is mix(seed + n×randomStep), so any
// part of a body can be made without the rest.
const (
	randomStep = 0xA0761D6478BD642F
	randomMask = 0xE7037ED1A0B428DB
)

func mix(x uint64) uint64 {
	high, low := bits.Mul64(x, x^randomMask)
	return high ^ low
}

// fillRandom writes the little-endian words of seed's sequence, from the given
// byte offset on.
func fillRandom(dst []byte, seed uint64, offset int) {
	x := seed + uint64(offset/8)*randomStep
	var word [8]byte
	if skip := offset % 8; skip != 0 {
		binary.LittleEndian.PutUint64(word[:], mix(x))
		dst, x = dst[copy(dst, word[skip:]):], x+randomStep
	}
	// Unrolled, it runs twice as fast.
	for ; len(dst) >= 64; dst = dst[64:] {
		block := (*[64]byte)(dst)
		put := func(at int) { binary.LittleEndian.PutUint64(block[at:], mix(x)); x += randomStep }
		put(0)
		put(8)
		put(16)
		put(24)
		put(32)
		put(40)
		put(48)
		put(56)
	}
	for ; len(dst) >= 8; dst, x = dst[8:], x+randomStep {
		binary.LittleEndian.PutUint64(dst, mix(x))
	}
	binary.LittleEndian.PutUint64(word[:], mix(x))
	copy(dst, word[:])
}
