package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
)

// This file is for a workload that reads and writes a line itself, so that a reply follows
// its request with no hand-over. See [Env.TakeOver].

// Receive takes a frame that is not the workload's. An error means that it was not valid.
func (e *Endpoint) Receive(frame []byte) error {
	e.beginInput(finetime.Now())
	err := e.control(frame)
	if err != nil {
		e.in.strayBytes = len(frame)
	}
	e.endInput(len(frame))
	return err
}

// Hear notes that the workload's traffic is arriving. It is cheap enough for every read.
func (e *Endpoint) Hear() {
	if raise(&e.heard); raise(&e.everHeard) {
		signal(e.attention)
	}
}

// Turn returns what must be held to write a frame to the line, and notes that one is going.
func (e *Endpoint) Turn() sync.Locker {
	raise(&e.spoke)
	return e.out.turn
}

// raise sets a flag, and reports whether it was clear.
func raise(flag *atomic.Bool) bool { return !flag.Load() && !flag.Swap(true) }

// noteTakenOver brings the traffic up to date with those notes. It needs the lock.
func (e *Endpoint) noteTakenOver(now time.Time) {
	if e.heard.Load() && e.heard.Swap(false) {
		e.traffic.HeardAt, e.traffic.Requested = now, true
	}
	if e.spoke.Load() && e.spoke.Swap(false) {
		e.traffic.SpokeAt = now
	}
}

// A turn is a lock that virtual time knows to be blocking, since its holder may wait for a line.
type turn chan struct{}

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

// WriteFailed ends the line for an error of its own.
func (e *Endpoint) WriteFailed(err error) {
	if reason := reasonToTell(err); reason != nil {
		e.Fail(reason)
	} else {
		e.tell(control.Event{Kind: control.WriteFailed, Err: err})
	}
}
