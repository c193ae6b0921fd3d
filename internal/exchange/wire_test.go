package exchange

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

type readWriter struct {
	io.Reader
	io.Writer
}

func (readWriter) Close() error { return nil }

// Whatever the bytes, a stream gives the same messages however it is cut up, and the first
// is what they would be as a datagram.
func FuzzWire(f *testing.F) {
	spec := &measure.Spec{TestID: 7, PayloadSize: 300, Verify: true, Options: measure.Options{Workload: measure.Connections, ReplySize: 9, Random: true}}
	open := func(role measure.Role, conn readWriter, seen *evidence) *wire {
		return newWire(line.New(conn, line.Options{}), nil, spec, role, seen, 100)
	}
	var sent bytes.Buffer
	client := open(measure.Client, readWriter{nil, &sent}, new(evidence))
	for _, m := range []message{{3, 1, true}, {3, 2, false}} {
		if err := client.write(&m); err != nil {
			f.Fatal(err)
		}
		f.Add(bytes.Clone(sent.Bytes()))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var whole, pieces evidence
		atOnce, singly := open(measure.Server, readWriter{Reader: bytes.NewReader(b)}, &whole), open(measure.Server, readWriter{Reader: iotest.OneByteReader(bytes.NewReader(b))}, &pieces)
		var datagram, x, y message
		damage, invalid := atOnce.in.parseDatagram(b, &datagram)
		for size := 0; ; size += frame.HeaderSize + spec.PayloadSize {
			err, other := atOnce.read(&x), singly.read(&y)
			if size == 0 && ((err == nil) != (invalid == nil) || err == nil && (x != datagram || (damage == nil) != (whole.damage.Load() == nil))) {
				t.Fatalf("a stream has %+v, %v, and a datagram %+v, %v", x, err, datagram, invalid)
			}
			if (err == nil) != (other == nil) || x != y || (whole.damage.Load() == nil) != (pieces.damage.Load() == nil) {
				t.Fatalf("read at once %+v, %v; in pieces %+v, %v", x, err, y, other)
			}
			if bytes.Equal(b, sent.Bytes()) && (whole.damage.Load() != nil || (err != nil) != (size == len(b))) {
				t.Fatalf("what was written reads as %v at byte %d", err, size)
			}
			if err != nil {
				return
			}
			if size+frame.HeaderSize+spec.PayloadSize > len(b) {
				t.Fatalf("%+v at byte %d of %d", x, size, len(b))
			}
		}
	})
}
