package test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// compressorWindow is the furthest back that a stream compressor looks.
const compressorWindow = 8 << 20

// A repeatFinder does what a compressor would with the payload of some lines. It
// samples by content, so it finds a repeat at any alignment.
type repeatFinder struct {
	mu               sync.Mutex
	seen             map[uint64]int
	total, samples   int
	headers          int // bytes of them, which count towards a distance
	shortestDistance int
}

func newRepeatFinder() *repeatFinder {
	return &repeatFinder{seen: map[uint64]int{}, shortestDistance: math.MaxInt}
}

func (f *repeatFinder) add(body []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.total += len(body); ; body = body[1:] {
		i := bytes.IndexByte(body, 0xA7)
		if i < 0 || i+10 > len(body) {
			return
		}
		if body = body[i:]; body[1]%4 == 0 {
			word, at := binary.LittleEndian.Uint64(body[2:]), f.total+f.headers-len(body)
			if before, ok := f.seen[word]; ok {
				f.shortestDistance = min(f.shortestDistance, at-before)
			}
			f.seen[word] = at
			f.samples++
		}
	}
}

// check fails unless the payload looked random, with no repeat within distance.
func (f *repeatFinder) check(t *testing.T, distance int) {
	t.Helper()
	if f.samples <= f.total/1024*2/3 || f.samples > f.total/1024*3/2 || f.shortestDistance < distance {
		t.Errorf("%d bytes gave %d samples, which repeat %d bytes apart", f.total, f.samples, f.shortestDistance)
	}
}

// A tappedLine gives a finder the DATA bodies that are read from it.
type tappedLine struct {
	net.Conn
	finder *repeatFinder
	header []byte
	left   int
	data   bool
}

func (l *tappedLine) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	for rest := b[:n]; len(rest) > 0; {
		if body := rest[:min(l.left, len(rest))]; len(body) > 0 {
			if l.left, rest = l.left-len(body), rest[len(body):]; l.data {
				l.finder.add(body)
			}
			continue
		}
		taken := min(frame.HeaderSize-len(l.header), len(rest))
		if l.header, rest = append(l.header, rest[:taken]...), rest[taken:]; len(l.header) == frame.HeaderSize {
			h := headerOf(l.header)
			l.header, l.left, l.data = l.header[:0], h.Length, h.Type == frame.Data
			l.finder.mu.Lock()
			l.finder.headers += frame.HeaderSize
			l.finder.mu.Unlock()
		}
	}
	return n, err
}

// tappedPipes serves lines with no delay, on which virtual time makes any test fast.
func tappedPipes(t *testing.T, finder *repeatFinder) transport.Dialer {
	server := new(speedtest.Server)
	return transport.DialerFunc(func(context.Context) (transport.Line, error) {
		near, far := net.Pipe()
		serving(t, server, func() error {
			_, err := server.ServeLine(context.Background(), &tappedLine{Conn: far, finder: finder})
			return err
		})
		return &tappedLine{Conn: near, finder: finder}, nil
	})
}

func TestAFastTestRepeatsOnlyBeyondACompressorsWindow(t *testing.T) {
	for _, config := range []speedtest.Config{
		{Bytes: 40 << 20},
		{Bytes: 40 << 20, Verify: true, Direction: speedtest.Download, PayloadSize: 5001},
		{Bytes: 90 << 20, Verify: true, Streams: 3},
		{Bytes: 64 << 20, Verify: true, PayloadSize: 16 << 20},
	} {
		virtual(t, fmt.Sprint(config.Streams, config.PayloadSize), func(t *testing.T) {
			finder := newRepeatFinder()
			succeed(t, config, tappedPipes(t, finder))
			if finder.check(t, compressorWindow); finder.shortestDistance == math.MaxInt {
				t.Error("nothing repeated, so the pool was not tried")
			}
		})
	}
	virtual(t, "incompressible", func(t *testing.T) {
		finder := newRepeatFinder()
		succeed(t, speedtest.Config{Bytes: 40 << 20, Incompressible: true}, tappedPipes(t, finder))
		finder.check(t, math.MaxInt)
	})
}

func TestAKernelSocketsPayloadDoesNotCompress(t *testing.T) {
	dialer := transport.TCP(serveLoopback(t, new(speedtest.Server)))
	for _, size := range []int{200, 10_000, 0} {
		for _, verify := range []bool{false, true} {
			finder := newRepeatFinder()
			config := speedtest.Config{Direction: speedtest.Download, Bytes: 40 << 20, PayloadSize: size, Verify: verify}
			succeed(t, config, wrapped(dialer, func(c net.Conn) transport.Line { return &tappedLine{Conn: c, finder: finder} }))
			finder.check(t, compressorWindow)
		}
	}
}

func TestNoPhaseStreamDirectionOrTestRepeatsAnother(t *testing.T) {
	for _, verify := range []bool{false, true} {
		virtual(t, fmt.Sprint("verify ", verify), func(t *testing.T) {
			finder := newRepeatFinder()
			config := speedtest.Config{Direction: speedtest.Bidirectional, Streams: 3, Warmup: 100 * ms, Duration: 100 * ms, Rate: 20 * mbit, Verify: verify}
			for range 2 {
				succeed(t, config, tappedPipes(t, finder))
			}
			finder.check(t, math.MaxInt)
		})
	}
}

func TestZerosAreSPT1sOwnPayload(t *testing.T) {
	for _, content := range []frame.Content{frame.Zeros, frame.Pattern} {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			frames := 0
			dialer := throughTunnel(t, direction, func(conn net.Conn, h frame.Header, b []byte) error {
				if h.Type == frame.Data && frame.NewPayload(content, 0, h.Flags, 0).Mismatch(b[frame.HeaderSize:], h.Sequence, 0) < 0 {
					frames++
				}
				return write(conn, b)
			})
			config := speedtest.Config{Direction: direction, Bytes: 5000, PayloadSize: 1000, Zeros: true, Verify: content == frame.Pattern}
			if res := succeed(t, config, dialer); frames != 5 || !res.Settings.Zeros {
				t.Errorf("%d frames had content %d, with %+v", frames, content, res.Settings)
			}
		})
	}
	_, err := speedtest.NewClient(speedtest.Config{Zeros: true, Incompressible: true}, transport.TCP(""))
	if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "Zeros" {
		t.Errorf("zeros that do not compress: %v", err)
	}
}

func TestDamageToPooledBytesIsLocated(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		near, far := net.Pipe()
		damage := func(conn net.Conn, h frame.Header, b []byte) error {
			if h.Type == frame.Data && h.Sequence == 150 {
				b = bytes.Clone(b)
				b[frame.HeaderSize+70_000] ^= 1
			}
			return write(conn, b)
		}
		server := new(speedtest.Server)
		serving(t, server, func() error {
			_, err := server.ServeLine(context.Background(), tunnel{far, damage})
			return err
		})
		_, err := attempt(t.Context(), t, speedtest.Config{Direction: direction, Bytes: 20 << 20, Verify: true}, transport.Single(tunnel{near, damage}))
		want := speedtest.CorruptionError{Direction: direction, Sequence: 150, Offset: 70_000}
		if got, ok := errors.AsType[*speedtest.CorruptionError](err); !ok || *got != want {
			t.Errorf("got %v, want %v", err, &want)
		}
	})
}

func TestDefaultDatagramsCrossTheSmallestIPv6Path(t *testing.T) {
	const ipv6MinMTU, headers = 1280, 40 + 8
	eachLine(t, func(t *testing.T, serve serveFunc) {
		link := netsim.Link{Delay: ms}
		if !strings.HasSuffix(t.Name(), "/streams") { // a stream has no MTU
			link.MTU = ipv6MinMTU - headers
		}
		dialer := serve(t, new(speedtest.Server), symmetric(link))
		res := succeed(t, speedtest.Config{Mode: speedtest.UDP, Direction: speedtest.Bidirectional, Duration: time.Second}, dialer)
		if res.Settings.PayloadSize != 1152 || res.Upload.Receiver.Lost+res.Download.Receiver.Lost != 0 || res.Findings != nil {
			t.Errorf("%+v found %v", res.Settings, res.Findings)
		}
	})
}
