package frame

import (
	"bytes"
	"compress/flate"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"
)

// specified is the pattern as SPT1 defines it, a byte at a time.
func specified(stream uint32, direction Flags, sequence uint64, offset, size int) []byte {
	seed := uint32(sequence) ^ uint32(sequence>>32) ^ stream*0x045D9F3B ^ map[Flags]uint32{Upload: 0x5A5AA5A5, Download: 0xA5A55A5A}[direction]
	b := make([]byte, size)
	for i := range b {
		v := seed + uint32(offset+i)
		v ^= v >> 13
		v *= 0x85EBCA6B
		v ^= v >> 16
		b[i] = byte(v)
	}
	return b
}

func filled(p *Payload, sequence uint64, offset, size int) []byte {
	b := bytes.Repeat([]byte{0xAA}, size)
	p.Fill(b, sequence, offset)
	return b
}

func TestKnownBodies(t *testing.T) {
	for _, c := range []struct {
		content   Content
		stream    uint32
		direction Flags
		sequence  uint64
		want      string
	}{
		{Pattern, 0, Upload, 0, "d8da793ec1cc47c1"},
		{Pattern, 1, Download, 7, "358a01830780058e"},
		{Zeros, 1, Download, 7, "0000000000000000"},
		{Random, 0, Upload, 0, "6507c69f85fc9a8a3fb60f660dbf5fe3"},
		{Random, 1, Download, 7, "3d9d02f2a6348f94562a95812098ed7f"},
	} {
		if got := hex.EncodeToString(filled(NewPayload(c.content, c.stream, c.direction, 0), c.sequence, 0, len(c.want)/2)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestPatternMatchesItsDefinition(t *testing.T) {
	const body = 20_000
	random := rand.New(rand.NewPCG(1, 1))
	for _, table := range []int{0, 100, body} {
		p := NewPayload(Pattern, 0, Upload, table)
		// Seeds round the edges of the generator's blocks, of the table's, and of 32 bits.
		for _, edge := range []uint32{0, 1 << 13, 7 << 13, framesPerTable, 1 << 31, math.MaxUint32 - body/2, random.Uint32()} {
			for delta := -10; delta <= 10; delta++ {
				high := random.Uint32()
				sequence := uint64(high)<<32 | uint64((edge+uint32(delta))^0x5A5AA5A5^high)
				want := specified(0, Upload, sequence, 0, body)
				offset := random.IntN(body - 40)
				for _, part := range [][2]int{{0, body}, {1, 100}, {offset, offset + random.IntN(40)}, {offset, body}} {
					piece := want[part[0]:part[1]]
					if !bytes.Equal(filled(p, sequence, part[0], len(piece)), piece) || p.Mismatch(piece, sequence, part[0]) != -1 {
						t.Fatalf("table %d, sequence %#x: bytes %v are wrong", table, sequence, part)
					}
				}
			}
		}
	}
}

func TestMismatchFindsTheFirstWrongByte(t *testing.T) {
	const size, offset = 5000, 3
	for _, content := range []Content{Zeros, Pattern, Random} {
		for _, table := range []int{0, size} {
			p := NewPayload(content, 2, Upload, table)
			for table > 0 && content == Pattern && p.table == nil {
				filled(p, 5, 0, size)
			}
			for _, at := range []int{0, 1, 2047, 2048, size - offset - 1} {
				piece := filled(p, 5, 0, size)[offset:]
				piece[len(piece)-1] ^= 2
				piece[at] ^= 1
				if got := p.Mismatch(piece, 5, offset); got != at {
					t.Errorf("content %d, table %d: found %d, want %d", content, table, got, at)
				}
			}
		}
	}
}

func TestAlternatingSequencesDoNotRefillTheTable(t *testing.T) {
	p, refills := NewPayload(Pattern, 0, Upload, 100), 0
	for i := range uint64(1000) {
		before := p.base
		if filled(p, i%2*framesPerTable, 0, 100); p.base != before {
			refills++
		}
	}
	if most := 1000 * 100 / framesPerTable; refills == 0 || refills > most {
		t.Errorf("%d refills, want 1 to %d", refills, most)
	}
}

func TestRandomIsTheSameInPieces(t *testing.T) {
	p := NewPayload(Random, 3, Download, 0)
	whole := filled(p, 11, 0, 40)
	for from := range whole {
		for to := from; to <= len(whole); to++ {
			if got := filled(p, 11, from, to-from); !bytes.Equal(got, whole[from:to]) {
				t.Fatalf("bytes %d to %d are %x, want %x", from, to, got, whole[from:to])
			}
		}
	}
}

// Neighbouring frames, streams and directions lie within the compressor's window.
func TestOnlyRandomDefeatsCompression(t *testing.T) {
	for content, shrinks := range map[Content]bool{Pattern: true, Random: false} {
		var packed bytes.Buffer
		w, _ := flate.NewWriter(&packed, flate.BestCompression)
		total := 0
		for i := range 400 {
			n, _ := w.Write(filled(NewPayload(content, uint32(i%2), Upload<<(i/2%2), 0), uint64(i/4), 0, 1200))
			total += n
		}
		if err := w.Close(); err != nil || packed.Len() < total != shrinks {
			t.Errorf("content %d: %d bytes became %d (%v)", content, total, packed.Len(), err)
		}
	}
}

var benchmarked = []struct {
	name    string
	content Content
	table   int
}{{"pattern", Pattern, 0}, {"table", Pattern, 128 << 10}, {"random", Random, 0}}

func TestPayloadsAllocateNothing(t *testing.T) {
	for _, c := range benchmarked {
		p, b, sequence := NewPayload(c.content, 0, Upload, c.table), make([]byte, 64<<10), uint64(0)
		for c.table > 0 && p.table == nil {
			p.Fill(b, 0, 0)
		}
		if n := testing.AllocsPerRun(20, func() {
			sequence += framesPerTable / 4
			if p.Fill(b, sequence, 0); p.Mismatch(b, sequence, 0) != -1 {
				t.Fatal("a body does not match itself")
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", c.name, n)
		}
	}
}

func BenchmarkPayload(b *testing.B) {
	for _, c := range benchmarked {
		p, body := NewPayload(c.content, 0, Upload, c.table), make([]byte, 128<<10)
		b.Run(c.name+"/fill", func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for sequence := uint64(0); b.Loop(); sequence++ {
				p.Fill(body, sequence, 0)
			}
		})
		b.Run(c.name+"/check", func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			p.Fill(body, 0, 0)
			for b.Loop() {
				p.Mismatch(body, 0, 0)
			}
		})
	}
}
