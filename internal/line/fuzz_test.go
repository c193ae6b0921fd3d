package line

import (
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// scripted is a socket whose first read runs a script, and fails.
type scripted struct {
	net.PacketConn
	script func()
}

func (s scripted) ReadFrom([]byte) (int, net.Addr, error) {
	s.script()
	return 0, nil, net.ErrClosed
}

func (scripted) WriteTo(b []byte, _ net.Addr) (int, error) { return len(b), nil }

// A line gets no datagram twice, none after it has ended, and none from an address that
// has neither opened nor proven it.
//
// A datagram is its test, its kind, its address and its place in the script. A "+" opens
// a line that can move and a "=" one that cannot. A "!" is a true proof, and a "?" a false one.
func FuzzMux(f *testing.F) {
	// A step is a test, a kind, an address, and the time since the last.
	f.Add([]byte("1+a\x001.a\x002+b\x001.b\x001?b\x001!b\x002.a\x002!a\x001.a\x00"))
	f.Add([]byte("0=a\x001+a\x000.a\x000=a\x201.c\x001?c\x001.c\xff2+a\x001!c\x002xa\x002.a\x00"))
	f.Fuzz(func(t *testing.T, script []byte) {
		const size = 4
		var lines []*Line
		fed := map[byte]bool{}
		mux := &Mux{Strays: new(atomic.Int64), Route: func(d []byte) (Key, bool) { return Key{Test: uint64(d[0] % 4)}, d[1] == '+' || d[1] == '=' }}
		mux.Greet = func(greeting []byte, _ Peer, _ time.Time) Greeting {
			key, _ := mux.Route(greeting)
			return Greeting{Key: key, Offer: func(l *Line) bool {
				lines = append(lines, l)
				proven := map[byte]bool{greeting[2]: true}
				l.Feed(func(m Message) {
					for d := range slices.Chunk(m.Data, size) {
						if !proven[d[2]] || fed[d[3]] || l.shared.err != nil {
							t.Errorf("the line of %q got %q, having ended with %v", greeting, d, l.shared.err)
						}
						if fed[d[3]] = true; d[1] == 'x' {
							defer l.Close()
						}
					}
				})
				if greeting[1] == '+' && key.Test != 0 {
					l.Follow(Follower{
						Challenge: slices.Clone[[]byte], Held: func([]byte) func() { return nil }, Moved: func(net.Addr) {},
						Answer: func(d, _ []byte) func() bool {
							if d[1] != '!' && d[1] != '?' {
								return nil
							}
							return func() bool { proven[d[2]] = proven[d[2]] || d[1] == '!'; return d[1] == '!' }
						},
					})
				}
				return true
			}}
		}
		steps := slices.Collect(slices.Chunk(script[:min(len(script)/size, 256)*size], size))
		_ = mux.Serve(NewSocket(scripted{script: func() {
			message := Message{Segment: size, Time: time.Unix(1e9, 0)}
			for i, step := range steps {
				from := step[2] % 4
				message.Data, message.Time = append(message.Data, step[0], step[1], from, byte(i)), message.Time.Add(time.Duration(step[3])*time.Second/8)
				// The kernel may coalesce what came at once from one address.
				if i+1 == len(steps) || steps[i+1][2]%4 != from || steps[i+1][3] != 1 {
					mux.dispatch(message, Path{Peer: Peer{Name: string('a' + from)}, addr: new(net.UnixAddr)})
					message.Data = nil
				}
			}
		}}, Options{}), func(error) bool { return false })
		if counted := int64(len(fed)) + mux.Strays.Load(); counted > int64(len(steps)) {
			t.Errorf("%d datagrams were counted, of %d", counted, len(steps))
		}
		if i := slices.IndexFunc(lines, func(l *Line) bool { return l.shared.err == nil }); i >= 0 {
			t.Errorf("line %d outlived its socket", i)
		}
	})
}
