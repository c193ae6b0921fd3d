package line

import (
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

// Here a datagram's first byte is its test, and a "+" after that opens a line.
func TestALineFollowsItsClientOnlyWhenMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, _ := netsim.New(netsim.Config{})
		conn, dialer := path.ListenPacket()
		defer conn.Close()
		var lines []*Line
		var fed []string
		mux := &Mux{Strays: new(atomic.Int64), Route: func(d []byte) (Key, bool) { return Key{Test: uint64(d[0])}, d[1] == '+' }}
		mux.Greet = func(d, _ []byte, _ time.Time) Greeting {
			return Greeting{Key: Key{Test: uint64(d[0])}, Offer: func(l *Line) bool {
				lines = append(lines, l)
				l.Feed(func(m Message) { fed = append(fed, string(m.Data)) })
				return true
			}}
		}
		go mux.Serve(NewSocket(conn, Options{}), func(error) bool { return false }) //nolint:errcheck // it ends with the socket

		first, _ := dialer.Dial(t.Context())
		second, _ := dialer.Dial(t.Context())
		defer first.Close()
		defer second.Close()
		send := func(from net.Conn, datagrams ...string) {
			for _, d := range datagrams {
				_, _ = from.Write([]byte(d))
			}
			synctest.Wait()
		}
		send(first.(net.Conn), "a+", "a1")
		send(second.(net.Conn), "a2", "a+", "b+")
		if len(lines) != 2 || mux.Strays.Load() != 2 {
			t.Fatalf("another address made %d lines and %d strays", len(lines), mux.Strays.Load())
		}
		mux.place(lines[0].shared, *lines[1].shared.path.Load(), false)
		send(first.(net.Conn), "a3")
		send(second.(net.Conn), "a4")
		if err := lines[1].Wait(); !errors.Is(err, ErrReplaced) || !slices.Equal(fed, []string{"a1", "a4"}) {
			t.Errorf("the line got %q, and the one that it replaced ended with %v", fed, err)
		}
		reply := make([]byte, 10)
		_ = lines[0].Write([]byte("hi"), 2)
		if n, _ := second.Read(reply); string(reply[:n]) != "hi" {
			t.Errorf("the new address got %q", reply[:n])
		}
	})
}
