package iperf

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
)

// A datagram begins with the seconds and microseconds at which it was sent, and its number.
const (
	numberAt   = 8
	wideHeader = numberAt + 8
)

var errNotData = errors.New("a datagram that is not the test's")

// unframed is the [flow.Framing] of a TCP stream, which is all payload.
type unframed struct{}

func (unframed) HeaderSize() int                          { return 0 }
func (unframed) PutRun([]byte, int, *flow.Frame)          {}
func (unframed) Parse([]byte, *flow.Frame) (int, error)   { return 0, errNotData }
func (unframed) RunLength(_, _ []byte, _ *flow.Frame) int { return 0 }

// datagrams is that of a UDP stream. iperf3 counts a datagram's header as payload.
type datagrams struct {
	length int
	wide   bool
	// sent is the writer's, and numbers datagrams from 1, through the warm-up and beyond.
	// highest is the reader's.
	sent, highest uint64
}

func (*datagrams) HeaderSize() int { return 0 }

func (d *datagrams) PutRun(b []byte, stride int, f *flow.Frame) {
	stamp := uint64(f.Sent/time.Second)<<32 | uint64(f.Sent%time.Second/time.Microsecond)
	for at := 0; at < len(b); at += stride {
		header := b[at:][:wideHeader]
		binary.BigEndian.PutUint64(header, stamp)
		if d.sent++; d.wide {
			binary.BigEndian.PutUint64(header[numberAt:], d.sent)
		} else {
			binary.BigEndian.PutUint32(header[numberAt:], uint32(d.sent))
		}
	}
}

func (d *datagrams) Parse(b []byte, f *flow.Frame) (other int, err error) {
	if len(b) == len(greeting) {
		return len(b), nil
	}
	if len(b) != d.length {
		return 0, errNotData
	}
	number, micros := d.number(b), binary.BigEndian.Uint32(b[4:])
	if number == 0 || number > math.MaxInt64 || micros >= 1e6 {
		return 0, errNotData
	}
	d.highest = max(d.highest, number)
	sent := time.Duration(binary.BigEndian.Uint32(b)%math.MaxInt32)*time.Second + time.Duration(micros)*time.Microsecond
	*f = flow.Frame{Sequence: number - 1, Length: len(b), Sent: sent}
	return 0, nil
}

// number reads a datagram's. A narrow one wraps, within minutes at a high rate.
func (d *datagrams) number(b []byte) uint64 {
	if d.wide {
		return binary.BigEndian.Uint64(b[numberAt:])
	}
	return d.highest + uint64(int32(binary.BigEndian.Uint32(b[numberAt:])-uint32(d.highest)))
}

func (d *datagrams) RunLength(header, rest []byte, _ *flow.Frame) (n int) {
	number := d.number(header)
	for ; len(rest) >= d.length && d.number(rest) == number+1; rest = rest[d.length:] {
		number, n = number+1, n+1
	}
	d.highest = max(d.highest, number)
	return n
}
