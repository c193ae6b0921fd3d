package quic

import (
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/transport"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents for one
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// leave takes all but n bytes of the listener's budget.
func (w *world) leave(t *testing.T, n int64) {
	t.Helper()
	b := w.ln.(*listener).gate.budget
	b.mu.Lock()
	rest := b.limit - b.total.bytes
	b.mu.Unlock()
	if !(&lease{budget: b}).take(rest - n) {
		t.Fatal("the budget is too small")
	}
}

// pour writes to line until that fails.
func pour(line transport.Line) {
	size := 64 << 10
	if d, ok := line.(transport.DatagramLine); ok {
		size = d.MaxDatagramSize()
	}
	for b, err := make([]byte, size), error(nil); err == nil; {
		_, err = line.Write(b)
	}
}

// Each case speeds up for as long as it would need to hold several megabytes, and
// then stops reading or acknowledging.
func TestStalledTransfersHoldNoMoreThanTheBudget(t *testing.T) {
	const room = 1 << 20
	for _, c := range []struct {
		name   string
		mode   Mode
		upload bool
	}{
		{"stream upload", Streams, true},
		{"stream download", Streams, false},
		{"datagram download", Datagrams, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				client, server := connect(t, w.dialer(c.mode), w.ln)
				w.leave(t, spare+room)
				from, to := transport.Line(server), client
				if c.upload {
					from, to = to, from
				}
				before := liveHeap()
				go pour(from)
				b, read := make([]byte, 64<<10), 0
				for start := time.Now(); time.Since(start) < 7*rtt; {
					n, err := to.Read(b)
					must(t, err)
					read += n
				}
				allowed := int64(room + connectionCost)
				if c.upload {
					allowed += dataCost(firstWindow)
					time.Sleep(3 * rtt)
					client.Close()
				} else {
					go func() { _, _ = io.Copy(io.Discard, to) }() // until it is closed
					w.dropEvery.Store(1)
				}
				time.Sleep(time.Second)
				if held := liveHeap() - before; held > allowed || read < room/2 {
					t.Errorf("%d bytes are held, of %d allowed, after %d were read", held, allowed, read)
				}
			})
		})
	}
}

func TestStreamsBeyondTheBudgetEndTheirConnection(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Streams)
		connect(t, d, w.ln)
		w.leave(t, streamBuffers)
		connect(t, d, w.ln)
		line, err := d.Dial(t.Context())
		must(t, err)
		defer line.Close()
		write(t, line, "one too many")
		must(t, line.(net.Conn).SetReadDeadline(time.Now().Add(time.Second)))
		if _, err := line.Read(make([]byte, 1)); measure.CodeOf(err) != measure.Busy {
			t.Errorf("got %v", err)
		}
	})
}

func TestDatagramEndsAConnectionForStreams(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		client, _ := connect(t, w.dialer(Streams), w.ln)
		must(t, connOf(client).SendDatagram([]byte{0}))
		time.Sleep(2 * rtt)
		if !ended(connOf(client)) {
			t.Error("it is still open")
		}
	})
}

func TestInboxGrowsOnlyWithinTheBudget(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		client, server := connect(t, w.dialer(Datagrams), w.ln)
		w.leave(t, spare+firstInbox*datagramCost)
		trickle(t, client, 100)
		if dropped := dropsOf(server); dropped != 100-2*firstInbox {
			t.Errorf("dropped %d", dropped)
		}
	})
}

func TestChargeCoversStreamsOpenedByOnePacket(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		client, _ := connect(t, w.dialer(Streams), w.ln)
		var last io.Writer
		for range maxStreams - 1 {
			stream, err := connOf(client).OpenStream()
			must(t, err)
			last = stream
		}
		before := liveHeap()
		write(t, last, "this opens them all")
		time.Sleep(rtt)
		if each := (liveHeap() - before) / maxStreams; each > streamCost || each < streamCost/2 {
			t.Errorf("a stream takes %d bytes, and is charged %d", each, streamCost)
		}
	})
}

func TestIdleListenerDoesNotHoldBackSlowStart(t *testing.T) {
	for _, upload := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			client, server := connect(t, w.dialer(Streams), w.ln)
			from, to := transport.Line(server), client
			if upload {
				from, to = to, from
			}
			go pour(from)
			start := time.Now()
			_, err := io.CopyN(io.Discard, to, 4<<20)
			if took := time.Since(start); err != nil || took > 9*rtt {
				t.Errorf("upload %t: took %v: %v", upload, took, err)
			}
		})
	}
}
