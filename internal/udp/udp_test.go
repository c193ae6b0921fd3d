package udp

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const patience = 10 * time.Second

func eachPath(t *testing.T, test func(*testing.T, Options)) {
	t.Run("batched", func(t *testing.T) { test(t, Options{}) })
	t.Run("coalesced", func(t *testing.T) { test(t, Options{Coalesce: true}) })
	t.Run("portable", func(t *testing.T) { test(t, Options{Portable: true}) })
}

func adopt(tb testing.TB, addr string, c *net.UDPConn, err error) *net.UDPConn {
	tb.Helper()
	if err != nil && strings.HasPrefix(addr, "[") {
		tb.Skip("no IPv6:", err)
	}
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	must(tb, c.SetDeadline(time.Now().Add(patience)))
	return c
}

func listen(tb testing.TB, network, addr string) *net.UDPConn {
	tb.Helper()
	c, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
	return adopt(tb, addr, c, err)
}

func dial(tb testing.TB, to netip.AddrPort) *net.UDPConn {
	tb.Helper()
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	return adopt(tb, to.String(), c, err)
}

func addrOf(c *net.UDPConn) netip.AddrPort {
	addr := c.LocalAddr().(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func pair(tb testing.TB, addr string, o Options) (client, server *Conn) {
	tb.Helper()
	socket := listen(tb, "udp", addr)
	return New(dial(tb, addrOf(socket)), o), New(socket, o)
}

func readOne(tb testing.TB, r *Reader) Message {
	tb.Helper()
	messages, err := r.Read()
	must(tb, err)
	if len(messages) != 1 {
		tb.Fatalf("read %d messages, want 1", len(messages))
	}
	return messages[0]
}

// roundTrip checks that a write arrives as exactly its datagrams.
func roundTrip(t *testing.T, w *Writer, r *Reader, size, segment int) {
	t.Helper()
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(segment)}).Read(sent)
	must(t, w.Write(sent, segment))
	want := slices.Collect(slices.Chunk(sent, segment))
	for seen := 0; seen < len(want); {
		messages, err := r.Read()
		if err != nil {
			t.Fatalf("%d bytes in datagrams of %d: after %d of %d: %v", size, segment, seen, len(want), err)
		}
		for _, m := range messages {
			for got := range slices.Chunk(m.Data, m.Segment) {
				if seen == len(want) || !bytes.Equal(got, want[seen]) {
					t.Fatalf("%d bytes in datagrams of %d: datagram %d, of %d bytes, is wrong", size, segment, seen, len(got))
				}
				seen++
			}
		}
	}
}

func TestDatagramsArriveAsWritten(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
			t.Run(addr, func(t *testing.T) {
				client, server := pair(t, addr, o)
				must(t, server.socket.SetReadBuffer(1<<20)) // Windows' default is 64 KiB
				w, r := client.NewWriter(Peer{}), server.NewReader(4, maxLength)
				random := rand.New(rand.NewPCG(1, 2))
				for range 100 {
					// Each write fits the receive buffer, even if Linux caps it at its default.
					segment := 1 + random.IntN(1<<random.IntN(14))
					roundTrip(t, w, r, 1+random.IntN(min(140*segment, 70_000)), segment)
				}
				if w.Retreat() != nil || w.Dropped() != 0 {
					t.Errorf("retreat %v and %d dropped, want neither", w.Retreat(), w.Dropped())
				}
			})
		}
	})
}

func TestOneWriterAnswersSeveralPeers(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		socket := listen(t, "udp", "127.0.0.1:0")
		server := New(socket, o)
		r, w := server.NewReader(1, maxLength), server.NewWriter(Peer{})
		for range 3 {
			client := New(dial(t, addrOf(socket)), o)
			must(t, client.NewWriter(Peer{}).Write([]byte("ping"), 4))
			from := readOne(t, r).From
			if want := (Peer{Addr: addrOf(client.socket)}); from != want {
				t.Fatalf("from %v, want %v", from, want)
			}
			w.SetPeer(from)
			must(t, w.Write([]byte("pong"), 100))
			if m := readOne(t, client.NewReader(1, maxLength)); string(m.Data) != "pong" || m.Segment != 4 || m.From != (Peer{}) {
				t.Fatalf("reply %+v", m)
			}
		}
	})
}

func TestTruncatedAndEmptyDatagrams(t *testing.T) {
	for _, o := range []Options{{}, {Portable: true}} {
		client, server := pair(t, "127.0.0.1:0", o)
		r := server.NewReader(1, 8)
		for _, size := range []int{9, 8, 0} {
			_, err := client.socket.Write(make([]byte, size))
			must(t, err)
			if m := readOne(t, r); len(m.Data) != min(size, 8) || m.Segment != len(m.Data) || m.Truncated != (size > 8) {
				t.Errorf("%+v: %d bytes read as %+v", o, size, m)
			}
		}
	}
}

func TestDeadlineAndCloseFreeRead(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		client, server := pair(t, "127.0.0.1:0", o)
		r := server.NewReader(2, maxLength)
		must(t, server.socket.SetReadDeadline(time.Now().Add(5*time.Millisecond)))
		if _, err := r.Read(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("past the deadline: %v", err)
		}
		must(t, server.socket.SetReadDeadline(time.Now().Add(patience)))
		roundTrip(t, client.NewWriter(Peer{}), r, 10, 10)

		time.AfterFunc(5*time.Millisecond, func() { server.socket.Close() })
		if _, err := r.Read(); !errors.Is(err, net.ErrClosed) {
			t.Fatalf("read after Close: %v", err)
		}
		if err := server.NewWriter(Peer{Addr: addrOf(client.socket)}).Write(make([]byte, 4), 2); !errors.Is(err, net.ErrClosed) {
			t.Fatalf("write after Close: %v", err)
		}
	})
}

func TestBadWritesFailWithoutRetreat(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		client, server := pair(t, "127.0.0.1:0", o)
		w := server.NewWriter(Peer{Addr: addrOf(client.socket)})
		if w.Write([]byte{1}, 0) == nil {
			t.Error("sent datagrams of size 0")
		}
		if w.Write(make([]byte, MaxPayload+1), MaxPayload+1) == nil {
			t.Error("sent a datagram that IPv4 cannot carry")
		}
		w.SetPeer(Peer{Addr: netip.MustParseAddrPort("127.0.0.1:0")})
		if w.Write(make([]byte, 1000), 10) == nil {
			t.Error("sent to port 0")
		}
		w.SetPeer(Peer{Addr: addrOf(client.socket)})
		roundTrip(t, w, client.NewReader(4, maxLength), 100, 10)
		if err := w.Retreat(); err != nil {
			t.Error("retreated:", err)
		}
	})
}

// BenchmarkLoopback reports what was delivered, with a sender running flat out.
func BenchmarkLoopback(b *testing.B) {
	for _, segment := range []int{1200, 64} {
		for _, o := range []Options{{Coalesce: true}, {Portable: true}} {
			b.Run(fmt.Sprintf("size=%d/portable=%t", segment, o.Portable), func(b *testing.B) {
				client, server := pair(b, "127.0.0.1:0", o)
				_ = server.socket.SetReadBuffer(4 << 20) // as far as the system allows
				w, r := client.NewWriter(Peer{}), server.NewReader(16, maxLength)
				batch := make([]byte, 4*min(128, MaxPayload/segment)*segment)
				stopped := make(chan struct{})
				go func() {
					defer close(stopped)
					for err := error(nil); err == nil; {
						err = w.Write(batch, segment)
					}
				}()
				b.SetBytes(int64(segment))
				b.ReportAllocs()
				b.ResetTimer()
				for got := 0; got < b.N; {
					messages, err := r.Read()
					must(b, err)
					for _, m := range messages {
						got += len(m.Data) / segment
					}
				}
				b.StopTimer()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds()/1e6, "Mpackets/s")
				client.socket.Close()
				<-stopped
			})
		}
	}
}
