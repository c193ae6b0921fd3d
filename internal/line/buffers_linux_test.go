package line

import (
	"math"
	"net"
	"testing"

	"github.com/speedtest/speedtest/internal/sock"
)

const free = 64 << 10

// watched returns a TCP line under a budget that grants everything, and what it has been granted.
func watched(t *testing.T, budget BufferBudget) (l *Line, spent *int) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	l, spent = New(conn, Options{}), new(int)
	t.Cleanup(l.Close)
	budget.Free, budget.Grow = free, func(bytes int) bool { *spent += bytes; return true }
	l.WatchBuffers(budget)
	return l, spent
}

func TestASideThatCarriesNoLoadSpendsNothing(t *testing.T) {
	for _, most := range []int{smallWindow, math.MaxInt32} {
		l, spent := watched(t, BufferBudget{Most: most})
		for range 1000 {
			l.NoteRead(1000)
			l.NoteWriting(1000)
		}
		if *spent != 0 || l.BuffersHeld() {
			t.Errorf("with a share of %d, it took %d, and held is %v", most, *spent, l.BuffersHeld())
		}
		// Nor may a peer make it grow unpaid.
		if size := sock.BufferSizer(l.socket, sock.Receive)(); size > free {
			t.Errorf("the receive buffer is %d", size)
		}
	}
}

func TestABufferThatCannotBeHeldSoLargeIsPaidBack(t *testing.T) {
	settable, _ := sock.MaxBuffers()
	if settable > 64<<20 {
		t.Skip("the system lets a program set almost any size")
	}
	most := 4 * settable
	l, spent := watched(t, BufferBudget{Most: most, Send: math.MaxInt32})
	tuned, actual := 2*most, sock.BufferSizer(l.socket, sock.Send)
	l.sending.granted, l.sending.size = free, func() int { return max(tuned, actual()) }
	l.NoteWriting(most)
	tuned = 0
	if l.NoteWriting(most / 2); free+*spent != most {
		t.Errorf("%d bytes are paid for, while %d may still be queued", free+*spent, most)
	}
	if l.NoteWriting(most); free+*spent != actual() || l.SendRoom() != actual() || !l.BuffersHeld() {
		t.Errorf("%d bytes are paid for, and %d may be written, in a buffer of %d", free+*spent, l.SendRoom(), actual())
	}
}
