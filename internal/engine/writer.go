package engine

import (
	"errors"
	"runtime"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/pacing"
)

const (
	// A sender lets other goroutines run after each batch, or on a line that takes single
	// frames after framesPerTurn. Yielding wakes an idle thread, so a test's only stream
	// does it every longTurn. So do up to fewStreams that fill kernel sockets, whose receivers
	// then wake less often.
	framesPerTurn = 32
	longTurn      = time.Millisecond
	fewStreams    = 16
	// If no thread is idle, a turn also ends after pollTurn, so that the network is
	// polled. A sleep does as well, unless it is below minPark and may end before it parks.
	pollTurn = 200 * time.Microsecond
	minPark  = 20 * time.Microsecond
)

// A writer is the state of the goroutine of that name.
type writer struct {
	*Endpoint
	report    measure.Report
	toldFinal bool // Env.OnFinal has been called
}

// wakeWriter needs the lock.
func (e *Endpoint) wakeWriter() {
	if signal(e.out.wake); e.flows.sleeper != nil {
		e.flows.sleeper.Wake()
	}
}

// write sends the machine's frames, and data too once the line has a sender.
func (e *Endpoint) write() error {
	w := &writer{Endpoint: e}
	for decided := e.decided; !e.out.stopped.Load(); {
		if err := w.writeQueued(); err != nil {
			return err
		}
		select {
		case <-e.out.wake:
		case <-decided:
			if decided = nil; e.flows.sender != nil {
				return w.writeWithData()
			}
		}
	}
	return nil
}

func (w *writer) writeWithData() error {
	clock, sender := w.env.Group.Clock, w.flows.sender
	yielder := new(pacing.Yielder)
	if w.line.HasSocket() && !w.line.Bursts() { // a line with no socket may be in virtual time
		yielder = pacing.NewYielder()
		defer yielder.Close()
	}
	now := clock.Now()
	turnBegan, turnFrom, polled := now, uint64(0), now
	for !w.out.stopped.Load() {
		if w.out.queued.Load() {
			if err := w.writeQueued(); err != nil {
				return err
			}
			now = clock.Now()
		}
		next := now + time.Hour
		if w.out.sending.Load() {
			var err error
			if now, next, err = w.writeData(now); err != nil {
				return err
			}
		}
		turnOver := next <= now && now-turnBegan >= w.leastTurn() &&
			(w.line.Batches || sender.Sequence()-turnFrom >= framesPerTurn)
		pollDue := next-now < minPark && now-polled >= pollTurn
		if pollDue {
			polled = now
		}
		switch {
		// A paced sender that keeps up is about to sleep, and need not queue for the poller.
		case (pollDue || turnOver && w.flows.spec.Rate <= 0) && yielder.Yield():
			now = clock.Now()
			turnBegan, turnFrom, polled = now, sender.Sequence(), now
		case turnOver:
			runtime.Gosched()
			now = clock.Now()
			turnBegan, turnFrom = now, sender.Sequence()
		case next > now:
			w.flows.sleeper.Sleep(clock.Time(next))
			parked := next-now >= minPark
			now = clock.Now()
			if turnBegan = now; parked {
				polled = now
			}
		}
	}
	return nil
}

func (w *writer) leastTurn() time.Duration {
	if spec := w.flows.spec; spec.Streams == 1 || spec.Streams <= fewStreams && spec.Rate == 0 && w.line.Fast != nil {
		return longTurn
	}
	return 0
}

func (w *writer) writeData(now time.Duration) (after, next time.Duration, err error) {
	if group := w.env.Group; w.flows.sender.StartsMeasuring() {
		w.startHop()
		now = group.Clock.Now()
		group.Departure.Offer(now)
		signal(w.attention)
	}
	after, next, done, err := w.flows.sender.Step(now)
	if reason := reasonToTell(err); reason != nil {
		w.Fail(reason)
		return after, next, nil
	}
	if done {
		w.out.sending.Store(false)
		w.EndSending()
	}
	return after, next, err
}

// reasonToTell returns the failure of a write after which the line can still carry that
// reason to the peer, or else nil.
func reasonToTell(err error) error {
	switch {
	case err == nil:
	case errors.As(err, new(*line.SizeError)):
		return &measure.Failure{Code: measure.Failed, Err: err, Objection: measure.PayloadSetting.Over(0)}
	case measure.ObjectionOf(err).Setting == measure.BytesSetting:
		return err
	}
	return nil
}

// EndSending says that this end has sent its last data, or its last probe.
func (e *Endpoint) EndSending() {
	e.out.sentAll.Store(true)
	signal(e.attention)
}

// sentAll reports whether an accepted line has nothing more to send, or never had.
func (e *Endpoint) sentAll() bool {
	spec := e.flows.spec
	return e.out.sentAll.Load() || spec != nil && spec.Directions&e.role.Outbound() == 0
}

func (w *writer) writeQueued() error {
	if !w.out.queued.Load() {
		return nil
	}
	w.sampleHop(false)
	w.mu.Lock()
	w.out.queued.Store(false)
	phase, onFinal := w.state.phase, w.env.OnFinal
	w.report = w.Endpoint.report(phase >= control.Reporting)
	frames := w.handle(control.Event{Kind: control.Writable, Report: &w.report}).Frames
	w.mu.Unlock()

	if phase == control.Reporting && onFinal != nil && !w.toldFinal {
		w.toldFinal = true
		onFinal()
	}
	if err := w.Write(frames...); err != nil {
		return err
	}
	w.tell(control.Event{Kind: control.Written})
	return nil
}

// Write sends whole frames. On a line with no sender, any goroutine may call it, so
// that no hand-over adds to the round trip of a probe.
func (e *Endpoint) Write(frames ...[]byte) error {
	e.out.turn.Lock()
	defer e.out.turn.Unlock()
	for _, f := range frames {
		if err := e.line.Write(f, len(f)); err != nil {
			return err
		}
	}
	return nil
}
