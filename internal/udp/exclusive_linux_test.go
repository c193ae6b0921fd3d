package udp

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func exclusive(t *testing.T, socket *net.UDPConn) (*Exclusive, *Conn) {
	t.Helper()
	x := &Exclusive{UDPConn: socket}
	conn := Adopt(x, Options{Coalesce: true})
	t.Cleanup(func() { x.Close() })
	if _, ok := conn.descriptor.(*unpolled); !ok {
		t.Fatal("the socket stayed in the poller")
	}
	must(t, conn.SetDeadline(time.Now().Add(patience)))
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
	reader := conn.NewReader(1, maxLength)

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
	gone := listen(t, "udp", "127.0.0.1:0")
	_, client := exclusive(t, dial(t, addrOf(gone)))
	gone.Close()
	time.AfterFunc(10*time.Millisecond, func() { _ = client.NewWriter(Peer{}).Write([]byte{1}, 1) })
	if _, err := client.NewReader(1, maxLength).Read(); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}

// Loopback UDP never fills a send buffer, so a Unix socket stands in.
func TestWatchMissesNoEventWhileItIsOff(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	var w watch
	must(t, w.open(fds[0], unix.EPOLLOUT))
	defer w.close()
	must(t, w.epoll.SetReadDeadline(time.Now().Add(patience)))
	block := make([]byte, 1<<20)
	write := func(fd uintptr) bool { _, err := unix.Write(int(fd), block); return err == nil }
	drain := func() {
		buf := make([]byte, 1<<20)
		for err := error(nil); err == nil; {
			_, err = unix.Read(fds[1], buf)
		}
	}
	for round := range 20 {
		for write(uintptr(fds[0])) {
		}
		// The room comes during the wait, or just before the watch is turned on.
		var draining sync.WaitGroup
		tries := 0
		must(t, w.until(func(fd uintptr) bool {
			done := write(fd)
			if tries++; tries == 1 && round%2 == 1 {
				drain()
			} else if tries == 1 {
				draining.Go(func() { time.Sleep(time.Millisecond); drain() })
			}
			return done
		}, false))
		if draining.Wait(); w.on {
			t.Fatal("the watch stayed on")
		}
	}
}

func TestPausesChangeNoCountAndNoArrivalTime(t *testing.T) {
	client, server := exclusivePair(t)
	writer, reader := client.NewWriter(Peer{}), server.NewReader(16, maxLength)
	watch := &server.descriptor.(*unpolled).readable
	paused := func() bool { return watch.sleeper != nil }

	// Each burst fits a default buffer, and is read only after it has been sent.
	var lateness []time.Duration
	var written [40]time.Time
	for number := uint64(0); len(lateness) < 50*len(written); number += uint64(len(written)) {
		for i := range written {
			must(t, writer.Write(binary.BigEndian.AppendUint64(nil, number+uint64(i)), 8))
			written[i] = time.Now()
		}
		for i := 0; i < len(written); {
			messages, err := reader.Read()
			must(t, err)
			for _, m := range messages {
				if got := binary.BigEndian.Uint64(m.Data); got != number+uint64(i) {
					t.Fatalf("datagram %d came in place of %d", got, number+uint64(i))
				}
				if paused() {
					lateness = append(lateness, m.Time.Sub(written[i]))
				}
				i++
			}
		}
	}
	// On loopback a datagram arrives during its write.
	if slices.Sort(lateness); lateness[len(lateness)/2] > 0 {
		t.Errorf("the median arrival is %v after its write", lateness[len(lateness)/2])
	}
}

func TestOnlyAFloodThatFitsTheBufferIsLeftToGather(t *testing.T) {
	for _, c := range []struct {
		gap          time.Duration
		size, buffer int
		want         bool
	}{
		{10 * time.Microsecond, 64 << 10, 8 << 20, true},
		{10 * time.Microsecond, 64 << 10, 416 << 10, false},
		{10 * time.Microsecond, 1200, 208 << 10, true},
		{time.Microsecond, 64, 208 << 10, false},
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
