package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

// These are made once, since a stranger can cause them at will.
var (
	errForeign    = errors.New("a frame of another stream or test")
	errUnwanted   = errors.New("DATA in a direction that was not asked for")
	errOversize   = errors.New("DATA longer than the payload size")
	errChecksum   = errors.New("a frame that fails its checksum")
	errUnexpected = errors.New("a frame that has no place here")
)

// beginInput locks the endpoint for input that arrived at one time. The reader
// then calls data and control for each frame, and last endInput.
func (e *Endpoint) beginInput(at time.Time) {
	e.mu.Lock()
	e.inputAt, e.strayBytes = at, 0
	if e.receiver != nil {
		e.receiver.beginInput(e.env.Group.clock(at))
	}
}

func (e *Endpoint) endInput(size int) {
	defer e.mu.Unlock()
	if size > e.strayBytes {
		e.watch.heardAt = e.inputAt
	}
	if rx := e.receiver; rx != nil && rx.heard != e.watch.payload {
		firstMeasured := rx.endInput()
		if firstMeasured && e.params.Warmup > 0 {
			e.startDrops()
		}
		if firstMeasured || e.watch.payload == 0 {
			e.alert()
		}
		e.env.Group.moved.Add(rx.heard - e.watch.payload)
		e.watch.payload, e.watch.dataAt = rx.heard, e.inputAt
		if e.env.Server {
			e.begin(e.inputAt) // in case the START was lost
		}
	}
	if err := e.watch.police(size-e.strayBytes, e.inputAt); err != nil {
		e.conclude(err)
	}
}

// data takes a DATA header. Unless it fails, the receiver must get the body.
func (e *Endpoint) data(h *frame.Header) error {
	_, inbound := e.directions()
	switch {
	case !e.params.owns(h):
		return errForeign
	case e.receiver == nil || h.Flags&directionFlags != inbound:
		return errUnwanted
	case h.Length > e.params.PayloadSize:
		return errOversize
	case h.Flags&frame.Extended == 0:
		return e.receiver.begin(h, 0)
	}
	shift, intact := extension.OpenData(h)
	if !intact {
		return errChecksum
	}
	return e.receiver.begin(h, shift)
}

// control takes any other frame. An error means that it was not valid.
func (e *Endpoint) control(h frame.Header, whole []byte) error {
	if err := e.dialect.receive(&h, whole); err != nil {
		return fmt.Errorf("%v: %w", h.Type, err)
	}
	return nil
}

// garbled turns an invalid frame on a stream line into the line's failure. Where
// DATA was due, the likely cause is that the path damaged the stream.
func (e *Endpoint) garbled(cause error, found []byte) error {
	rx := e.receiver
	if rx == nil || rx.finished {
		return protocolError("%w", cause)
	}
	rx.damaged(rx.expected(), -frame.HeaderSize, found)
	return protocolError("after %d payload bytes: %w", rx.heard, cause)
}

// peerEnded takes the peer's final count of what it sent.
func (e *Endpoint) peerEnded(sent extension.Sending) error {
	if e.receiver != nil {
		if err := e.receiver.end(sent); err != nil {
			return err
		}
	}
	e.reach(extension.SawEnd)
	return nil
}

// peerFailed takes the peer's ERROR.
func (e *Endpoint) peerFailed(code extension.Code, reason string) {
	e.ending.answered = true
	e.conclude(remoteFailure(code, reason))
	e.alert()
}
