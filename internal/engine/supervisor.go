package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
)

const (
	// flushGrace is how long an ending waits for a last frame to be written.
	flushGrace = 100 * time.Millisecond
	// errorLinger is how long a server waits for a client to take its reason.
	errorLinger = time.Second
	// reasonGrace is how long, after a failed write, the reader has to find the
	// peer's reason for it.
	reasonGrace = 100 * time.Millisecond
)

// An alarm collects the times that one pass of the supervisor is waiting for.
type alarm struct{ now, next time.Time }

// due reports whether t has come, and otherwise asks to be woken then.
func (a *alarm) due(t time.Time) bool {
	if !t.After(a.now) {
		return true
	}
	if t.Before(a.next) {
		a.next = t
	}
	return false
}

// An ending is the last stage of a line, whether it failed or not.
type ending struct {
	at  time.Time
	err error
	// lingers is set if the peer should be given time to take the reason, and
	// answered once it has.
	lingers, answered bool
	repeatedAt        time.Time
}

func (e *ending) begun() bool { return !e.at.IsZero() }

// Run runs the line to its end, closes it, and returns why it failed. It returns
// soon after ctx ends, even if the line's Read, Write or Close never does.
func (e *Endpoint) Run(ctx context.Context) error {
	e.link.feeder.attach(e)
	e.link.running.Go(func() { e.lineFailed(&e.readErr, e.link.feeder.pump(e)) })
	e.link.running.Go(func() { e.lineFailed(&e.writeErr, e.writeLoop()) })
	e.supervise(ctx)

	final := e.account(true)
	e.mu.Lock()
	e.final = &final
	if e.receiver != nil {
		e.receiver.release()
	}
	e.mu.Unlock()
	e.stopped.Store(true)
	close(e.done)
	e.sleeper.Wake()
	e.link.Close()
	e.purse.release()
	return e.ending.err
}

func (e *Endpoint) lineFailed(slot *error, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	*slot = err
	if e.watch.brokeAt.IsZero() {
		e.watch.brokeAt = time.Now()
	}
	e.alert()
}

func (e *Endpoint) supervise(ctx context.Context) {
	timer := time.NewTimer(forever)
	defer timer.Stop()
	cancelled, onData := ctx.Done(), e.env.OnData
	a := alarm{next: time.Now()}
	for {
		now := time.Now()
		late := now.Sub(a.next)
		a = alarm{now, now.Add(forever)}
		e.mu.Lock()
		if !e.ending.begun() {
			e.advance(&a, late)
		}
		over := e.ending.begun() && e.woundDown(&a)
		upload, download := e.takeMarks(&a)
		hasData := e.watch.payload > 0
		e.mu.Unlock()

		if e.env.OnMarks != nil && len(upload) > 0 {
			e.env.OnMarks(frame.Upload, upload)
		}
		if e.env.OnMarks != nil && len(download) > 0 {
			e.env.OnMarks(frame.Download, download)
		}
		if hasData && onData != nil {
			onData()
			onData = nil
		}
		if over {
			return
		}
		timer.Reset(time.Until(a.next))
		select {
		case <-timer.C:
		case <-e.attention:
		case <-cancelled:
			cancelled = nil
			e.cancel(Ended(ctx))
		}
	}
}

func (e *Endpoint) advance(a *alarm, late time.Duration) {
	if e.receiver != nil && !e.receiver.finished {
		e.advanceReceiver(a)
	}
	e.advanceWitness(a, late)
	e.dialect.advance(a)
	if e.ending.begun() {
		return
	}
	if err := e.broken(a); err != nil {
		e.conclude(err)
	} else if err := e.overdue(a); err != nil {
		e.conclude(err)
	}
}

func (e *Endpoint) advanceReceiver(a *alarm) {
	rx, group := e.receiver, e.env.Group
	now := group.clock(a.now)
	switch {
	case rx.sent == nil:
		lookAgain := rx.markSilence(now)
		if next := rx.marker.release(now); next != 0 {
			a.due(group.time(max(min(next, lookAgain), now+time.Millisecond)))
		}
	case a.due(group.time(rx.finishTime(e.params.RTT))) || e.readErr != nil:
		rx.finish(now)
	}
}

// takeMarks returns the marks that a client has ready.
func (e *Endpoint) takeMarks(a *alarm) (upload, download []meter.Mark) {
	if e.env.Server {
		return nil, nil
	}
	upload, e.marks = e.marks, nil
	if e.sender != nil && e.sender.marker != nil {
		var next time.Duration
		now := e.env.Group.clock(a.now)
		upload, next = e.sender.takeMarks(now, e.has(extension.Ended) || e.ending.begun())
		if e.sending.Load() {
			a.due(e.env.Group.time(max(next, now+max(meter.MarkDelay(e.params.Interval), time.Millisecond))))
		}
	}
	if e.receiver != nil {
		download = e.receiver.marker.take()
	}
	return upload, download
}

// broken returns the line's failure, once it is known that no better reason will
// come.
func (e *Endpoint) broken(a *alarm) error {
	switch {
	case e.writeErr != nil && e.readErr == nil && a.due(e.watch.brokeAt.Add(reasonGrace)):
		return fmt.Errorf("writing failed %s: %w", e.position(), e.writeErr)
	case e.readErr == nil || e.env.Server && e.trafficOver() && !e.flushed() && e.writeErr == nil:
		// A client may close its own half, and still read the report.
		return nil
	case errors.Is(e.readErr, io.EOF):
		return protocolError("the line closed %s: %w", e.position(), io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("reading failed %s: %w", e.position(), e.readErr)
}

// position says how far the line got, for the message of a failure.
func (e *Endpoint) position() string {
	switch rx := e.receiver; {
	case !e.has(extension.Started):
		return "before the test began"
	case rx != nil && rx.sent == nil && rx.left > 0:
		return fmt.Sprintf("at offset %d of frame %d, with %d bytes received", rx.offset, rx.number, rx.counts.Bytes)
	case rx != nil && rx.sent == nil:
		return fmt.Sprintf("before frame %d or the END, with %d bytes received", rx.sequence.Next(), rx.counts.Bytes)
	case e.sender != nil:
		sent, _ := e.sender.account()
		var known int64
		if e.peer.Receiving != nil {
			known = e.peer.Receiving.Bytes
		}
		return fmt.Sprintf("before the receiver's report, with %d frames of %d bytes in all sent, and %d bytes known to have arrived",
			sent.Packets, sent.Bytes, known)
	}
	return "before the last report"
}

// Fail ends the line, unless it is ending already.
func (e *Endpoint) Fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.conclude(err)
}

// cancel is like Fail, and waits for no answer from the peer.
func (e *Endpoint) cancel(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.conclude(err)
	e.ending.lingers = false
}

// conclude begins the ending. With a nil error, the line has done its part.
func (e *Endpoint) conclude(err error) {
	if e.ending.begun() {
		return
	}
	e.ending.at, e.ending.repeatedAt, e.ending.err = time.Now(), time.Now(), err
	e.sending.Store(false)
	if e.receiver != nil {
		e.receiver.finish(e.env.Group.clock(e.ending.at))
	}
	e.alert()
	if err == nil || e.env.Server && e.ending.answered {
		return
	}
	e.queue(sayError)
	switch CodeOf(err) {
	case extension.Refused, extension.Busy, extension.ProtocolError:
		// A plain client never answers, but on a stream it closes.
		e.ending.lingers = e.env.Server && (e.params.Has(frame.Extended) || e.link.MaxDatagram == 0)
	}
}

// woundDown reports whether the line may now be closed.
func (e *Endpoint) woundDown(a *alarm) bool {
	end := &e.ending
	if !end.lingers || end.answered || e.readErr != nil {
		return e.flushed() || e.writeErr != nil || a.due(end.at.Add(flushGrace))
	}
	if e.link.MaxDatagram > 0 && e.repeatDue(a, &end.repeatedAt) {
		e.queue(sayError)
	}
	return a.due(end.at.Add(errorLinger))
}

// minRepeat is the least time between repeats of a frame that may have been lost.
const minRepeat = 50 * time.Millisecond

// repeatDue reports whether what was sent at *last has had time to be answered,
// and if so starts that time again.
func (e *Endpoint) repeatDue(a *alarm, last *time.Time) bool {
	wait := min(max(2*e.params.RTT, minRepeat), time.Second)
	if !a.due(last.Add(wait)) {
		return false
	}
	*last = a.now
	a.due(a.now.Add(wait))
	return true
}
