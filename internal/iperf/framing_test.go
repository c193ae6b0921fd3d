package iperf

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
)

func TestADatagramsHeader(t *testing.T) {
	const stamp = "\x00\x00\x00\x03\x00\x00\x01\x00"
	for wide, want := range map[bool]string{false: stamp + "\x00\x00\x00\x02....", true: stamp + "\x00\x00\x00\x00\x00\x00\x00\x02"} {
		run := bytes.Repeat([]byte("."), 32)
		if (&datagrams{length: 16, wide: wide}).PutRun(run, 16, &flow.Frame{Sent: 3*time.Second + 256*time.Microsecond}); string(run[16:]) != want {
			t.Errorf("the second is %q, want %q", run[16:], want)
		}
	}
}

func TestNarrowNumbersRunOnWhenTheyWrap(t *testing.T) {
	const before = math.MaxUint32 - 2
	out, in, run := &datagrams{length: 16, sent: before}, &datagrams{length: 16, highest: before}, make([]byte, 6*16)
	out.PutRun(run, 16, new(flow.Frame))
	var f flow.Frame
	if _, err := in.Parse(run[:16], &f); err != nil || in.RunLength(run, run[16:], &f) != 5 {
		t.Fatalf("%v, or the run broke", err)
	}
	for n := range uint64(6) { // as if they came again
		if _, err := in.Parse(run[16*n:][:16], &f); err != nil || f.Sequence != before+n {
			t.Errorf("datagram %d: %+v, %v", n, f, err)
		}
	}
}

func FuzzDatagrams(f *testing.F) {
	f.Add(false, []byte("\x00\x00\x00\x03\x00\x00\x01\x00\x00\x00\x00\x02....\x00\x00\x00\x03\x00\x00\x01\x00\x00\x00\x00\x03...."))
	f.Fuzz(func(t *testing.T, wide bool, b []byte) {
		in, first := &datagrams{length: MinUDPLength, wide: wide}, b[:min(len(b), MinUDPLength)]
		var frame flow.Frame
		if other, err := in.Parse(first, &frame); other > 0 || err != nil {
			return
		}
		if n := in.RunLength(first, b[len(first):], &frame); (n+1)*frame.Length > len(b) || frame.Sent < 0 || frame.Sequence >= math.MaxInt64 {
			t.Errorf("%+v, and %d more", frame, n)
		}
	})
}

func FuzzParams(f *testing.F) {
	f.Add([]byte(`{"udp":true,"omit":1,"time":10,"num":5,"blockcount":0,"parallel":2,"len":1448,"bandwidth":1048576,"fqrate":9,"burst":3,"TOS":7,"window":1}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := parseParams(text)
		if err != nil {
			return
		}
		if s := p.Spec(); min(s.Bytes, int64(s.Duration), int64(s.Warmup)) < 0 || min(s.Streams, s.PayloadSize) < 1 || s.DSCP > 63 {
			t.Errorf("%+v", s)
		}
	})
}
