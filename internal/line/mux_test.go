package line

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

// Here a datagram's first byte is its test. A "+" after that opens a line, a "?" is a
// challenge, and a "!" with the same nonce is its answer.
func TestLinesThatSwapAddressesBothGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, _ := netsim.New(netsim.Config{})
		conn, dialer := path.ListenPacket()
		defer conn.Close()
		var lines []*Line
		var fed []string
		mux := &Mux{Strays: new(atomic.Int64), Route: func(d []byte) (Key, bool) { return Key{Test: uint64(d[0])}, d[1] == '+' }}
		mux.Greet = func(d []byte, _ Peer, _ time.Time) Greeting {
			test := d[0]
			return Greeting{Key: Key{Test: uint64(test)}, Offer: func(l *Line) bool {
				lines = append(lines, l)
				l.Trust()
				l.Feed(func(m Message) { fed = append(fed, string(m.Data[:2])) })
				l.Follow(Follower{
					Challenge: func(nonce []byte) []byte { return append([]byte{test, '?'}, nonce...) },
					Answer: func(d, nonce []byte) func() bool {
						if d[1] != '!' {
							return nil
						}
						return func() bool { return bytes.Equal(d[2:], nonce) }
					},
					Held: func([]byte) func() { return nil }, Moved: func(net.Addr) {},
				})
				return true
			}}
		}
		go mux.Serve(NewSocket(conn, Options{}), func(error) bool { return false }) //nolint:errcheck // it ends with the socket

		first, _ := dialer.Dial(t.Context())
		second, _ := dialer.Dial(t.Context())
		defer first.Close()
		defer second.Close()
		send := func(from io.Writer, datagrams ...string) {
			for _, d := range datagrams {
				_, _ = from.Write([]byte(d))
			}
			synctest.Wait()
		}
		read := func(from io.Reader) string {
			buf := make([]byte, 100)
			n, _ := from.Read(buf)
			return string(buf[:n])
		}
		prove := func(at io.ReadWriter) { send(at, strings.Replace(read(at), "?", "!", 1)) }
		send(first, "a+", "a1")
		send(second, "b+", "b1", "a2", "a!wrong")
		if !slices.Equal(fed, []string{"a1", "b1"}) {
			t.Fatalf("before the proof, the lines got %q", fed)
		}
		prove(second)
		_ = lines[1].Write([]byte("to b, which has no address"), 26)
		send(first, "b2")
		prove(first)
		_ = lines[0].Write([]byte("to a"), 4)
		_ = lines[1].Write([]byte("to b"), 4)
		if a, b := read(second), read(first); a != "to a" || b != "to b" || !slices.Equal(fed, []string{"a1", "b1", "a2", "b2"}) {
			t.Errorf("the clients got %q and %q, and the lines %q", a, b, fed)
		}

		// What is over the bound on memory counts as this end's own drop.
		const size, count = 60_000, 400
		third, _ := dialer.Dial(t.Context())
		defer third.Close()
		for range count {
			send(third, "a3"+strings.Repeat(" ", size-2))
		}
		prove(third)
		if kept := len(fed) - 4; kept > maxHeld/size || kept+int(*lines[0].Drops()) != count {
			t.Errorf("%d were kept, and %d dropped", kept, *lines[0].Drops())
		}
	})
}

func TestUnprovenAddressesCostABoundedAmount(t *testing.T) {
	mux := &Mux{detours: newDetours(), replies: make(chan reply, 10_000), Strays: new(atomic.Int64)}
	checks, now := 0, time.Now()
	l := &sharedLine{follower: &Follower{
		Challenge: func([]byte) []byte { return nil }, Held: func([]byte) func() { return nil },
		Answer: func(d, _ []byte) func() bool {
			if len(d) == 0 {
				return nil
			}
			return func() bool { checks++; return false }
		},
	}}
	for range 5000 {
		mux.follow(l, Message{Time: now}, Path{Peer: Peer{Name: "one"}})
		mux.follow(l, Message{Data: []byte("proof"), Time: now}, Path{Peer: Peer{Name: "one"}})
	}
	if len(mux.replies) != 1 || checks != proofsPerSecond {
		t.Errorf("one address drew %d challenges, and had %d proofs checked", len(mux.replies), checks)
	}
	for i := range 5000 {
		mux.follow(l, Message{Time: now}, Path{Peer: Peer{Name: fmt.Sprint(i)}})
	}
	if mux.detours.expire(now); len(mux.detours.byKey) != maxDetours {
		t.Errorf("%d addresses are waited on", len(mux.detours.byKey))
	}
	if strays := mux.detours.expire(now.Add(detourLife)); strays != maxDetours || mux.detours.size != 0 {
		t.Errorf("at the end, %d strays and %d bytes held", strays, mux.detours.size)
	}
}

// A mover is one line of a Mux that has no socket. Its challenge is the bare nonce, and
// the answer is "!" and that.
type mover struct {
	*sharedLine
	now    time.Time
	events []string
}

func pathOf(name string) Path { return Path{Peer: Peer{Name: name}} }

func newMover(from string) *mover {
	mux := &Mux{detours: newDetours(), replies: make(chan reply, maxReplies), byKey: map[Key]*sharedLine{}, byPath: map[pathKey]*sharedLine{}}
	m := &mover{sharedLine: &sharedLine{mux: mux, key: Key{Test: 1}, ended: make(chan struct{})}, now: time.Now()}
	m.feed = func(message Message) { m.events = append(m.events, string(message.Data)) }
	m.follower = &Follower{
		Challenge: bytes.Clone,
		Answer: func(d, nonce []byte) func() bool {
			if d[0] != '!' {
				return nil
			}
			return func() bool { return bytes.Equal(d[1:], nonce) }
		},
		Held:  func([]byte) func() { return func() { m.events = append(m.events, "proven") } },
		Moved: func(net.Addr) { m.events = append(m.events, "moved") },
	}
	m.path.Store(new(pathOf(from)))
	mux.place(m.sharedLine, pathOf(from), true)
	return m
}

// send returns the answer to any challenge that the datagram draws.
func (m *mover) send(from, datagram string) (answer string) {
	m.mux.follow(m.sharedLine, Message{Data: []byte(datagram), Time: m.now}, pathOf(from))
	if len(m.mux.replies) == 0 {
		return ""
	}
	return "!" + string((<-m.mux.replies).datagram)
}

func TestAMoveLosesNothingFromEitherAddress(t *testing.T) {
	m := newMover("old")
	m.send("new", m.send("new", "held"))
	m.send("old", "late")
	if want := []string{"moved", "proven", "held", "late"}; !slices.Equal(m.events, want) || m.mux.detours.size != 0 {
		t.Errorf("got %q, want %q; %d bytes are still held", m.events, want, m.mux.detours.size)
	}
}

func TestALostChallengeIsRepeated(t *testing.T) {
	m := newMover("old")
	first := m.send("new", "1")
	m.now = m.now.Add(challengeGap)
	if again := m.send("new", "2"); first == "" || again != first {
		t.Errorf("%q was followed by %q", first, again)
	}
}

func TestAProofMovesALineOnlyOnce(t *testing.T) {
	m := newMover("first")
	proof := m.send("second", "1")
	m.send("second", proof)
	m.send("third", m.send("third", "2"))
	if m.send("second", proof); m.path.Load().Name != "third" {
		t.Errorf("the line is at the %s address, after %q", m.path.Load().Name, m.events)
	}
}

func TestALineThatHasEndedDoesNotMove(t *testing.T) {
	m := newMover("old")
	proof := m.send("new", "held")
	m.end(net.ErrClosed)
	if m.send("new", proof); len(m.events) != 0 {
		t.Errorf("got %q", m.events)
	}
}
