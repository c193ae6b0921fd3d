package engine

import (
	"context"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/measure"
)

// supervise keeps time until the line has reached a phase.
func (e *Endpoint) supervise(ctx context.Context, until control.Phase) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	cancelled := ctx.Done()
	for wake := finetime.Now(); ; {
		now := finetime.Now()
		alarm := control.NewAlarm(now)
		e.tendFlows(&alarm, now.Sub(wake))

		e.mu.Lock()
		e.state.wake = time.Time{} // so that this event does not signal
		alarm.Due(e.handle(control.Event{Kind: control.Tick}).Wake)
		wake, e.state.wake = alarm.Next, alarm.Next
		reached := e.state.phase >= until
		e.mu.Unlock()
		if reached {
			e.tendFlows(&alarm, 0) // for the last marks
			return
		}
		timer.Reset(time.Until(wake))
		select {
		case <-timer.C:
		case <-e.attention:
		case <-cancelled:
			cancelled = nil
			e.tell(control.Event{Kind: control.Cancel, Err: measure.Ended(ctx)})
		}
	}
}

// tendFlows passes on what the flows have to tell, given how much later than it asked
// the supervisor woke. The machine hears that the traffic is over only once the marks
// and the evidence are in, so that its final report has them.
func (e *Endpoint) tendFlows(alarm *control.Alarm, late time.Duration) {
	if e.flows.spec == nil {
		return
	}
	sentAll := e.sentAll()
	e.mu.Lock()
	phase, hasData, silent, peerMarks, hops := e.state.phase, e.traffic.HasData, e.state.silent, e.state.marks, e.state.hops
	e.state.marks, e.state.hops = nil, nil
	news := e.flows.advance(alarm, e.env.Group.Clock, sentAll || phase >= control.Closing, e.in.gone)
	if len(news.forPeer) > 0 {
		e.handle(control.Event{Kind: control.Marks, Marks: news.forPeer})
	}
	e.mu.Unlock()

	e.env.Inbound.Add(news.inbound)
	e.env.Outbound.Add(append(peerMarks, news.outbound...))
	for _, hop := range hops {
		e.env.Inbound.AddHop(hop)
	}
	if onData := e.env.OnData; hasData && onData != nil && !e.witness.sawData {
		e.witness.sawData = true
		if err := onData(); err != nil {
			e.Fail(err)
		}
	}
	if onSilence := e.env.OnSilence; silent != e.witness.sawSilence && onSilence != nil && e.line.MaxDatagram > 0 {
		e.witness.sawSilence = silent
		if err := onSilence(silent); err != nil {
			e.Fail(err)
		}
	}
	if phase == control.Running || phase == control.Reporting {
		e.tendWitness(alarm, late, sentAll && news.counted)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.traffic.SentAll, e.traffic.Counted = sentAll, news.counted
}
