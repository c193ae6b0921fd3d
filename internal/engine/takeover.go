package engine

import (
	"errors"
	"sync"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/line"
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

// Hear notes that the peer is there. It is cheap enough for every read.
func (e *Endpoint) Hear() {
	if !e.heard.Load() {
		e.heard.Store(true)
	}
}

// Turn returns what must be held to write a frame to the line.
func (e *Endpoint) Turn() sync.Locker { return e.out.turn }

// A turn is a lock that virtual time knows to be blocking, since its holder may wait for a line.
type turn chan struct{}

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

// WriteFailed ends the line for an error of its own.
func (e *Endpoint) WriteFailed(err error) {
	if errors.As(err, new(*line.SizeError)) {
		e.Fail(err) // the line can still carry the reason to the peer
	} else {
		e.tell(control.Event{Kind: control.WriteFailed, Err: err})
	}
}
