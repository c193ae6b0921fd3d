package speedtest_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/testlines"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

// BenchmarkTransport uploads b.N frames over each transport, after a bare loop has
// moved as many writes of the same size over a line of the same kind. x-bare is
// our delivered rate as a share of the loop's. An op is a frame, so allocs/op
// beyond bare-allocs/op are ours.
func BenchmarkTransport(b *testing.B) {
	for _, k := range testlines.All {
		payload := 128 << 10
		if k.Datagrams {
			payload = testlines.Datagram - frame.HeaderSize
		}
		for _, verify := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/verify=%v", k.Name, verify), func(b *testing.B) { benchBeside(b, k, payload, verify) })
		}
	}
}

// BenchmarkPipe is [BenchmarkTransport] for net.Pipe at other sizes. That line is
// little more than a copy, so it shows our cost for each frame.
func BenchmarkPipe(b *testing.B) {
	pipe := testlines.All[slices.IndexFunc(testlines.All, func(k testlines.Transport) bool { return k.Name == "Pipe" })]
	for _, kib := range []int{1, 32, 64, 96, 128, 192, 255} {
		b.Run(fmt.Sprint(kib, "KiB"), func(b *testing.B) { benchBeside(b, pipe, kib<<10, false) })
	}
}

func benchBeside(b *testing.B, k testlines.Transport, payload int, verify bool) {
	bare := benchBare(b, k, payload, verify)
	res := linetest.Benchmark(b, k.Serve(b), speedtest.Config{PayloadSize: payload, Verify: verify})
	b.ReportMetric(bare.bytesPerSecond/1e6, "bare-MB/s")
	b.ReportMetric(float64(bare.allocations/uint64(b.N)), "bare-allocs/op")
	b.ReportMetric(float64(res.Upload.Rate)/8/bare.bytesPerSecond, "x-bare")
}

// BenchmarkDial times a dial, the first reply and the close.
func BenchmarkDial(b *testing.B) {
	for _, k := range testlines.All {
		b.Run(k.Name, func(b *testing.B) { linetest.BenchmarkDial(b, k.Serve(b)) })
	}
}

type benchFigures struct {
	bytesPerSecond float64 // of payload, as ours are counted
	allocations    uint64
}

func benchBare(b *testing.B, k testlines.Transport, payload int, verify bool) benchFigures {
	client, server, err := k.Pairs(b)()
	if err != nil {
		b.Fatal(err)
	}
	block, buf := make([]byte, frame.HeaderSize+payload), make([]byte, 256<<10)
	rand.Read(block)
	var before, after runtime.MemStats
	var writing sync.WaitGroup
	received := make(chan struct{})
	defer writing.Wait()
	defer client.Close()
	defer server.Close()
	defer close(received)

	runtime.ReadMemStats(&before)
	began := time.Now()
	writing.Go(func() { benchWrite(client, block, b.N, k.Datagrams, received) })
	read := benchReadStream
	if k.Datagrams {
		read = benchReadDatagrams
	}
	blocks, err := read(server, buf, block, b.N, verify)
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	if err != nil {
		b.Fatalf("the bare loop: %v", err)
	}
	return benchFigures{float64(blocks) * float64(payload) / took.Seconds(), after.Mallocs - before.Mallocs}
}

// benchWrite writes block n times. Datagrams may be lost, so after those it marks
// the end with a short one, until that has been received.
func benchWrite(line transport.Line, block []byte, n int, datagrams bool, received <-chan struct{}) {
	for range n {
		if _, err := line.Write(block); err != nil {
			line.Close() // which fails the reader
			return
		}
	}
	for datagrams {
		_, _ = line.Write(block[:1])
		select {
		case <-received:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

var errBenchDamage = errors.New("the bytes differ")

func benchReadStream(line transport.Line, buf, block []byte, n int, verify bool) (blocks int, err error) {
	for at := 0; blocks < n; {
		size, err := line.Read(buf)
		if err != nil {
			return blocks, err
		}
		for got := buf[:size]; len(got) > 0; {
			piece := min(len(got), len(block)-at)
			if verify && !bytes.Equal(got[:piece], block[at:at+piece]) {
				return blocks, errBenchDamage
			}
			if got, at = got[piece:], at+piece; at == len(block) {
				blocks, at = blocks+1, 0
			}
		}
	}
	return blocks, nil
}

func benchReadDatagrams(line transport.Line, buf, block []byte, _ int, verify bool) (blocks int, err error) {
	for ; ; blocks++ {
		size, err := line.Read(buf)
		if err != nil || size == 1 {
			return blocks, err
		}
		if verify && !bytes.Equal(buf[:size], block) {
			return blocks, errBenchDamage
		}
	}
}
