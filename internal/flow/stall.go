package flow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// stallGrain is how finely stalls are timed. It spares the lines of a fast test from
// all writing to one word.
const stallGrain = 100 * time.Microsecond

// stalls finds the longest time in which no line of a test got any measured payload.
// Times are readings of the group's clock.
type stalls struct {
	latest, longest atomic.Int64 // the newest arrival, and the length of the longest stall

	mu    sync.Mutex
	began time.Duration
}

// arrive notes an arrival, or the time up to which one was waited for.
func (s *stalls) arrive(now time.Duration) {
	for {
		latest := time.Duration(s.latest.Load())
		if now < latest+stallGrain && latest != 0 {
			return
		}
		if s.latest.CompareAndSwap(int64(latest), int64(now)) {
			if latest != 0 {
				s.offer(latest, now-latest)
			}
			return
		}
	}
}

func (s *stalls) offer(began, length time.Duration) {
	if int64(length) <= s.longest.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if int64(length) > s.longest.Load() {
		s.began = began
		s.longest.Store(int64(length))
	}
}

// get counts the start from origin.
func (s *stalls) get(origin time.Duration) stats.Stall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return stats.Stall{Start: max(s.began-origin, 0), Length: time.Duration(s.longest.Load())}
}
