package engine

import (
	"errors"
	"runtime"
	"time"

	"github.com/speedtest/speedtest/internal/extension"
)

const (
	// A sender lets other goroutines run after each batch, or on a line that takes
	// single frames after framesPerTurn. Yielding wakes an idle thread, so a test's
	// only stream does it every soleTurn.
	framesPerTurn = 32
	soleTurn      = time.Millisecond
	forever       = 24 * time.Hour
)

// writeLoop is the writer goroutine. It sends control frames ahead of DATA.
func (e *Endpoint) writeLoop() error {
	defer e.sleeper.Close()
	if e.sender != nil {
		defer e.sender.out.release()
	}
	clock := e.env.Group
	now := clock.now()
	turnBegan, turnFrom := now, uint64(0)
	for !e.stopped.Load() {
		if e.queued.Load() != 0 {
			if err := e.writeQueued(); err != nil {
				return err
			}
			now = clock.now()
		}
		next := now + forever
		if e.sending.Load() {
			var err error
			if now, next, err = e.writeData(now); err != nil {
				return err
			}
		}
		switch {
		case next > now:
			e.sleeper.Sleep(clock.time(next))
			now = clock.now()
			turnBegan = now
		case e.params.Streams == 1 && now-turnBegan < soleTurn:
		case e.link.batches || e.sender.header.Sequence-turnFrom >= framesPerTurn:
			runtime.Gosched()
			now = clock.now()
			turnBegan, turnFrom = now, e.sender.header.Sequence
		}
	}
	return nil
}

func (e *Endpoint) writeData(now time.Duration) (after, next time.Duration, err error) {
	if e.sender.start == 0 && e.sender.measuring() {
		e.startPath()
		now = e.env.Group.now()
	}
	after, next, done, err := e.sender.step(now)
	if err != nil && stillWritable(err) {
		e.Fail(err)
		return after, next, nil
	}
	if done {
		e.sending.Store(false)
		e.EndSending()
	}
	return after, next, err
}

// stillWritable reports whether a sender's error leaves the line able to carry
// the reason to the peer.
func stillWritable(err error) bool {
	_, tooLarge := errors.AsType[*SizeError](err)
	return tooLarge || errors.Is(err, errByteLimit)
}

// EndSending tells the peer that this end has sent its last DATA, or probe.
func (e *Endpoint) EndSending() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.ending.begun() {
		e.reach(extension.Ended)
	}
}

func (e *Endpoint) writeQueued() error {
	var local *extension.Status
	if message(e.queued.Load()) != sayEchoes {
		e.refreshPath()
	}
	e.mu.Lock()
	queued := message(e.queued.Swap(0))
	if queued != sayEchoes {
		local = e.status(e.has(extension.Reported) || e.ending.begun())
	}
	frames := e.dialect.compose(queued, local, time.Now())
	e.writing = true
	e.mu.Unlock()

	if err := e.writeControl(frames...); err != nil {
		return err
	}
	e.mu.Lock()
	e.writing = false
	e.mu.Unlock()
	if queued != sayEchoes {
		e.alert()
	}
	return nil
}

// writeControl may be called beside the writer, on a line that carries no DATA.
func (e *Endpoint) writeControl(frames ...[]byte) error {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	for _, f := range frames {
		if err := e.link.write(f, len(f)); err != nil {
			return err
		}
	}
	return nil
}
