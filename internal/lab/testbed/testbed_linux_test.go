package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits for what must happen.
const patience = time.Minute

// open returns a testbed, or skips the test where the host cannot make it.
func open(t *testing.T, config Config) *Testbed {
	t.Helper()
	bed, err := New(config)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS) || errors.Is(err, errNoNetem) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(bed.Close)
	return bed
}

// settled returns the link's counts once it knows the fate of so many packets up.
func settled(t *testing.T, bed *Testbed, sent int64) Counts {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		counts, err := bed.Counts()
		if err != nil {
			t.Fatal(err)
		}
		if counts.Up.Sent() >= sent || time.Since(start) > patience {
			return counts
		}
	}
}

func TestLinkCountsWhatItDoes(t *testing.T) {
	for _, backend := range []Backend{Relay, Netem} {
		t.Run(string(backend), func(t *testing.T) {
			const sent, delay = 100, 30 * time.Millisecond
			bed := open(t, Config{Backend: backend, Up: Link{Delay: delay, Loss: 0.3}})
			if bed.Server.Listening(0) {
				t.Error("listening before there is a socket")
			}
			server, client := sockets(t, bed)
			if !bed.Server.Listening(7) || !bed.Server.Listening(0) || bed.Server.Listening(8) || bed.Client.Listening(0) {
				t.Error("Listening is wrong")
			}

			start := time.Now()
			for range sent {
				if _, err := client.Write(nil); err != nil {
					t.Fatal(err)
				}
			}
			_ = server.SetDeadline(start.Add(patience))
			if _, err := server.Read(make([]byte, 1)); err != nil || time.Since(start) < delay {
				t.Fatalf("first datagram after %v: %v", time.Since(start), err)
			}
			counts := settled(t, bed, sent)
			if up := counts.Up; up.Sent() != sent || up.Lost < 5 || up.Lost > 60 || counts.Down != (Count{}) {
				t.Fatalf("counts %+v", counts)
			}
			for i := range counts.Up.Delivered - 1 {
				if _, from, err := server.ReadFromUDP(make([]byte, 1)); err != nil || from.IP.String() != ClientIP {
					t.Fatalf("datagram %d of %d: from %v, %v", i, counts.Up.Delivered, from, err)
				}
			}
		})
	}
}

// sockets returns a server's UDP socket on port 7, and a client's connected to it.
func sockets(t *testing.T, bed *Testbed) (server, client *net.UDPConn) {
	t.Helper()
	address := &net.UDPAddr{IP: net.ParseIP(ServerIP), Port: 7}
	if err := errors.Join(
		bed.Server.do(func() (err error) { server, err = net.ListenUDP("udp", address); return err }),
		bed.Client.do(func() (err error) { client, err = net.DialUDP("udp", nil, address); return err }),
	); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	return server, client
}

func TestFragmentsAreDroppedOneWay(t *testing.T) {
	const fits, fragments = MTU - 28, MTU - 27
	for _, backend := range []Backend{Relay, Netem} {
		for _, up := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/up=%v", backend, up), func(t *testing.T) {
				// The delay keeps the datagrams in order on netem too.
				server, client := sockets(t, open(t, Config{
					Backend: backend,
					Up:      Link{Delay: time.Millisecond, DropsFragments: up}, Down: Link{Delay: time.Millisecond, DropsFragments: !up},
				}))
				for _, size := range []int{fragments, fits} {
					_, upErr := client.Write(make([]byte, size))
					_, downErr := server.WriteTo(make([]byte, size), client.LocalAddr())
					if err := errors.Join(upErr, downErr); err != nil {
						t.Fatal(err)
					}
				}
				for receiver, drops := range map[*net.UDPConn]bool{server: up, client: !up} {
					_ = receiver.SetDeadline(time.Now().Add(patience))
					if n, err := receiver.Read(make([]byte, MTU)); err != nil || (n == fits) != drops {
						t.Errorf("the first datagram at %v has %d bytes: %v", receiver.LocalAddr(), n, err)
					}
				}
			})
		}
	}
}

func TestBundledDatagramsAreLostSingly(t *testing.T) {
	for _, backend := range []Backend{Relay, Netem} {
		t.Run(string(backend), func(t *testing.T) {
			const datagrams, size = 50, 1200
			bed := open(t, Config{Backend: backend, Up: Link{Loss: 0.5}})
			_, client := sockets(t, bed)
			if raw, err := client.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, size) })
			}
			if _, err := client.Write(make([]byte, datagrams*size)); err != nil {
				t.Fatal(err)
			}
			if up := settled(t, bed, datagrams).Up; up.Sent() != datagrams || up.Lost == 0 || up.Delivered == 0 {
				t.Errorf("counts %+v", up)
			}
		})
	}
}
