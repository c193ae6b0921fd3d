package main

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
)

// Output that waits for its turn is bounded, for each test and for all of them. A test's
// opening and summary may pass the first bound, and those of running tests the second.
const (
	maxWaiting      = 1 << 20
	maxWaitingInAll = 16 << 20
)

// turns keeps the output of concurrent tests apart, so that it reads as that of a server
// which ran them one at a time. The first to write is printed as it runs, and the others
// are held until it ends.
type turns struct {
	out     io.Writer // it must neither block nor fail
	dropped *atomic.Int64
	// between prints what follows each test. It is called with the lock held.
	between func()

	mu      sync.Mutex
	current *turn
	waiting []*turn // in the order of their first writes
	held    int
}

// A turn is the output of one test.
type turn struct {
	turns *turns
	held  []byte
	ended bool
}

// hasRoom reports whether another test may begin. If not, it counts it as dropped.
func (s *turns) hasRoom() bool { return (&turn{turns: s}).hasRoom() }

// hasRoom does that for another interval.
func (t *turn) hasRoom() bool {
	s := t.turns
	s.mu.Lock()
	defer s.mu.Unlock()
	room := s.current == t || len(t.held) < maxWaiting && s.held < maxWaitingInAll
	if !room {
		s.dropped.Add(1)
	}
	return room
}

func (t *turn) Write(p []byte) (int, error) {
	s := t.turns
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || s.current == t {
		s.current = t
		return s.out.Write(p)
	}
	if len(t.held) == 0 && len(p) > 0 {
		s.waiting = append(s.waiting, t)
	}
	t.held, s.held = append(t.held, p...), s.held+len(p)
	return len(p), nil
}

// end follows the last write. If this test was being printed, the tests that ended
// meanwhile follow it, and then the oldest that is still running.
func (t *turn) end() {
	s := t.turns
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.ended = true; s.current != t && s.current != nil {
		return
	}
	s.current = nil
	s.between()
	s.waiting = slices.DeleteFunc(s.waiting, func(w *turn) bool {
		if w.ended {
			s.release(w)
			s.between()
		}
		return w.ended
	})
	if len(s.waiting) > 0 {
		s.current = s.waiting[0]
		s.waiting = slices.Delete(s.waiting, 0, 1)
		s.release(s.current)
	}
}

func (s *turns) release(t *turn) {
	_, _ = s.out.Write(t.held)
	s.held, t.held = s.held-len(t.held), nil
}
