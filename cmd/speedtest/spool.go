package main

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// spoolLimit holds the JSON results of 4,096 lines that end at once.
	spoolLimit = 16 << 20
	// retryAfter is how long a spool takes no lines after a write has failed.
	retryAfter = time.Second
)

// A spool queues lines for a file whose reader may stall or go away, so that
// writing never blocks or fails. Whoever writes for a stranger must ask admit first.
type spool struct {
	w       io.Writer
	dropped atomic.Int64
	wrote   chan struct{} // wakes flush

	mu     sync.Mutex
	queue  [][]byte // the first is being written
	size   int
	failed time.Time // of the last write; zero if that succeeded
	torn   bool      // a failed write left half a line; only drain uses it
}

func newSpool(w io.Writer) *spool { return &spool{w: w, wrote: make(chan struct{}, 1)} }

// admit reports whether a line is worth formatting. If not, it counts it as dropped.
func (s *spool) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.size >= spoolLimit || time.Since(s.failed) < retryAfter {
		s.dropped.Add(1)
		return false
	}
	return true
}

// healthy reports whether there is room, and the last write succeeded.
func (s *spool) healthy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size < spoolLimit && s.failed.IsZero()
}

// Write queues one whole line.
func (s *spool) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue, s.size = append(s.queue, bytes.Clone(line)), s.size+len(line)
	if len(s.queue) == 1 {
		go s.drain(s.queue[0])
	}
	return len(line), nil
}

func (s *spool) drain(line []byte) {
	for more := true; more; {
		if s.torn {
			line = append([]byte{'\n'}, line...)
		}
		n, err := s.w.Write(line)
		if n > 0 {
			s.torn = line[n-1] != '\n'
		}
		line, more = s.next(err)
		select {
		case s.wrote <- struct{}{}:
		default:
		}
	}
}

// next ends the first line's write with err, and returns the line after it.
func (s *spool) next(err error) (line []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = time.Time{}
	if err != nil {
		s.failed = time.Now()
		s.dropped.Add(1)
	}
	s.size -= len(s.queue[0])
	s.queue[0], s.queue = nil, s.queue[1:]
	if len(s.queue) == 0 {
		return nil, false
	}
	return s.queue[0], true
}

// flush waits for the queue to empty, until ctx ends or one line has taken
// patience. It returns the number of lines that are left.
func (s *spool) flush(ctx context.Context, patience time.Duration) int {
	for {
		s.mu.Lock()
		left := len(s.queue)
		s.mu.Unlock()
		if left == 0 {
			return 0
		}
		select {
		case <-s.wrote:
		case <-time.After(patience):
			return left
		case <-ctx.Done():
			return left
		}
	}
}
