package frame

import "bytes"

// Content says what DATA bodies hold.
type Content uint8

// The kinds of content.
const (
	// Zeros is SPT1's unverified content.
	Zeros Content = iota
	// Pattern is SPT1's verified content. Each body is a window into one fixed
	// sequence, so it compresses well.
	Pattern
	// Random is the extension's content that does not compress.
	Random
)

// TableOverhead is the memory that a [Payload]'s table takes beyond the size of
// one body.
const TableOverhead = framesPerTable

// Sequence numbers in one aligned block have their seeds in one aligned block,
// so a table this much longer than a body holds all their bodies.
const framesPerTable = 1 << 14

// A Payload makes and checks the bodies of one direction of one stream. It is
// not safe for concurrent use.
type Payload struct {
	content Content
	key     uint32

	tableBody int    // the longest body in the table, or 0 for no table
	table     []byte // the pattern from seed base on
	base      uint32
	missed    int // bytes computed since the table was last filled
}

// NewPayload returns the Payload for a stream, in the direction [Upload] or
// [Download]. If tableBody is positive, [Pattern] bodies of up to that size come
// from a table, which is some twenty times faster than computing them.
func NewPayload(content Content, stream uint32, direction Flags, tableBody int) *Payload {
	salt := uint32(0xA5A55A5A)
	if direction&Upload != 0 {
		salt = 0x5A5AA5A5
	}
	if content != Pattern {
		tableBody = 0
	}
	return &Payload{content: content, key: stream*0x045D9F3B ^ salt, tableBody: tableBody}
}

func (p *Payload) seed(sequence uint64) uint32 {
	return uint32(sequence) ^ uint32(sequence>>32) ^ p.key
}

// Fill writes to dst the part of a frame's body that starts at offset.
func (p *Payload) Fill(dst []byte, sequence uint64, offset int) {
	if cached := p.cached(sequence, offset, len(dst)); cached != nil {
		copy(dst, cached)
		return
	}
	p.compute(dst, sequence, offset)
}

// Mismatch compares piece with the part of a frame's body that starts at
// offset. It returns the index in piece of the first wrong byte, or -1.
func (p *Payload) Mismatch(piece []byte, sequence uint64, offset int) int {
	if cached := p.cached(sequence, offset, len(piece)); cached != nil {
		return firstDifference(piece, cached)
	}
	return p.computeMismatch(piece, sequence, offset)
}

func (p *Payload) computeMismatch(piece []byte, sequence uint64, offset int) int {
	var scratch [2048]byte
	for at := 0; at < len(piece); at += len(scratch) {
		want := scratch[:min(len(scratch), len(piece)-at)]
		p.compute(want, sequence, offset+at)
		if i := firstDifference(piece[at:at+len(want)], want); i >= 0 {
			return at + i
		}
	}
	return -1
}

func firstDifference(got, want []byte) int {
	if bytes.Equal(got, want) {
		return -1
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return i
}

// cached returns part of a body from the table, or nil. It refills the table
// only once as much has been computed without it, so that frames arriving in any
// order cost at most twice what computing them would.
func (p *Payload) cached(sequence uint64, offset, size int) []byte {
	if offset+size > p.tableBody {
		return nil
	}
	seed := p.seed(sequence)
	if p.table == nil || seed-p.base >= framesPerTable {
		if p.missed += size; p.missed < p.tableBody+framesPerTable {
			return nil
		}
		if p.table == nil {
			p.table = make([]byte, p.tableBody+TableOverhead)
		}
		p.base, p.missed = seed&^(framesPerTable-1), 0
		fillPattern(p.table, p.base)
	}
	return p.table[seed-p.base:][offset:][:size]
}

func (p *Payload) compute(dst []byte, sequence uint64, offset int) {
	switch p.content {
	case Zeros:
		clear(dst)
	case Pattern:
		fillPattern(dst, p.seed(sequence)+uint32(offset))
	case Random:
		fillRandom(dst, mix(mix(uint64(p.key))+sequence), offset)
	}
}
