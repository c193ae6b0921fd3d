package udp

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func exclusive(t *testing.T, socket *net.UDPConn) (*Exclusive, *Conn) {
	t.Helper()
	x := &Exclusive{UDPConn: socket}
	conn := Adopt(x, Options{Coalesce: true})
	t.Cleanup(func() { x.Close() })
	if _, ok := conn.descriptor.(*unpolled); !ok {
		t.Fatal("the socket stayed in the poller")
	}
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	return x, conn
}

func exclusivePair(t *testing.T) (client, server *Conn) {
	t.Helper()
	socket := listen(t, "udp", "127.0.0.1:0")
	_, client = exclusive(t, dial(t, addrOf(socket)))
	_, server = exclusive(t, socket)
	return client, server
}

func TestExclusiveCloseFreesTheReaderAndEveryDescriptor(t *testing.T) {
	files := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	listen(t, "udp", "127.0.0.1:0") // starts the poller, which has descriptors of its own
	before, socket := files(), listen(t, "udp", "127.0.0.1:0")
	x, conn := exclusive(t, socket)
	conn.descriptor.(*unpolled).readable.pause(time.Microsecond)
	reader := Adopt(x, Options{}).NewReader(1, maxLength) // as a second server would

	must(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := reader.Read(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	var closing sync.WaitGroup
	closing.Go(func() { time.Sleep(10 * time.Millisecond); x.Close() })
	_, readErr := reader.Read()
	closing.Wait()
	for _, err := range []error{readErr, conn.NewWriter(Peer{Addr: addrOf(socket)}).Write([]byte{1}, 1), x.Close()} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
	if after := files(); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}

func TestExclusiveReaderHearsOfARefusal(t *testing.T) {
	_, client := exclusive(t, dial(t, netip.MustParseAddrPort(testpeer.Loopback(testpeer.Port(t)))))
	time.AfterFunc(10*time.Millisecond, func() { _ = client.NewWriter(Peer{}).Write([]byte{1}, 1) })
	if _, err := client.NewReader(1, maxLength).Read(); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}

// Loopback UDP never fills a send buffer, so a Unix socket stands in.
func TestABlockedWriterMissesNoRoom(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	defer unix.Close(fds[1])
	file := os.NewFile(uintptr(fds[0]), "socket")
	raw, err := file.SyscallConn()
	must(t, err)
	socket := newUnpolled(raw)
	must(t, file.Close())
	defer socket.Close()
	must(t, socket.writable.epoll.SetReadDeadline(time.Now().Add(patience)))
	block := make([]byte, 1<<20)
	write := func(fd uintptr) bool { _, err := unix.Write(int(fd), block); return err == nil }
	drain := func() {
		buf := make([]byte, 1<<20)
		for err := error(nil); err == nil; {
			_, err = unix.Read(fds[1], buf)
		}
	}
	for round := range 20 {
		for write(uintptr(socket.fd)) {
		}
		// The room comes during the wait, or just before the watch is turned on.
		var draining sync.WaitGroup
		tries := 0
		must(t, socket.Write(func(fd uintptr) bool {
			done := write(fd)
			if tries++; tries == 1 && round%2 == 1 {
				drain()
			} else if tries == 1 {
				draining.Go(func() { time.Sleep(time.Millisecond); drain() })
			}
			return done
		}))
		if draining.Wait(); socket.writable.on {
			t.Fatal("the watch stayed on")
		}
	}
}

// flood reads bursts, each after it has been sent, and returns how long after its
// write each datagram that was read after a pause is said to have arrived.
func flood(t *testing.T, client, server *Conn, enough func(bursts, paused int) bool) (lateness []time.Duration) {
	writer, reader := client.NewWriter(Peer{}), server.newBatches(16, maxLength)
	var written [40]time.Time
	for burst := 0; !enough(burst, len(lateness)); burst++ {
		for i := range written {
			must(t, writer.Write([]byte{byte(burst), byte(i)}, 2))
			written[i] = time.Now()
		}
		for i := 0; i < len(written); {
			paused := reader.pauses
			messages, err := reader.read()
			must(t, err)
			if reader.pauses && len(messages) == len(reader.slots) {
				t.Fatal("it would pause with more to read")
			}
			for _, m := range messages {
				if !bytes.Equal(m.Data, []byte{byte(burst), byte(i)}) {
					t.Fatalf("got %v in place of datagram %d of burst %d", m.Data, i, burst)
				}
				if paused {
					lateness = append(lateness, m.Time.Sub(written[i]))
				}
				i++
			}
		}
	}
	return lateness
}

func TestPausesChangeNoCountAndNoArrivalTime(t *testing.T) {
	client, server := exclusivePair(t)
	if setOption(t, server, unix.SOL_SOCKET, unix.SO_RCVBUF, minFloodBuffer); server.receiveBuffer() < minFloodBuffer {
		t.Skip("net.core.rmem_max is too low for pauses")
	}
	lateness := flood(t, client, server, func(_, paused int) bool { return paused >= 500 })
	// On loopback a datagram arrives during its write.
	if slices.Sort(lateness); lateness[len(lateness)/2] > 0 {
		t.Errorf("the median arrival is %v after its write", lateness[len(lateness)/2])
	}
}

func TestASmallBufferIsNeverLeftToFill(t *testing.T) {
	client, server := exclusivePair(t)
	setOption(t, server, unix.SOL_SOCKET, unix.SO_RCVBUF, 100_000)
	if paused := flood(t, client, server, func(bursts, _ int) bool { return bursts == 200 }); len(paused) > 0 {
		t.Errorf("%d datagrams waited out a pause", len(paused))
	}
}

func TestOnlyAFloodThatFitsTheBufferIsLeftToGather(t *testing.T) {
	for _, c := range []struct {
		gap          time.Duration
		size, buffer int
		want         bool
	}{
		{10 * time.Microsecond, 64 << 10, 8 << 20, true},
		{2 * time.Microsecond, 64 << 10, 8 << 20, false},
		{10 * time.Microsecond, 1200, 4 << 20, true},
		{10 * time.Microsecond, 1200, 416 << 10, false},
		{100 * time.Microsecond, 64, 8 << 20, false},
		{10 * time.Microsecond, 64, 0, false},
	} {
		var g floodGauge
		now, buffer := time.Now(), func() int { return c.buffer }
		for range 5000 {
			now = now.Add(c.gap)
			g.add(now, 1, c.size, buffer)
		}
		if g.flooded != c.want {
			t.Errorf("%+v: got %v", c, g.flooded)
		}
		if g.add(now.Add(time.Second), 1, c.size, buffer); g.flooded {
			t.Errorf("%+v: still a flood after a silence", c)
		}
	}
}
