package line

import (
	"math"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/sock"
)

// This file keeps the buffers that a kernel grows by itself within a server's budget.

// smallWindow is a receive buffer that any system lets a program set, and that the kernel's
// tuning would soon pass. It is fixed at once, since shrinking one drops what the peer was
// told that it could send.
const smallWindow = 416 << 10

// A BufferBudget says how far each of a stream socket's two buffers may grow.
type BufferBudget struct {
	// Free is the size that needs no asking, and Most the largest to ask for.
	Free, Most int
	// Send and Receive are what each buffer could use beyond Free. It gets no more.
	Send, Receive int
	// Grow asks for so many more bytes, or gives some back. It must not block.
	Grow func(bytes int) bool
}

// A bufferWatch belongs to the goroutine that reads, or to the one that writes.
type bufferWatch struct {
	size    func() int
	granted int
	// moved counts the bytes so far. A buffer grows with them, so it is looked at again
	// when they reach lookAt.
	moved, lookAt int64
	// fixed is set once the kernel's tuning has ended, and held if that left it too small.
	fixed bool
	held  atomic.Bool
}

// WatchBuffers holds a stream socket's buffers to a budget. It must come before the line's
// data. The kernel goes on tuning a buffer until the budget has no more for it.
func (l *Line) WatchBuffers(budget BufferBudget) {
	if l.socket != nil && l.MaxDatagram == 0 {
		l.budget.Store(&budget)
	}
}

// SendRoom returns the size to which the budget has held the send buffer, or else a larger
// one than any write has. It is for the goroutine that writes.
func (l *Line) SendRoom() int {
	if l.sending.fixed {
		return l.sending.granted
	}
	return math.MaxInt32
}

// NoteRead counts bytes that have been read.
func (l *Line) NoteRead(bytes int) { l.note(&l.receiving, sock.Receive, bytes) }

// NoteWriting counts bytes that a fast path is about to write.
func (l *Line) NoteWriting(bytes int) { l.note(&l.sending, sock.Send, bytes) }

func (l *Line) note(w *bufferWatch, side sock.Side, bytes int) {
	budget := l.budget.Load()
	if w.moved += int64(bytes); budget == nil || w.moved < w.lookAt {
		return
	}
	if w.fixed {
		// The system may have set less than was granted. What it held before has now passed.
		if size := max(w.size(), budget.Free); size < w.granted && budget.Grow(size-w.granted) {
			w.granted = size
			w.held.Store(true)
		}
		w.lookAt = math.MaxInt64
		return
	}
	if w.size == nil {
		w.size, w.granted = sock.BufferSizer(l.socket, side), budget.Free
	}
	use := budget.Receive
	if side == sock.Send {
		use = budget.Send
	}
	enough := budget.Free + min(use, math.MaxInt32-budget.Free)
	size, most := w.size(), min(budget.Most, enough)
	if side == sock.Send || use == 0 {
		size = int(min(int64(size), 2*w.moved)) // it has held only what has moved
	} else if most <= smallWindow {
		size = most + 1
	}
	if wanted := min(size, most); wanted > w.granted && budget.Grow(wanted-w.granted) {
		w.granted = wanted
	}
	if w.lookAt = w.moved + int64(w.granted/4); size > w.granted {
		sock.HoldBuffer(l.socket, side, w.granted)
		w.fixed, w.lookAt = true, w.moved+int64(w.granted)
		w.held.Store(w.granted < enough)
	}
}

// BuffersHeld reports whether the budget has kept a buffer below what it could use.
func (l *Line) BuffersHeld() bool { return l.receiving.held.Load() || l.sending.held.Load() }
