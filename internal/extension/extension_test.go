package extension

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// populate sets every field under v, so that one with no tag fails a round trip.
func populate(v reflect.Value, number func() int64, text string) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), number, text)
	case reflect.Struct:
		for about, field := range v.Fields() {
			// The end that holds a report works these out, and a server keeps its Answers to itself.
			if about.Name != "Completion" && about.Name != "Answers" && (about.Name != "Offset" || v.Type() != reflect.TypeFor[measure.Span]()) {
				populate(field, number, text)
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 8, 8))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			populate(v.Index(i), number, text)
		}
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		if v.Type() != reflect.TypeFor[stats.Source]() { // each end knows whose count it is
			v.SetString(text)
		}
	case reflect.Uint8:
		if v.SetUint(uint64(number() & 0xFF)); v.Type() == reflect.TypeFor[measure.Workload]() {
			v.SetUint(uint64(measure.Probes))
		}
	case reflect.Int:
		v.SetInt(min(number(), math.MaxInt32))
	default:
		v.SetInt(number())
	}
}

func distinct[T any]() (v T) {
	var n int64
	populate(reflect.ValueOf(&v).Elem(), func() int64 { n += 7; return n }, "text")
	return v
}

func largest[T any]() (v T) {
	populate(reflect.ValueOf(&v).Elem(), func() int64 { return math.MaxInt64 }, strings.Repeat("x", maxText))
	return v
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func TestStatusRoundTrip(t *testing.T) {
	for _, want := range []Status{
		{}, distinct[Status](), largest[Status](),
		{Report: measure.Report{
			Sending: &measure.Sending{}, Evidence: measure.Evidence{CPU: new(int64(0))},
			Receiving: &measure.Receiving{Span: measure.Span{From: -time.Hour}, Damage: &measure.Damage{Offset: -48}},
		}, Marks: []measure.Mark{{}}},
	} {
		if got, err := DecodeStatus(want.Encode()); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

// The bytes are the example in docs/protocol.md.
func TestStatusLayout(t *testing.T) {
	s := Status{Reached: Started | Ended, Report: measure.Report{Sending: &measure.Sending{Bytes: 1024, Packets: 16}}}
	if got, want := s.Encode(), unhex("01 01 06  02 07  01 02 80 10  02 01 20"); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}

func TestUnknownFieldsAreSkipped(t *testing.T) {
	got, err := DecodeStatus(unhex("00 00  1f 01 ff  02 07 48 02 ffff 02 01 20  7f 03 010102  01 01 06"))
	if want := (&Status{Reached: Started | Ended, Report: measure.Report{Sending: &measure.Sending{Packets: 16}}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadFieldsAreRefused(t *testing.T) {
	for name, body := range map[string]string{
		"no length":          "01",
		"overrun":            "01 02 06",
		"huge length":        "20 ffffffffffffffffff01",
		"empty number":       "08 00",
		"cut number":         "08 01 80",
		"negative count":     "08 01 01",
		"negative optional":  "05 01 01",
		"too wide":           "0b 02 8004",
		"bad nested field":   "02 03 01 01 01",
		"mark overrun":       "07 01 05",
		"bad field in mark":  "07 04 03 01 01 01",
		"bad, and then good": "01 00  02 00  08 01 02",
	} {
		if got, err := DecodeStatus(unhex(body)); !errors.Is(err, frame.ErrMalformed) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	got, err := DecodeStatus((&Status{Reason: strings.Repeat("€", 1000)}).Encode())
	if err != nil || got.Reason != strings.Repeat("€", maxText/3) {
		t.Errorf("got %q, %v", got.Reason, err)
	}
}

func TestFrameSizes(t *testing.T) {
	size := func(body []byte) int { return len(AppendSealed(nil, frame.Header{}, body)) }
	status, options := largest[Status](), largest[measure.Options]()
	if got := size(status.Encode()); got > frame.MaxControlSize {
		t.Errorf("the largest status takes %d bytes", got)
	}
	if got := size(status.EncodeWithin(576 - size(nil))); got > 576 {
		t.Errorf("the largest status can be cut only to %d bytes", got)
	}
	options.MoveKey = options.MoveKey[:ed25519.PublicKeySize]
	if got := size(NewAnswer(new(frame.Header), nil, frame.HelloBody{}, options, nil)); got > 576-28 {
		t.Errorf("the largest ANSWER takes %d bytes", got)
	}
	if challenge, hello := size(make([]byte, CookieSize)), frame.HeaderSize+frame.HelloSize; challenge > hello {
		t.Errorf("a HELLO of %d bytes draws a CHALLENGE of %d", hello, challenge)
	}
}

func TestAnswer(t *testing.T) {
	h := frame.Header{Flags: frame.Upload | frame.UDPMode, Aux2: 0x0102030405060708}
	cookie, hello, key := bytes.Repeat([]byte{7}, CookieSize), frame.HelloBody{PayloadSize: 9, Streams: 1}, []byte("key")
	a, err := ParseAnswer(NewAnswer(&h, cookie, hello, distinct[measure.Options](), key))
	if err != nil {
		t.Fatal(err)
	}
	if options, err := a.Options(); err != nil || options != distinct[measure.Options]() || !bytes.Equal(a.Cookie(), cookie) || !bytes.Equal(a.Hello(), frame.EncodeBody(hello)) {
		t.Errorf("got %+v, %v from %x", options, err, a)
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(append(unhex("8009 0102030405060708"), a[32:]...))
	if !bytes.Equal(a[:32], mac.Sum(nil)) || !a.SignedWith(&h, key) {
		t.Error("the signature is not the specified one")
	}
	if a.SignedWith(&h, []byte("other")) || NewAnswer(&h, cookie, hello, measure.Options{}, nil).SignedWith(&h, key) ||
		a.SignedWith(&frame.Header{Flags: h.Flags}, key) || a.SignedWith(&frame.Header{Flags: h.Flags | frame.Download, Aux2: h.Aux2}, key) {
		t.Error("the signature passes with another key, test id or direction")
	}
	for i := range a {
		altered := slices.Clone(a)
		if altered[i] ^= 1; altered.SignedWith(&h, key) {
			t.Errorf("byte %d is not signed", i)
		}
	}
	if _, err := ParseAnswer(a[:87]); !errors.Is(err, frame.ErrMalformed) {
		t.Errorf("a short answer: %v", err)
	}
}

func TestSealShowsEveryFlippedBit(t *testing.T) {
	whole := AppendSealed([]byte("before"), frame.Header{Type: frame.Progress}, []byte("body"))[len("before"):]
	var h frame.Header
	if body, intact := Open(whole); !intact || string(body) != "body" || h.Decode(whole) != nil || h.Length != 8 {
		t.Fatalf("opened %x as %q, %v", whole, body, intact)
	}
	for bit := range 8 * len(whole) {
		altered := bytes.Clone(whole)
		altered[bit/8] ^= 1 << (bit % 8)
		_, flipped := Open(altered)
		if _, cut := Open(whole[:bit/8]); flipped || cut {
			t.Errorf("damage at bit %d passes", bit)
		}
	}
}

func TestDataCheckShowsEveryFlippedBit(t *testing.T) {
	want := frame.Header{Type: frame.Data, Flags: frame.Extended | frame.Upload, Length: 1200, Sequence: 5, Time: 1<<41 | 9}
	if want.Aux1 = DataCheck(&want); want.Aux1 != 0x8001_0000_0DB0_0007 {
		t.Errorf("the check is %#x", want.Aux1)
	}
	for bit := range 8 * frame.HeaderSize {
		b := make([]byte, frame.HeaderSize)
		want.Put(b)
		b[bit/8] ^= 1 << (bit % 8)
		var h frame.Header
		err := h.Decode(b)
		if _, intact := OpenData(&h); intact && err == nil && h.Type == want.Type && h.Stream == want.Stream && h.Aux2 == want.Aux2 {
			t.Errorf("bit %d passes", bit)
		}
	}
}

func TestOfferNeedsFlagAndMagic(t *testing.T) {
	if !Offered(&frame.Header{Flags: 1 << 15, Aux1: 0x5350545800000001}) || Offered(&frame.Header{Flags: 1 << 15}) || Offered(&frame.Header{Aux1: Magic}) {
		t.Error("wrong verdict")
	}
}

func FuzzFields(f *testing.F) {
	status, options := distinct[Status](), distinct[measure.Options]()
	f.Add(status.Encode())
	f.Add(encode(&options, optionFields))
	f.Fuzz(func(t *testing.T, b []byte) {
		checkStable(t, b, statusFields)
		checkStable(t, b, optionFields)
	})
}

// checkStable checks that whatever decodes survives being encoded again.
func checkStable[T any](t *testing.T, b []byte, fields func(*codec, *T)) {
	var first, second T
	if err := decode(b, &first, fields); err != nil {
		if !errors.Is(err, frame.ErrMalformed) {
			t.Fatal(err)
		}
		return
	}
	if err := decode(encode(&first, fields), &second, fields); err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%+v became %+v, %v", first, second, err)
	}
}
