package linetest

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// A udpRelay has a socket for each client. Each field gives it a bug.
type udpRelay struct {
	upBuffer, downBuffer int
	// queue is the number of datagrams that may wait, in a relay that takes a tick for each.
	queue      int
	joins      bool
	lastClient bool
	// lifetime is how long a session lasts after its first reply.
	lifetime time.Duration
}

func (u udpRelay) start(tb testing.TB, target string) transport.Dialer {
	front, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { front.Close() })
	var last atomic.Pointer[netip.AddrPort]
	open := func(client netip.AddrPort) chan []byte {
		queue := make(chan []byte, cmp.Or(u.queue, 1000))
		back, err := net.Dial("udp", target)
		if err != nil {
			return queue
		}
		context.AfterFunc(tb.Context(), func() { back.Close() })
		go u.drain(back, queue)
		go func() {
			var expire sync.Once
			buf := make([]byte, cmp.Or(u.downBuffer, 64<<10))
			for n, err := back.Read(buf); n > 0 || err == nil; n, err = back.Read(buf) {
				if u.lifetime > 0 {
					expire.Do(func() { _ = back.SetReadDeadline(time.Now().Add(u.lifetime)) })
				}
				if u.lastClient {
					client = *last.Load()
				}
				_, _ = front.WriteToUDPAddrPort(buf[:n], client)
			}
		}()
		return queue
	}
	go func() {
		sessions, buf := map[netip.AddrPort]chan []byte{}, make([]byte, cmp.Or(u.upBuffer, 64<<10))
		for {
			n, client, err := front.ReadFromUDPAddrPort(buf)
			if n <= 0 && err != nil {
				break
			}
			if last.Store(&client); sessions[client] == nil {
				sessions[client] = open(client)
			}
			select {
			case sessions[client] <- bytes.Clone(buf[:n]):
			default:
			}
		}
		for _, queue := range sessions {
			close(queue)
		}
	}()
	return transport.UDP(front.LocalAddr().String())
}

func (u udpRelay) drain(back net.Conn, queue chan []byte) {
	for b := range queue {
		if u.joins || u.queue > 0 {
			time.Sleep(tick)
		}
		for u.joins && len(queue) > 0 {
			b = append(b, <-queue...)
		}
		_, _ = back.Write(b)
	}
}

func declaring(size int, start starter) starter {
	return func(tb testing.TB, target string) transport.Dialer {
		return transport.Datagrams(start(tb, target), size)
	}
}

var datagramBugs = []brokenRelay{
	{"Boundaries", "joins datagrams", udpRelay{joins: true}.start, []string{"never sent as one", "where each ends"}},
	{"Sizes", "cuts requests", udpRelay{upBuffer: 1024}.start, []string{"the target got a datagram of 1024 bytes that was cut from one of 1025"}},
	{"Sizes", "cuts replies", declaring(9000, udpRelay{downBuffer: 8999}.start), []string{"a client got a datagram of 8999 bytes that was cut from one of 9000"}},
	{"Replies", "answers the last client", udpRelay{lastClient: true}.start, []string{"the reply to another client", "only the last client"}},
	{"Burst", "has a short queue", udpRelay{queue: 8}.start, []string{"of a burst arrived", "too short"}},
	{"Idle", "forgets a session", udpRelay{lifetime: 500 * time.Millisecond}.start, []string{"did not reach the client", "forgets a session"}},
}
