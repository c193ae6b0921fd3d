package udp

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func setOption(t *testing.T, c *Conn, level, option, value int) {
	t.Helper()
	must(t, c.raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), level, option, value)) }))
}

// A connected client hears only replies from the address that it dialled.
func TestRepliesLeaveFromTheAddressDialled(t *testing.T) {
	servers := []struct {
		network, addr string
		dialled       []string
	}{
		{"udp4", "0.0.0.0:0", []string{"127.0.0.1", "127.0.0.2"}},
		{"udp6", "[::]:0", []string{"::1"}},
		{"udp", "[::]:0", []string{"127.0.0.2", "::1", "127.0.0.1"}},
	}
	eachPath(t, func(t *testing.T, o Options) {
		for _, s := range servers {
			t.Run(s.network, func(t *testing.T) {
				socket := listen(t, s.network, s.addr)
				var server *Conn
				for _, host := range append(s.dialled, s.dialled...) {
					dialled := netip.MustParseAddr(host)
					client := New(dial(t, netip.AddrPortFrom(dialled, addrOf(socket).Port())), o)
					must(t, client.NewWriter(Peer{}).Write([]byte("hello"), 5))
					if server == nil { // the first datagram is queued before New
						server = New(socket, o)
					}
					from := readOne(t, server.NewReader(1, maxLength)).From
					if want := (Peer{Addr: addrOf(client.socket), Local: dialled}); from != want {
						t.Fatalf("from %v, want %v", from, want)
					}
					w, r := server.NewWriter(from), client.NewReader(4, maxLength)
					must(t, w.SetTOS(0x20))
					roundTrip(t, w, r, 5, 5)
					roundTrip(t, w, r, 1000, 100)
				}
			})
		}
	})
}

func TestLinkLocalAddressesKeepTheirInterface(t *testing.T) {
	lo, err := net.InterfaceByName("lo")
	must(t, err)
	want := netip.MustParseAddrPort("[fe80::1%" + strconv.Itoa(lo.Index) + "]:9000")
	for _, addr := range []netip.AddrPort{want, netip.MustParseAddrPort("[fe80::1%lo]:9000")} {
		w := New(listen(t, "udp", "127.0.0.1:0"), Options{}).NewWriter(Peer{Addr: addr, Local: addr.Addr()})
		if got := w.batch.name.get(); got != want {
			t.Errorf("peer %v became %v", addr, got)
		}
		if got := parseControl(w.control).local; got != want.Addr() {
			t.Errorf("source %v became %v", addr.Addr(), got)
		}
	}
}

func TestEachWriterHasItsOwnTOS(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
			t.Run(addr, func(t *testing.T) {
				receiver := New(listen(t, "udp", addr), Options{Portable: true})
				to := Peer{Addr: addrOf(receiver.socket)}
				if to.Addr.Addr().Is4() {
					setOption(t, receiver, unix.IPPROTO_IP, unix.IP_RECVTOS, 1)
				} else {
					setOption(t, receiver, unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1)
				}
				for _, sender := range []*Conn{New(dial(t, to.Addr), o), New(listen(t, "udp", "0.0.0.0:0"), o)} {
					marked, plain := sender.NewWriter(to), sender.NewWriter(to)
					must(t, marked.SetTOS(0xb8))
					must(t, marked.Write([]byte{0xb8, 0xb8}, 1))
					must(t, plain.Write([]byte{0}, 1))
					for range 3 {
						want, control := make([]byte, 1), make([]byte, 64)
						_, n, _, _, err := receiver.socket.ReadMsgUDP(want, control)
						must(t, err)
						_, data, _, err := unix.ParseOneSocketControlMessage(control[:n])
						must(t, err)
						if got := data[0] | data[len(data)-1]; got != want[0] { // a byte, or an int
							t.Errorf("TOS %#x, want %#x", got, want[0])
						}
					}
				}
			})
		}
	})
}

func TestRefusalIsReportedAndSurvived(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		// A socket that is connected elsewhere holds the port but refuses us.
		client, server := pair(t, "127.0.0.1:0", o)
		connect := func(to netip.AddrPort) {
			must(t, server.raw.Control(func(fd uintptr) {
				must(t, unix.Connect(int(fd), &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}))
			}))
		}
		connect(addrOf(server.socket))
		w, r := client.NewWriter(Peer{}), client.NewReader(2, maxLength)
		must(t, w.Write([]byte{1}, 1))
		if _, err := r.Read(); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("read: %v", err)
		}
		// The refusal of this one waits in the socket, and must not cost the next its turn.
		must(t, w.Write([]byte{1}, 1))
		connect(addrOf(client.socket))
		roundTrip(t, w, server.NewReader(2, maxLength), 30, 10)
		roundTrip(t, server.NewWriter(Peer{Addr: addrOf(client.socket)}), r, 30, 10)
	})
}

func TestRetreatResendsEverything(t *testing.T) {
	refusals := []struct {
		name, addr           string
		level, option, value int
	}{
		{"over the MTU", "[::1]:0", unix.IPPROTO_IPV6, unix.IPV6_MTU, 1280},
		{"no checksums", "127.0.0.1:0", unix.SOL_SOCKET, unix.SO_NO_CHECK, 1},
	}
	for _, c := range refusals {
		t.Run(c.name, func(t *testing.T) {
			client, server := pair(t, c.addr, Options{Coalesce: true})
			setOption(t, client, c.level, c.option, c.value)
			w, r := client.NewWriter(Peer{}), server.NewReader(8, maxLength)
			roundTrip(t, w, r, 10*1400+7, 1400)
			if err := w.Retreat(); err == nil || !strings.Contains(err.Error(), "1400-byte") {
				t.Fatalf("retreat: %v", err)
			}
			roundTrip(t, w, r, 2*maxMessages+1, 1)
		})
	}
}

func TestSegmentLimitFallsToWhatTheKernelTakes(t *testing.T) {
	client, server := pair(t, "127.0.0.1:0", Options{Coalesce: true})
	w := client.NewWriter(Peer{})
	w.batch.segments = 1000 // too many for any kernel, as 128 is for an old one
	roundTrip(t, w, server.NewReader(8, maxLength), 1000, 1)
	if w.batch.segments != oldMaxSegments || w.Retreat() != nil {
		t.Errorf("%d segments and retreat %v, want %d and none", w.batch.segments, w.Retreat(), oldMaxSegments)
	}
}

func TestDropsCountMessages(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		client, server := pair(t, "127.0.0.1:0", o)
		must(t, server.socket.SetReadBuffer(1))
		const writes, perWrite = 20, 10
		w := client.NewWriter(Peer{})
		for range writes {
			must(t, w.Write(make([]byte, perWrite*100), 100))
		}
		want := int64(writes * perWrite)
		if o.Coalesce {
			want = writes
		}
		var read, drops int64
		for r := server.NewReader(4, maxLength); read+drops < want; {
			messages, err := r.Read()
			if err != nil {
				t.Fatalf("%d read and %d dropped, of %d: %v", read, drops, want, err)
			}
			read += int64(len(messages))
			drops, _ = server.Drops()
		}
		if drops == 0 || read+drops != want {
			t.Errorf("%d read and %d dropped, of %d", read, drops, want)
		}
	})
}

func TestPathMTU(t *testing.T) {
	lo, err := net.InterfaceByName("lo")
	must(t, err)
	for addr, want := range map[string]int{"127.0.0.1:0": min(lo.MTU, maxLength) - 28, "[::1]:0": lo.MTU - 48} {
		t.Run(addr, func(t *testing.T) {
			client, server := pair(t, addr, Options{})
			if got, ok := client.PathMTU(); !ok || got != want {
				t.Errorf("got %d, %t; want %d", got, ok, want)
			}
			if _, ok := server.PathMTU(); ok {
				t.Error("an unconnected socket has a path")
			}
		})
	}
}

func TestTimeIsArrivalRatherThanRead(t *testing.T) {
	client, server := pair(t, "127.0.0.1:0", Options{})
	w, r := client.NewWriter(Peer{}), server.NewReader(2, 8)
	// The kernel starts to stamp packets a moment after it is first asked to.
	for range 100 {
		sent := time.Now()
		must(t, w.Write([]byte{1}, 1))
		time.Sleep(10 * time.Millisecond)
		read := time.Now()
		m := readOne(t, r)
		if m.Time.Before(sent.Add(-maxClockSlip)) || m.Time.After(time.Now()) || !strings.Contains(m.Time.String(), " m=") {
			t.Fatalf("sent at %v, arrived at %v", sent, m.Time)
		}
		if m.Time.Before(read) {
			return
		}
	}
	t.Error("every message had the time of its read")
}

func TestArrivalSurvivesClockSteps(t *testing.T) {
	const ms, day = time.Millisecond, 24 * time.Hour
	start := time.Now()
	wall := func(d time.Duration) int64 { return start.UnixNano() + int64(d) }
	clock := arrivalClock{now: start, wall: wall(0)}
	for _, c := range []struct {
		name                   string
		now, wall, stamp, want time.Duration
		drained                bool
	}{
		{"queued", 10 * ms, 10 * ms, 7 * ms, 7 * ms, true},
		{"older than the last", 20 * ms, 20 * ms, 5 * ms, 7 * ms, true},
		{"in the future", 30 * ms, 30 * ms, 35 * ms, 30 * ms, true},
		{"across a step forward", 40 * ms, day + 40*ms, 38 * ms, 40 * ms, false},
		{"still from before it", 50 * ms, day + 50*ms, 39 * ms, 50 * ms, true},
		{"after it", 60 * ms, day + 60*ms, day + 55*ms, 55 * ms, true},
		{"across a step back", 70 * ms, 70 * ms, day + 65*ms, 70 * ms, true},
		{"after that", 80 * ms, 80 * ms, 75 * ms, 75 * ms, true},
	} {
		clock.startBatch(start.Add(c.now), wall(c.wall), c.drained)
		if got := clock.arrival(wall(c.stamp)).Sub(start); got != c.want {
			t.Errorf("%s: arrived at %v, want %v", c.name, got, c.want)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	eachPath(t, func(t *testing.T, o Options) {
		socket := listen(t, "udp", "0.0.0.0:0")
		server := New(socket, o)
		client := New(dial(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), addrOf(socket).Port())), o)
		request, reply := client.NewWriter(Peer{}), server.NewWriter(Peer{})
		requests, replies := server.NewReader(4, maxLength), client.NewReader(4, maxLength)
		b := make([]byte, 1000)
		allocations := testing.AllocsPerRun(100, func() {
			must(t, request.Write(b, len(b)))
			reply.SetPeer(readOne(t, requests).From)
			must(t, reply.SetTOS(4))
			must(t, reply.Write(b, 100))
			for got := 0; got < len(b); {
				messages, err := replies.Read()
				must(t, err)
				for _, m := range messages {
					got += len(m.Data)
				}
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations for each exchange", allocations)
		}
	})
}
