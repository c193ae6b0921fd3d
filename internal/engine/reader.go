package engine

import (
	"errors"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

var errNoReceiver = errors.New("data on a line that takes none")

// input is the state of an endpoint's reading.
type input struct {
	// What is in hand: when it arrived, the frame being parsed, the bytes that were no
	// part of the test, the payload outside the receiver, and the replies to probes.
	at         time.Time
	frame      flow.Frame
	strayBytes int
	load       int64
	echoes     []echo

	strays    int64
	baseDrops *int64
	police    measure.Police
	chatter   chatter
	gone      bool // reading has failed
}

type echo struct {
	round int
	reply meter.ProbeReply
}

// A frameReader is the reading half of a line that is not shared.
type frameReader interface {
	// peek waits for the next frame of a handshake, and skip passes over it.
	peek() (frame []byte, arrived time.Time, err error)
	skip()
	// pump gives the endpoint all that follows, until the line fails.
	pump() error
	// giveWay has another function do that.
	giveWay(pump func() error) error
}

// read is the reader goroutine. Between the handshake and the decision on it, it reads
// nothing: data may follow at once, and there is no receiver yet.
func (e *Endpoint) read() error {
	if e.line.Shared() {
		return e.line.Wait()
	}
	var r frameReader = &streamReader{Endpoint: e, from: e.line, readAt: finetime.Now()}
	if e.line.MaxDatagram > 0 {
		r = &datagramReader{Endpoint: e, reader: e.line.NewReader(0)}
	}
	if err := e.readHandshake(r); err != nil {
		return err
	}
	select {
	case <-e.decided:
		if e.pump != nil {
			return r.giveWay(e.pump)
		}
		return r.pump()
	case <-e.done:
		return net.ErrClosed
	}
}

func (e *Endpoint) readFailed(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.in.gone = true
	e.handle(control.Event{Kind: control.ReadFailed, Err: err})
	signal(e.attention)
}

func (e *Endpoint) readHandshake(r frameReader) error {
	e.mu.Lock()
	phase := e.state.phase
	e.mu.Unlock()
	for phase == control.Greeting {
		frame, arrived, err := r.peek()
		if err != nil {
			return err
		}
		e.mu.Lock()
		actions := e.handle(control.Event{Kind: control.Receive, Frame: frame, Arrived: arrived})
		e.mu.Unlock()
		if phase = actions.Phase; !actions.Reread {
			r.skip()
		}
	}
	return nil
}

// beginInput locks the endpoint for input that arrived at one time. The reader
// then calls beginData or control for each frame, and last endInput.
func (e *Endpoint) beginInput(at time.Time) {
	e.mu.Lock()
	e.in.at, e.in.strayBytes, e.in.load = at, 0, 0
	if e.flows.receiver != nil {
		e.flows.receiver.BeginInput(e.env.Group.Clock.At(at))
	}
}

// beginData takes the frame that was parsed. Unless it fails, the receiver must get the body.
func (e *Endpoint) beginData() error {
	if e.flows.receiver == nil {
		return errNoReceiver
	}
	return e.flows.receiver.Begin(&e.in.frame)
}

// control takes any other frame. An error means that it was not valid.
func (e *Endpoint) control(frame []byte) error {
	actions := e.handle(control.Event{Kind: control.Receive, Frame: frame, Arrived: e.in.at})
	if actions.Invalid == nil {
		e.in.chatter.add(actions.Load > 0)
	}
	if e.in.load += int64(actions.Load); actions.Echo != nil && e.env.OnEcho != nil {
		e.in.echoes = append(e.in.echoes, echo{actions.Round, *actions.Echo})
	}
	if actions.Backlog && !e.line.Shared() { // a shared socket's reader has other lines to serve
		e.awaitWriter()
	}
	return actions.Invalid
}

// awaitWriter lets the writer take the machine's frames, with the lock released.
func (e *Endpoint) awaitWriter() {
	select {
	case <-e.out.took: // from an earlier turn
	default:
	}
	e.mu.Unlock()
	defer e.mu.Lock()
	select {
	case <-e.out.took:
	case <-e.done:
	}
}

func (e *Endpoint) endInput(size int) {
	in, t := &e.in, &e.traffic
	if size > in.strayBytes && in.at.After(t.HeardAt) {
		if t.HeardAt = in.at; e.state.silent {
			e.handle(control.Event{Kind: control.Tick})
		}
	}
	if e.flows.receiver != nil {
		payload, firstMeasured := e.flows.receiver.EndInput()
		if firstMeasured && e.flows.spec.Warmup > 0 {
			in.baseDrops = e.line.Drops()
		}
		if firstMeasured || payload > 0 && !t.HasData {
			signal(e.attention)
		}
		if payload > 0 {
			in.load, t.HasData, t.DataAt = payload, true, in.at
		}
	}
	if err := in.police.Allow(size-in.strayBytes, in.load, in.at); err != nil {
		e.handle(control.Event{Kind: control.Fail, Err: err})
	}
	echoes := in.echoes
	in.echoes = echoes[:0]
	var more int64
	if e.env.MoreReports != nil {
		more = in.chatter.shortfall(in.at)
	}
	e.mu.Unlock()
	if more > 0 {
		if err := e.env.MoreReports(more); err != nil {
			e.Fail(err)
		}
	}
	for _, echo := range echoes {
		e.env.OnEcho(echo.round, echo.reply)
	}
}
