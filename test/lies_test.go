package test

import (
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/stats"
)

// This file makes an honest peer lie.

// falsehoods turn a true value into a false one.
var falsehoods = []func(int64) int64{
	func(int64) int64 { return 0 },
	func(n int64) int64 { return n + 1 },
	func(n int64) int64 { return n - 1 },
	func(n int64) int64 { return n / 2 },
	func(n int64) int64 { return 2*n + 7 },
	func(n int64) int64 { return n + 900_000_000 },
	func(n int64) int64 { return n - 900_000_000 },
	func(int64) int64 { return 1 << 42 },
	func(int64) int64 { return -1 << 60 },
	func(int64) int64 { return 1<<62 - 1 },
	func(int64) int64 { return math.MaxInt64 },
}

// A claim is one field of a peer's frames.
type claim struct {
	name string
	// in holds the types of frame that have it.
	in            []frame.Type
	plain, probes bool // what the test needs for such frames
	falsify       func(h *frame.Header, body []byte, falsehood func(int64) int64) []byte
}

// claims returns every field by which a peer says what happened.
func claims() (all []claim) {
	statuses := []frame.Type{frame.Start, frame.Progress, frame.End, frame.Report, frame.Error}
	eachField("Status", reflect.TypeFor[extension.Status](), func(v reflect.Value, change func(reflect.Value)) { change(v) }, func(name string, visit visitor) {
		all = append(all, claim{name: name, in: statuses, probes: strings.Contains(name, "Probe"), falsify: func(_ *frame.Header, body []byte, falsehood func(int64) int64) []byte {
			status, err := extension.DecodeStatus(body)
			if err != nil {
				return body // another lie has spoilt it
			}
			if status.Sending != nil && status.Path == nil { // netsim has no first hop
				status.Path = &stats.Path{Protocol: "tcp", Segments: 9, RTT: 10 * ms, MinRTT: 10 * ms, Busy: new(800 * ms), ReceiveWindowLimited: new(500 * ms), SendBufferLimited: new(ms)}
			}
			visit(reflect.ValueOf(status).Elem(), func(v reflect.Value) { falsifyValue(v, falsehood) })
			return status.Encode()
		}})
	})
	for i, field := range [...]func(*frame.Header) *uint64{
		func(h *frame.Header) *uint64 { return &h.Sequence }, func(h *frame.Header) *uint64 { return &h.Time }, func(h *frame.Header) *uint64 { return &h.Aux1 },
	} {
		falsify := func(h *frame.Header, body []byte, falsehood func(int64) int64) []byte {
			*field(h) = uint64(falsehood(int64(*field(h))))
			return body
		}
		for _, c := range []claim{
			{in: statuses}, {in: []frame.Type{frame.Challenge, frame.Answer, frame.Ack}}, {in: []frame.Type{frame.Data}}, {in: []frame.Type{frame.Probe, frame.Echo}, probes: true},
			{in: []frame.Type{frame.Hello, frame.Ack}, plain: true}, {in: []frame.Type{frame.Data}, plain: true}, {in: []frame.Type{frame.End}, plain: true},
		} {
			c.name, c.falsify = fmt.Sprintf("%s%v", [...]string{"sequence", "time", "aux1"}[i], c.in), falsify
			all = append(all, c)
		}
	}
	for _, c := range []struct {
		claim
		words int
	}{{claim{in: []frame.Type{frame.Echo}, probes: true}, 5}, {claim{in: []frame.Type{frame.Report}, plain: true}, frame.ReportSize / 8}} {
		for i := range c.words {
			c.name, c.falsify = fmt.Sprintf("%v%d", c.in, i), func(_ *frame.Header, body []byte, falsehood func(int64) int64) []byte {
				binary.BigEndian.PutUint64(body[8*i:], uint64(falsehood(int64(binary.BigEndian.Uint64(body[8*i:])))))
				return body
			}
			all = append(all, c.claim)
		}
	}
	return all
}

// A visitor calls change with one field of root, making what is missing on the way.
type visitor func(root reflect.Value, change func(reflect.Value))

// eachField yields every number, flag, text, pointer and slice within a type.
func eachField(name string, t reflect.Type, visit visitor, yield func(string, visitor)) {
	within := func(name string, t reflect.Type, step visitor) {
		eachField(name, t, func(root reflect.Value, change func(reflect.Value)) {
			visit(root, func(v reflect.Value) { step(v, change) })
		}, yield)
	}
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			within(name+"."+field.Name, field.Type, func(v reflect.Value, change func(reflect.Value)) { change(v.FieldByIndex(field.Index)) })
		}
	case reflect.Pointer:
		yield(name+"=nil", visit)
		within(name, t.Elem(), func(v reflect.Value, change func(reflect.Value)) {
			if v.IsNil() {
				v.Set(reflect.New(t.Elem()))
			}
			change(v.Elem())
		})
	case reflect.Slice:
		yield(name+"=nil", visit)
		fallthrough
	case reflect.Array:
		within(name, t.Elem(), func(v reflect.Value, change func(reflect.Value)) {
			if v.Len() == 0 {
				v.Set(reflect.MakeSlice(t, 1, 1))
			}
			for i := range v.Len() {
				change(v.Index(i))
			}
		})
	default:
		yield(name, visit)
	}
}

func falsifyValue(v reflect.Value, falsehood func(int64) int64) {
	switch {
	case v.CanInt():
		v.SetInt(falsehood(v.Int()))
	case v.CanUint():
		v.SetUint(uint64(falsehood(int64(v.Uint()))))
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.Kind() == reflect.String:
		v.SetString("\x1b[2J\"<script>\n%s")
	default:
		v.SetZero()
	}
}

// A lie makes a claim false in the frames that an end writes from one time until another.
type lie struct {
	claim
	falsehood   int
	from, until time.Duration
	once        bool
}

func (l lie) String() string {
	return fmt.Sprintf("%s by falsehood %d from %v until %v, once %t", l.name, l.falsehood, l.from, l.until, l.once)
}

// lying passes the frames that c writes through some lies, and mends their checksums.
func lying(c net.Conn, began time.Time, lies ...lie) net.Conn {
	lies = slices.Clone(lies)
	return tunnel{c, func(c net.Conn, _ frame.Header, frames []byte) error {
		var out []byte
		for len(frames) > 0 {
			h := headerOf(frames)
			body, extended := frames[frame.HeaderSize:][:h.Length], h.Flags&frame.Extended != 0 && h.Type != frame.Hello
			frames = frames[frame.HeaderSize+h.Length:]
			sealed, check := extended && h.Type != frame.Data, extension.DataCheck(&h)
			if sealed {
				body = body[:len(body)-extension.ChecksumSize]
			}
			for i, l := range lies {
				if now := time.Since(began); slices.Contains(l.in, h.Type) && l.plain != extended && now >= l.from && now < l.until {
					if body = l.falsify(&h, body, falsehoods[l.falsehood]); l.once {
						lies[i].until = 0
					}
				}
			}
			if sealed {
				out = extension.AppendSealed(out, h, body)
				continue
			}
			if extended {
				h.Aux1 ^= check ^ extension.DataCheck(&h)
			}
			out = append(out, h.Frame(body)...)
		}
		return write(c, out)
	}}
}
