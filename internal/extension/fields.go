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

// A codec reads or writes a list of fields, each a tag byte, a varint length
// and a value. A message describes its fields once, for both directions.
type codec struct {
	decoding bool
	out      []byte
	in       [maxTag + 1][]byte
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
		if b[0] >= firstRequiredTag {
			return fmt.Errorf("%w: field %d must be understood, and needs a later version", frame.ErrMalformed, b[0])
		}
		if b[0] <= maxTag {
			c.in[b[0]] = b[1+n:][:length]
		}
		b = b[1+n+int(length):]
	}
	if fields(&c, v); c.bad {
		return fmt.Errorf("%w: a field's value is out of range", frame.ErrMalformed)
	}
	return nil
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
