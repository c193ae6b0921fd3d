package extension

import (
	"bytes"
	"testing"

	"github.com/speedtest/speedtest/frame"
)

func TestRunsAreTheFramesThatSingleOnesWouldBe(t *testing.T) {
	const frames, body = 6, 5
	const stride = frame.HeaderSize + body
	for _, flags := range []frame.Flags{frame.Upload, frame.Upload | frame.Extended} {
		for _, sequence := range []uint64{0, 1<<31 - 3, 1<<32 - 3} {
			first := frame.Header{Type: frame.Data, Flags: flags, Stream: 3, Length: body, Sequence: sequence, Time: 12345, Aux2: 99}
			var want []byte
			for h := first; len(want) < frames*stride; h.Sequence++ {
				if flags&frame.Extended != 0 {
					h.Aux1 = DataCheck(&h) ^ 0x8000_0123_8000_0123
				}
				want = append(want, h.Frame(make([]byte, body))...)
			}
			got, h := make([]byte, len(want)), first
			if PutRun(got, stride, &h, 0x8000_0123); !bytes.Equal(got, want) {
				t.Fatalf("flags %#x from %d:\n got %x\nwant %x", flags, sequence, got, want)
			}

			length := func(b []byte) int { return RunLength((*[frame.HeaderSize]byte)(b), b[stride:], &first) }
			if whole, cut := length(got), length(got[:len(got)-1]); whole != frames-1 || cut != frames-2 {
				t.Errorf("the run has %d followers, and %d when cut short", whole, cut)
			}
			for bit := range 8 * frame.HeaderSize {
				got[3*stride+bit/8] ^= 1 << (bit % 8)
				if n := length(got); n != 2 {
					t.Errorf("with bit %d of frame 3 flipped, the run has %d followers", bit, n)
				}
				copy(got, want)
			}
		}
	}
}

func TestARequiredFieldIsNotSkipped(t *testing.T) {
	if _, err := DecodeStatus([]byte{firstRequiredTag - 1, 0}); err != nil {
		t.Errorf("an optional field: %v", err)
	}
	if _, err := DecodeStatus([]byte{firstRequiredTag, 0}); err == nil {
		t.Error("a required field was skipped")
	}
}
