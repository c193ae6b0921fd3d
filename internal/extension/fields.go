package extension

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/speedtest/speedtest/frame"
)

const (
	// maxTag bounds the tags that this version knows. Higher ones are skipped,
	// except from firstRequiredTag on: those are for what must not be ignored.
	maxTag           = 31
	firstRequiredTag = 128
)

// NotUnderstood is in the error for such a tag, in every version.
const NotUnderstood = "must be understood, and needs a later version"

// A codec reads or writes a list of fields, each a tag byte, a varint length
// and a value. A message describes its fields once, for both directions.
type codec struct {
	decoding bool
	out      []byte
	in       [maxTag + 1][]byte
	required []byte // the value of firstRequiredTag, until it is taken
	bad      bool
}

func encode[T any](v *T, fields func(*codec, *T)) []byte {
	c := codec{out: make([]byte, 0, 64)}
	fields(&c, v)
	return c.out
}

func decode[T any](b []byte, v *T, fields func(*codec, *T)) error {
	c := codec{decoding: true}
	for len(b) > 0 {
		length, n := binary.Uvarint(b[1:])
		if n <= 0 || length > uint64(len(b)-1-n) {
			return fmt.Errorf("%w: field %d overruns the body", frame.ErrMalformed, b[0])
		}
		switch tag, value := b[0], b[1+n:][:length]; {
		case tag > firstRequiredTag:
			return notUnderstood(tag)
		case tag == firstRequiredTag:
			c.required = value
		case tag <= maxTag:
			c.in[tag] = value
		}
		b = b[1+n+int(length):]
	}
	if fields(&c, v); c.required != nil {
		return notUnderstood(firstRequiredTag)
	}
	if c.bad {
		return fmt.Errorf("%w: a field's value is out of range", frame.ErrMalformed)
	}
	return nil
}

func notUnderstood(tag byte) error {
	return fmt.Errorf("%w: field %d %s", frame.ErrMalformed, tag, NotUnderstood)
}

func (c *codec) put(tag byte, value []byte) {
	c.out = append(binary.AppendUvarint(append(c.out, tag), uint64(len(value))), value...)
}

func (c *codec) putVarint(tag byte, n int64) {
	var value [binary.MaxVarintLen64]byte
	c.put(tag, binary.AppendVarint(value[:0], n))
}

type integer interface{ ~int | ~int64 | ~uint8 }

// signed is a zigzag varint, left out when zero.
func signed[T integer](c *codec, tag byte, v *T) {
	switch {
	case !c.decoding && *v != 0:
		c.putVarint(tag, int64(*v))
	case c.decoding && c.in[tag] != nil:
		n, size := binary.Varint(c.in[tag])
		*v = T(n)
		c.bad = c.bad || size <= 0 || int64(*v) != n
	}
}

// number is like signed, and refuses a negative value.
func number[T integer](c *codec, tag byte, v *T) {
	signed(c, tag, v)
	c.bad = c.bad || *v < 0
}

// required is a byte from low to high, that an older peer must refuse and not skip. It is
// left out if it is below that range.
func required[T ~uint8](c *codec, v *T, low, high T) {
	switch {
	case !c.decoding && *v >= low:
		c.put(firstRequiredTag, []byte{byte(*v)})
	case len(c.required) == 1 && T(c.required[0]) >= low && T(c.required[0]) <= high:
		*v, c.required = T(c.required[0]), nil
	}
}

// optional is like number, and is left out only when unknown.
func optional[T integer](c *codec, tag byte, v **T) {
	switch {
	case !c.decoding && *v != nil:
		c.putVarint(tag, int64(**v))
	case c.decoding && c.in[tag] != nil:
		*v = new(T)
		number(c, tag, *v)
	}
}

// flag is an empty field that is present when true.
func flag(c *codec, tag byte, v *bool) {
	if c.decoding {
		*v = c.in[tag] != nil
	} else if *v {
		c.put(tag, nil)
	}
}

// maxText keeps control frames well within one Ethernet frame.
const maxText = 200

// text is up to maxText bytes of UTF-8, left out when empty. A longer one is cut.
func text(c *codec, tag byte, v *string) {
	if c.decoding {
		*v = clip(string(c.in[tag]))
	} else if *v != "" {
		c.put(tag, []byte(clip(*v)))
	}
}

func clip(s string) string { return strings.ToValidUTF8(s[:min(len(s), maxText)], "") }

// raw is bytes, left out when nil.
func raw(c *codec, tag byte, v *[]byte) {
	if c.decoding {
		*v = bytes.Clone(c.in[tag])
	} else if *v != nil {
		c.put(tag, *v)
	}
}

// group is a nested list of fields, left out when nil.
func group[T any](c *codec, tag byte, v **T, fields func(*codec, *T)) {
	switch {
	case !c.decoding && *v != nil:
		c.put(tag, encode(*v, fields))
	case c.decoding && c.in[tag] != nil:
		*v = new(T)
		c.bad = decode(c.in[tag], *v, fields) != nil || c.bad
	}
}
