package frame

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"testing"
)

func TestHeaderLayout(t *testing.T) {
	h := Header{Type: Data, Flags: 0x0115, Stream: 0xF1020304, Length: 1, Sequence: 0xA1<<56 | 5, Time: 0xB1<<56 | 6, Aux1: 7, Aux2: math.MaxUint64}
	const want = "53505431" + "01" + "03" + "0115" + "f1020304" + "00000001" +
		"a100000000000005" + "b100000000000006" + "0000000000000007" + "ffffffffffffffff" + "ee"
	whole := h.Frame([]byte{0xEE})
	if got := hex.EncodeToString(whole); got != want {
		t.Errorf("encoded as\n%s, want\n%s", got, want)
	}
	var got Header
	if body, err := got.DecodeDatagram(append(whole, "trailer"...)); err != nil || got != h || !bytes.Equal(body, []byte{0xEE}) {
		t.Errorf("decoded as %+v, %x, %v", got, body, err)
	}
	for n := range whole {
		if _, err := got.DecodeDatagram(whole[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes: %v", n, err)
		}
	}
	for i := range len("SPT1\x01") {
		foreign := bytes.Clone(whole)
		foreign[i]++
		if err := got.Decode(foreign); !errors.Is(err, ErrMalformed) {
			t.Errorf("beginning with %q: %v", foreign[:5], err)
		}
	}
}

func TestBodyLengths(t *testing.T) {
	const control = MaxControlSize - HeaderSize
	for _, c := range []struct {
		types     []Type
		flags     Flags
		low, high int
	}{
		{[]Type{Hello}, 0, 32, 32},
		{[]Type{Hello}, Extended, 32, 32},
		{[]Type{Data}, 0, 1, 16 << 20},
		{[]Type{Data}, Extended, 1, 16 << 20},
		{[]Type{Report}, 0, 72, 72},
		{[]Type{Ack, End, Error}, 0, 0, 0},
		{[]Type{Ack, End, Report, Error, Challenge, Answer, Start, Progress, Probe, Echo, Move}, Extended, 0, control},
		{[]Type{0, Challenge, Answer, Start, Progress, Probe, Echo, Move, 14}, 0, 1, 0},
		{[]Type{0, 14, 255}, Extended, 1, 0},
	} {
		for _, typ := range c.types {
			for _, length := range []uint32{0, 1, 31, 32, 33, 71, 72, 73, control, control + 1, 16 << 20, 16<<20 + 1, 1 << 31, math.MaxUint32} {
				b := Header{Type: typ, Flags: c.flags}.Frame(nil)
				b[12], b[13], b[14], b[15] = byte(length>>24), byte(length>>16), byte(length>>8), byte(length)
				err := new(Header).Decode(b)
				if allowed := length >= uint32(c.low) && length <= uint32(c.high); allowed != (err == nil) || !allowed && !errors.Is(err, ErrMalformed) {
					t.Errorf("%v, flags %#x, %d bytes: %v", typ, c.flags, length, err)
				}
			}
		}
	}
}

func TestBodyLayout(t *testing.T) {
	checkBody(t, HelloBody{DurationMillis: 1, WarmupMillis: 2, IntervalMillis: 3, PayloadSize: 4, Rate: 5, Streams: 6, Stream: 7},
		HelloSize, "00000001"+"00000002"+"00000003"+"00000004"+"0000000000000005"+"00000006"+"00000007")
	var want []byte
	for i := range byte(9) {
		want = append(want, 0, 0, 0, 0, 0, 0, 0, i+1)
	}
	checkBody(t, ReportBody{
		Bytes: 1, Packets: 2, Valid: 3, Lost: 4, Duplicates: 5, OutOfOrder: 6, ValidationErrors: 7, DurationMicros: 8, JitterMicros: 9,
	}, ReportSize, hex.EncodeToString(want))
}

func checkBody[T HelloBody | ReportBody](t *testing.T, body T, size int, want string) {
	t.Helper()
	b := EncodeBody(body)
	if got, err := DecodeBody[T](b); hex.EncodeToString(b) != want || len(b) != size || err != nil || got != body {
		t.Errorf("%+v became %x, and then %+v, %v", body, b, got, err)
	}
	if _, err := DecodeBody[T](b[:size-1]); !errors.Is(err, ErrMalformed) {
		t.Errorf("a short %T: %v", body, err)
	}
}

func TestTypeNames(t *testing.T) {
	for typ, want := range map[Type]string{0: "type 0", 1: "HELLO", 6: "ERROR", 7: "CHALLENGE", 12: "ECHO", 13: "MOVE", 14: "type 14"} {
		if typ.String() != want {
			t.Errorf("type %d is %q, want %q", uint8(typ), typ, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for typ := Hello; typ <= Move; typ++ {
		for _, size := range []int{0, HelloSize, ReportSize} {
			f.Add(Header{Type: typ}.Frame(make([]byte, size)))
			f.Add(Header{Type: typ, Flags: Extended}.Frame(make([]byte, size)))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var h Header
		if h.Decode(b) == nil && (h.Length < 0 || h.Length > MaxPayload || h.Type != Data && HeaderSize+h.Length > MaxControlSize) {
			t.Fatalf("accepted %+v", h)
		}
		body, err := h.DecodeDatagram(b)
		if err != nil && !errors.Is(err, ErrMalformed) || err == nil && !bytes.HasPrefix(b, h.Frame(body)) {
			t.Fatalf("%x became %+v, %v", b, h, err)
		}
	})
}

func TestHeadersAllocateNothing(t *testing.T) {
	b := make([]byte, HeaderSize+1)
	if n := testing.AllocsPerRun(100, func() {
		h := Header{Type: Data, Length: 1}
		h.Put(b)
		if _, err := h.DecodeDatagram(b); err != nil {
			t.Fatal(err)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkHeader(b *testing.B) {
	h, buf := Header{Type: Data, Length: 1200}, make([]byte, HeaderSize)
	for b.Loop() {
		h.Put(buf)
		if err := h.Decode(buf); err != nil {
			b.Fatal(err)
		}
	}
}
