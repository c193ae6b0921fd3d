package splice

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// pair returns two connected sockets, whose calls fail if the test hangs.
func pair(t testing.TB, network string) (near, far net.Conn) {
	// An empty address gives a Unix socket an unused abstract name.
	ln := must(net.Listen(network, map[string]string{"tcp": "127.0.0.1:0"}[network]))
	defer ln.Close()
	near, far = must(net.Dial(network, ln.Addr().String())), must(ln.Accept())
	for _, c := range []net.Conn{near, far} {
		_ = c.SetDeadline(time.Now().Add(30 * time.Second))
		t.Cleanup(func() { _ = c.Close() })
	}
	return near, far
}

func fast(t testing.TB, line net.Conn) *conn {
	c := New(line, Options{}).(*conn)
	t.Cleanup(c.Release)
	return c
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

var networks = []string{"tcp", "unix"}

func TestDiscardDropsExactlyWhatItSays(t *testing.T) {
	data := noise(4 << 20)
	for _, network := range networks {
		t.Run(network, func(t *testing.T) {
			near, far := pair(t, network)
			c := fast(t, near)
			go func() {
				_, _ = far.Write(data)
				_ = far.Close()
			}()
			random := rand.New(rand.NewPCG(1, 1))
			for rest := data; len(rest) > 0; {
				limit := 1 + random.IntN(1<<random.IntN(20))
				n, err := c.Discard(limit)
				if err != nil || n < 1 || n > limit {
					t.Fatalf("discarded %d of %d bytes: %v", n, limit, err)
				}
				rest = rest[n:]
				got := make([]byte, min(len(rest), 48))
				if _, err := io.ReadFull(c, got); err != nil || !bytes.HasPrefix(rest, got) {
					t.Fatalf("%d bytes from the end, read %x, %v", len(rest), got, err)
				}
				rest = rest[len(got):]
			}
			if n, err := c.Discard(1); n != 0 || !errors.Is(err, io.EOF) {
				t.Errorf("at the end: %d, %v", n, err)
			}
			if c.Retreat() != nil || len(c.scratch) > 32<<10 || (c.scratch == nil) != (network == "tcp") {
				t.Errorf("ended with a buffer of %d bytes, and retreat %v", len(c.scratch), c.Retreat())
			}
		})
	}
}

func TestNothingIsAllocated(t *testing.T) {
	for _, network := range networks {
		near, far := pair(t, network)
		from, to := fast(t, far), fast(t, near)
		buffers := [][]byte{make([]byte, 48), make([]byte, 1000)}
		if n := testing.AllocsPerRun(100, func() {
			if err := from.WriteBuffers(buffers); err != nil {
				t.Fatal(err)
			}
			must(io.ReadFull(to, buffers[0]))
			for left := 1000; left > 0; {
				left -= must(to.Discard(left))
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", network, n)
		}
	}
}

func TestWriteBuffersResumesPartialWrites(t *testing.T) {
	data := noise(2 << 20)
	for _, network := range networks {
		near, far := pair(t, network)
		_ = near.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(64 << 10)
		var buffers [][]byte
		random, rest := rand.New(rand.NewPCG(1, 1)), data
		for range 3 * maxIovecs {
			n := 1 + random.IntN(500)
			buffers, rest = append(buffers, rest[:n]), rest[n:]
		}
		var got []byte
		var reading sync.WaitGroup
		reading.Go(func() { got, _ = io.ReadAll(far) })
		err := fast(t, near).WriteBuffers(append(buffers, rest))
		_ = near.Close()
		if reading.Wait(); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%s: %d bytes arrived of %d, or the wrong ones: %v", network, len(got), len(data), err)
		}
	}
}

func TestTailBelowTheMarkIsDelivered(t *testing.T) {
	near, far := pair(t, "tcp")
	c := fast(t, near)
	for _, delay := range []time.Duration{0, maxWait / 2, maxWait, 20 * maxWait} {
		// As if a gigabyte had just come.
		c.mark.bytes, c.mark.since = 1<<30, time.Now().Add(-rateWindow)
		c.mark.beforeWait()
		if c.mark.wanted < minMark {
			t.Fatalf("the mark was raised only to %d", c.mark.wanted)
		}
		time.AfterFunc(delay, func() { _, _ = far.Write([]byte("tail")) })
		if n, err := c.Discard(100); n != 4 || err != nil {
			t.Fatalf("a tail sent after %v: %d, %v", delay, n, err)
		}
	}
	c.mark.bytes, c.mark.since = 1<<20, time.Now().Add(-rateWindow)
	c.mark.beforeWait()
	_ = c.reader.raw.Control(func(fd uintptr) {
		if got := must(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT)); got != 1 {
			t.Errorf("at a low rate the mark is %d", got)
		}
	})
	if New(near, Options{KeepBuffer: true}).(*conn).mark != nil {
		t.Error("a mark would grow a buffer that must be kept")
	}
}

func TestFailuresAreReported(t *testing.T) {
	for _, network := range networks {
		near, _ := pair(t, network)
		c := fast(t, near)
		time.AfterFunc(time.Millisecond, func() { _ = near.Close() })
		if _, err := c.Discard(1); !errors.Is(err, net.ErrClosed) {
			t.Errorf("%s, closed while waiting: %v", network, err)
		}
	}
	near, far := pair(t, "tcp")
	c := fast(t, near)
	_ = far.(*net.TCPConn).SetLinger(0)
	_ = far.Close()
	if _, err := c.Discard(1); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("discarding after a reset: %v", err)
	}
	if err := c.WriteBuffers([][]byte{{1}}); !errors.Is(err, unix.EPIPE) {
		t.Errorf("writing after a reset: %v", err)
	}
}

func TestOnlyBareStreamSocketsHaveFastPaths(t *testing.T) {
	tcp, _ := pair(t, "tcp")
	local, _ := pair(t, "unix")
	pipe, _ := net.Pipe()
	for _, line := range []io.ReadWriter{struct{ *net.TCPConn }{tcp.(*net.TCPConn)}, struct{ *net.UnixConn }{local.(*net.UnixConn)}, pipe} {
		if New(line, Options{}) != nil {
			t.Errorf("%T has them", line)
		}
	}
}

func BenchmarkDiscard(b *testing.B) {
	for _, network := range networks {
		b.Run(network, func(b *testing.B) {
			near, far := pair(b, network)
			from, to, body := fast(b, far), fast(b, near), make([]byte, 1<<20)
			go func() {
				for err := error(nil); err == nil; {
					err = from.WriteBuffers([][]byte{body})
				}
			}()
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				for left := len(body); left > 0; {
					left -= must(to.Discard(left))
				}
			}
		})
	}
}
