package sock

import (
	"bytes"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func option(t *testing.T, c syscall.Conn, level, name int) (value int) {
	t.Helper()
	must(t, control(c, func(fd descriptor) (err error) {
		value, err = unix.GetsockoptInt(fd, level, name)
		return err
	}))
	return value
}

func TestCappedBufferNamesTheSetting(t *testing.T) {
	if max(sendBuffer().ceiling(), receiveBuffer().ceiling()) >= maxBuffer {
		t.Skip("this system caps no buffer")
	}
	c := udpSocket(t, "udp4")
	for setting, err := range map[string]error{"wmem_max": SetBuffers(c, maxBuffer, 0), "rmem_max": SetBuffers(c, 0, maxBuffer)} {
		if err == nil || !strings.Contains(err.Error(), "net.core."+setting) {
			t.Errorf("over %s: %v", setting, err)
		}
	}
}

// Linux 6.1 leaves the clamp as it is. Newer kernels may raise it when data arrives.
func TestABufferSetAfterTheHandshakeOpensTheWindow(t *testing.T) {
	size := min(receiveBuffer().ceiling(), 2<<20)
	client, server := tcpPair(t)
	must(t, SetBuffers(Find(server), 0, size))
	if clamp := option(t, Find(server), unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP); clamp < size {
		t.Errorf("a buffer of %d has its window clamped to %d", size, clamp)
	}
	widest, piece := 0, make([]byte, 32<<10)
	for range 512 {
		_, err := client.Write(piece)
		must(t, err)
		_, err = io.ReadFull(server, piece)
		must(t, err)
		must(t, control(client, func(fd descriptor) error {
			info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			widest = max(widest, int(info.Snd_wnd))
			return err
		}))
	}
	if widest == 0 {
		t.Skip("this kernel does not tell the peer's window")
	}
	if widest < size*3/4 {
		t.Errorf("a buffer of %d gave a window of %d", size, widest)
	}
}

func TestTheLargestBuffersAreKnownInANamespace(t *testing.T) {
	runtime.LockOSThread() // the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("a network namespace needs root:", err)
	}
	c := udpSocket(t, "udp4")
	send, receive := MaxBuffers()
	must(t, SetBuffers(c, send, receive))
	if SetBuffers(c, send+1, 0) == nil || SetBuffers(c, 0, receive+1) == nil {
		t.Errorf("%d and %d are not the largest", send, receive)
	}
}

func TestCongestion(t *testing.T) {
	c, _ := tcpPair(t)
	must(t, SetCongestion(c, "reno")) // every kernel allows it
	if got := TCPPath(c).Congestion; got != "reno" {
		t.Errorf("congestion control %q", got)
	}
	for _, name := range []string{"", "reno\x00x", strings.Repeat("x", 16)} {
		if err := SetCongestion(c, name); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), ": reno") {
			t.Errorf("%q: %v, want the available ones", name, err)
		}
	}
}

func TestTOSOnEachFamily(t *testing.T) {
	for _, network := range []string{"udp4", "udp6"} {
		t.Run(network, func(t *testing.T) {
			c := udpSocket(t, network)
			must(t, SetTOS(c, 0xb8))
			if got := option(t, c, unix.IPPROTO_IP, unix.IP_TOS); got != 0xb8 {
				t.Errorf("TOS %#x", got)
			}
			if network == "udp6" && option(t, c, unix.IPPROTO_IPV6, unix.IPV6_TCLASS) != 0xb8 {
				t.Error("the traffic class was not set")
			}
		})
	}
}

func TestUnixSocketsHaveNoIPOptions(t *testing.T) {
	c, err := net.ListenUnix("unix", &net.UnixAddr{Name: t.TempDir() + "/s"})
	must(t, err)
	defer c.Close()
	for _, err := range []error{SetTOS(c, 4), SetCongestion(c, "reno"), SetDontFragment(c)} {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want unsupported", err)
		}
	}
}

func TestTCPPathShowsAStalledReceiver(t *testing.T) {
	client, server := tcpPair(t)
	written := make(chan error)
	go func() {
		_, err := client.Write(make([]byte, 32<<20))
		written <- err
	}()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if limited := TCPPath(client).ReceiveWindowLimited; limited != nil && *limited > 0 {
			break
		}
		if time.Since(start) > 10*time.Second {
			t.Fatal("never limited by the receive window")
		}
	}
	_, err := io.CopyN(io.Discard, server, 32<<20)
	must(t, errors.Join(err, <-written))

	p := TCPPath(client)
	if p.Protocol != "tcp" || p.RTT <= 0 || p.MinRTT > time.Second || p.Window <= 0 || *p.Busy < *p.ReceiveWindowLimited {
		t.Errorf("path %+v", p)
	}
	client.Close()
	if TCPPath(client) != nil {
		t.Error("a closed socket has figures")
	}
}

func TestBothEndsKnowWhatWaitsBehindAGap(t *testing.T) {
	const size = 536 // a receiver's first guess at the segment size
	// It drops the segments whose payload is not zeros.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 100},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	var sacked, held int64
	// A pause between the writes can join them, or let the lost one time out first.
	for range 20 {
		sender, far := tcpPair(t)
		receiver := far.(*net.TCPConn)
		must(t, control(receiver, func(fd descriptor) error {
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
		}))
		if before := StateOf(receiver); before == nil || before.Held != 0 {
			t.Fatalf("with no gap: %+v", before)
		}
		for _, fill := range []byte{1, 0} {
			_, err := sender.Write(bytes.Repeat([]byte{fill}, size))
			must(t, err)
		}
		time.Sleep(10 * time.Millisecond)
		if sacked, held = StateOf(sender).Sacked, StateOf(receiver).Held; sacked == size && held == size {
			return
		}
	}
	t.Errorf("the sender has %d bytes and the receiver %d, want %d", sacked, held, size)
}
