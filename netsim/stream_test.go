package netsim_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// carry writes data to one end and closes it, and returns all that the other reads.
func carry(t *testing.T, from, to net.Conn, data []byte) []byte {
	t.Helper()
	go func() {
		write(t, from, data)
		from.Close()
	}()
	defer to.Close()
	got, err := io.ReadAll(to)
	wantError(t, "ReadAll", err, nil)
	return got
}

func TestStreamIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
		a, b = newPath(t, netsim.Config{}).Pipe()
		return a, b, func() { a.Close(); b.Close() }, nil
	})
}

func TestStreamFillsTheLinkAndNoMore(t *testing.T) {
	for _, rate := range []stats.Rate{8e3, 1e6, 1e8} {
		virtual(t, rate.String(), func(t *testing.T) {
			client, server := newPath(t, netsim.Config{Up: netsim.Link{Rate: rate, Delay: 300 * ms}}).Pipe()
			start, data := time.Now(), noise(int(rate/8))
			want(t, "intact", bytes.Equal(carry(t, client, server, data), data), true)
			want(t, "time", time.Since(start), 1300*ms)
		})
	}
}

func TestDeepBufferTakesAllAtOnceAndForwardsSmoothly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := newPath(t, netsim.Config{Down: netsim.Link{Rate: 10 * mbit, SendBuffer: 16 << 20}}).Pipe()
		start := time.Now()
		write(t, server, make([]byte, 16<<20))
		server.Close()
		want(t, "time to write", time.Since(start), 0)
		var total int64
		for second := 1; second <= 14; second++ {
			_ = client.SetReadDeadline(start.Add(time.Duration(second) * time.Second))
			n, err := io.Copy(io.Discard, client)
			total += n
			if second < 14 {
				wantError(t, "Read", err, os.ErrDeadlineExceeded)
				wantNear(t, "bytes in a second", n, 1_250_000, 1250)
			}
		}
		want(t, "total", total, 16<<20)
	})
}

func TestFaultsOnAStream(t *testing.T) {
	data := noise(100_000)
	run := func(t *testing.T, link netsim.Link) ([]byte, netsim.Counts) {
		link.Rate, link.Delay = mbit, 20*ms
		path := newPath(t, netsim.Config{Up: link, Down: netsim.Link{Delay: 10 * ms}})
		client, server := path.Pipe()
		got := carry(t, client, server, data)
		up, _ := path.Counts()
		want(t, "delivered bytes", up.DeliveredBytes, int64(len(data)))
		want(t, "visible faults", up.Lost+up.Reordered+up.Duplicated+up.Oversize, 0)
		return got, up
	}
	virtual(t, "only delay it", func(t *testing.T) {
		got, up := run(t, netsim.Link{Loss: 0.2, Reorder: 0.2, Jitter: 10 * ms})
		want(t, "intact", bytes.Equal(got, data), true)
		wantNear(t, "retransmits", up.Retransmits, up.Sent/4, 64)
	})
	virtual(t, "corruption shows", func(t *testing.T) {
		got, up := run(t, netsim.Link{Corrupt: 0.1})
		var changed int64
		for i := range got {
			if got[i] != data[i] {
				changed++
			}
		}
		want(t, "changed bytes", changed, up.Corrupted)
		wantNear(t, "corrupted", up.Corrupted, up.Sent/10, 35)
	})
	virtual(t, "total loss is silence", func(t *testing.T) {
		client, server := newPath(t, netsim.Config{Up: netsim.Link{Loss: 1}}).Pipe()
		write(t, client, data)
		client.Close()
		_ = server.SetDeadline(time.Now().Add(time.Hour))
		_, err := server.Read(make([]byte, 1))
		wantError(t, "Read", err, os.ErrDeadlineExceeded)
	})
}

func TestLoadDelaysOtherLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Up: netsim.Link{Rate: 10 * mbit, Queue: 500 * ms, Delay: 10 * ms}})
		probe := func(from, to net.Conn) time.Duration {
			start := time.Now()
			write(t, from, make([]byte, 10))
			_, _ = to.Read(make([]byte, 10))
			return time.Since(start)
		}
		wantNear(t, "idle", probe(path.Pipe()), 10*ms, ms)
		load, sink := path.Pipe()
		defer load.Close()
		defer sink.Close()
		go func() { _, _ = load.Write(make([]byte, 16<<20)) }()
		go func() { _, _ = io.Copy(io.Discard, sink) }()
		time.Sleep(time.Second)
		wantNear(t, "stream probe", probe(path.Pipe()), 510*ms, 3*ms)
		wantNear(t, "datagram probe", probe(path.DatagramPipe()), 510*ms, 3*ms)
	})
}

func TestWindowHoldsBackAWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Down: netsim.Link{Delay: time.Second}})
		client, server := path.Pipe()
		_ = client.SetWriteDeadline(time.Now().Add(time.Minute))
		n, err := client.Write(make([]byte, 8<<20))
		wantError(t, "Write", err, os.ErrDeadlineExceeded)
		wantNear(t, "bytes taken", int64(n), 1<<20, 128<<10)

		_ = client.SetWriteDeadline(time.Time{})
		server.Close()
		start := time.Now()
		_, err = client.Write(make([]byte, 1))
		wantError(t, "Write to a closed peer", err, syscall.EPIPE)
		want(t, "time for the close to arrive", time.Since(start), time.Second)
		up, _ := path.Counts()
		want(t, "unread", up.Unread, up.Sent)
	})
}

func TestHalfClose(t *testing.T) {
	client, server := newPath(t, netsim.Config{}).Pipe()
	wantError(t, "CloseWrite", client.(interface{ CloseWrite() error }).CloseWrite(), nil)
	_, err := server.Read(make([]byte, 1))
	want(t, "Read", err, io.EOF)
	want(t, "reply", string(carry(t, server, client, []byte("reply"))), "reply")
}

func TestListeners(t *testing.T) {
	for name, listen := range map[string]func(*netsim.Path) (net.Listener, transport.Dialer){
		"streams": (*netsim.Path).Listen, "datagrams": (*netsim.Path).ListenDatagrams,
	} {
		virtual(t, name, func(t *testing.T) {
			listener, dialer := listen(newPath(t, netsim.Config{Up: netsim.Link{Delay: ms}}))
			client, unaccepted := dial(t, dialer), dial(t, dialer)
			server, err := listener.Accept()
			wantError(t, "Accept", err, nil)
			_, datagrams := server.(transport.DatagramLine)
			want(t, "is a datagram line", datagrams, name == "datagrams")
			want(t, "address", server.RemoteAddr(), client.LocalAddr())
			want(t, "message", string(carry(t, client, server, []byte("hello"))), "hello")

			listener.Close()
			_, err = unaccepted.Read(make([]byte, 1))
			want(t, "Read of a line never accepted", err, io.EOF)
			_, err = listener.Accept()
			wantError(t, "Accept", err, net.ErrClosed)
			_, err = dialer.Dial(t.Context())
			wantError(t, "Dial", err, syscall.ECONNREFUSED)
		})
	}
}

func BenchmarkStream(b *testing.B) {
	for name, link := range map[string]netsim.Link{
		"perfect":      {},
		"50ms":         {Delay: 50 * ms},
		"50ms-2.5Gbit": {Delay: 50 * ms, Rate: 2500 * mbit},
	} {
		b.Run(name, func(b *testing.B) {
			client, server := newPath(b, netsim.Config{Up: link}).Pipe()
			const size = 128 << 10
			go func() {
				defer client.Close()
				block := make([]byte, size)
				for range b.N {
					_, _ = client.Write(block)
				}
			}()
			var total int64
			for buffer := make([]byte, size); total < int64(b.N)*size; {
				n, err := server.Read(buffer)
				if err != nil {
					b.Fatal(err)
				}
				total += int64(n)
			}
			b.ReportMetric(float64(stats.RateOf(total, b.Elapsed())/stats.GbitPerSecond), "Gbit/s")
		})
	}
}
