// Package probe sends latency probes on a schedule and accounts for their
// replies. It knows no wire format: the caller gives it a function that sends a
// probe, and feeds it replies from whichever goroutine reads them.
package probe

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/pacing"
	"github.com/speedtest/speedtest/stats"
)

const (
	// expiryPeriod is how often Run looks for overdue replies.
	expiryPeriod = 100 * time.Millisecond
	// sendGrace is how long Run, when it is done, waits for a send to return.
	sendGrace = 100 * time.Millisecond
	// maxBacklog is the number of events waiting for OnProbe at which slots are
	// skipped, so that a slow consumer costs probes and not memory or accuracy.
	maxBacklog = 1 << 14
	// After Hurry, the last probes get the wait that the meter gives one that was
	// overtaken: this many of the longest round trips, and this time at least.
	hurriedTrips = 3
	hurriedWait  = time.Second
)

// Config describes a run.
type Config struct {
	// Interval is the time between slots. It must be positive.
	Interval time.Duration
	// Duration bounds the sending: the slots are those that start before it has
	// passed. Zero means until stopped.
	Duration time.Duration
	// Gap, if set, returns the least time from a probe to the next, given the latest round
	// trip. The slots between are not missed. It must not call the Prober.
	Gap func(rtt time.Duration) time.Duration
	// Precise asks for a kernel timer. It must be false in [testing/synctest].
	Precise bool
	// OnProbe, if set, gets each event in order, on the goroutine that called
	// Run and before Run returns. It may call the Prober's other methods.
	OnProbe func(stats.Probe)
}

// A Reply is what the wire says of one reply.
type Reply = meter.ProbeReply

// A Stamp is a reading of the server's clocks.
type Stamp = meter.ProbeStamp

// A Prober makes one run. Its methods may be called from any goroutine.
type Prober struct {
	config    Config
	attention chan struct{} // tells Run that there are events, or that it may be done

	mu       sync.Mutex
	meter    meter.LatencyMeter
	events   []stats.Probe
	start    time.Time
	slots    int64 // in the whole run
	nextSlot int64
	lastSent time.Time
	hurried  bool
	stopped  bool // no more probes will be sent
	finished bool // no more replies will be counted
	sendErr  error

	accounts    Account // the sum of the sessions', if settled
	settled     bool
	reconnects  int64
	lastFailure string
}

// New returns a Prober that is ready to run.
func New(config Config) *Prober {
	p := &Prober{config: config, attention: make(chan struct{}, 1), slots: math.MaxInt64, accounts: Account{Final: true}}
	if config.Duration > 0 && config.Interval > 0 {
		p.slots = int64((config.Duration-1)/config.Interval) + 1
	}
	if config.OnProbe != nil {
		p.meter.OnProbe = p.enqueue
	}
	return p
}

// Run calls send for each slot, the first at once, skipping any slot that has
// already passed. When the duration is over or Stop is called, it waits until
// each probe is answered or overdue, and returns nil. It returns early with the
// cause of ctx's end, or with send's error. It may be called once.
//
// The calls to send come from one other goroutine. Run does not outwait one that
// is blocked: closing the line must free it.
func (p *Prober) Run(ctx context.Context, send func(sequence uint64) error) error {
	if p.config.Interval <= 0 {
		return fmt.Errorf("probe interval %v is not positive", p.config.Interval)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	sleeper := pacing.NewSleeper(p.config.Precise)
	senderDone := make(chan struct{})
	go func() {
		defer close(senderDone)
		defer sleeper.Close()
		p.sendAll(sleeper, send)
	}()

	err := func() error {
		defer sleeper.Wake()
		defer p.Stop() // even if OnProbe panics
		return p.supervise(ctx)
	}()

	p.mu.Lock()
	p.finished = !p.hurried || p.config.OnProbe != nil
	events := p.events
	p.mu.Unlock()
	p.deliver(events)
	select {
	case <-senderDone:
	case <-time.After(sendGrace):
	}
	return err
}

// supervise delivers events and gives up overdue probes until the run is over.
func (p *Prober) supervise(ctx context.Context) error {
	ticker := time.NewTicker(expiryPeriod)
	defer ticker.Stop()
	var events []stats.Probe
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		case <-p.attention:
		}
		p.mu.Lock()
		now := finetime.Now()
		if !p.start.IsZero() && p.slotAt(now) >= p.slots { // the sender is blocked
			p.stop(now)
		}
		p.expire(now)
		events, p.events = p.events, events[:0]
		over, err := p.stopped && p.meter.InFlight() == 0, p.sendErr
		p.mu.Unlock()
		p.deliver(events)
		if over || err != nil {
			return err
		}
	}
}

// expire gives up the probes that are overdue.
func (p *Prober) expire(now time.Time) {
	if waited := now.Sub(p.lastSent); p.hurried && p.stopped && waited >= hurriedWait {
		if rtt := p.meter.Summary().RTT; rtt != nil && waited >= hurriedTrips*rtt.Max {
			now = now.Add(time.Hour) // beyond any wait of the meter's
		}
	}
	p.meter.Expire(now)
}

func (p *Prober) deliver(events []stats.Probe) {
	for _, event := range events {
		p.config.OnProbe(event)
	}
}

// enqueue holds an event for Run. Only duplicates can outnumber the probes, so
// only their events are ever dropped.
func (p *Prober) enqueue(event stats.Probe) {
	if len(p.events) < maxBacklog || event.Status != stats.ProbeDuplicate {
		p.events = append(p.events, event)
		p.alert()
	}
}

func (p *Prober) alert() {
	select {
	case p.attention <- struct{}{}:
	default:
	}
}

func (p *Prober) sendAll(sleeper *pacing.Sleeper, send func(uint64) error) {
	for {
		p.mu.Lock()
		sequence, claimed := p.claimSlot(finetime.Now())
		next, stopped := p.due(), p.stopped
		p.mu.Unlock()
		if claimed {
			if err := send(sequence); err != nil {
				p.mu.Lock()
				p.sendErr = err
				p.stop(finetime.Now())
				p.mu.Unlock()
				return
			}
		}
		if stopped || !sleeper.Sleep(next) {
			return
		}
	}
}

// claimSlot records a probe for the slot that now falls in, if one may be sent.
func (p *Prober) claimSlot(now time.Time) (sequence uint64, ok bool) {
	if p.start.IsZero() {
		p.start = now
	}
	slot := p.slotAt(now)
	if p.stopped || slot >= p.slots {
		p.stop(now)
		return 0, false
	}
	p.meter.Miss(slot - p.nextSlot)
	if ok = len(p.events) < maxBacklog; ok {
		sequence, p.lastSent = p.meter.Send(p.due(), now), now
	} else {
		p.meter.Miss(1)
	}
	if p.nextSlot = slot + 1; p.config.Gap != nil {
		p.nextSlot = max(p.nextSlot, slot+int64(p.config.Gap(p.meter.LatestRTT())/p.config.Interval))
	}
	if p.nextSlot >= p.slots {
		p.stop(now)
	}
	return sequence, ok
}

func (p *Prober) slotAt(t time.Time) int64 { return int64(t.Sub(p.start) / p.config.Interval) }

func (p *Prober) due() time.Time {
	return p.start.Add(time.Duration(p.nextSlot) * p.config.Interval)
}

// stop ends the sending. Slots that have wholly passed unused count as missed.
func (p *Prober) stop(now time.Time) {
	if p.stopped {
		return
	}
	p.stopped = true
	if !p.start.IsZero() {
		p.meter.Miss(max(min(p.slotAt(now), p.slots)-p.nextSlot, 0))
	}
	p.alert()
}

// Stop ends the sending, even before Run. Run still waits for the replies.
func (p *Prober) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop(finetime.Now())
}

// Hurry says that the caller's traffic is in no queue ahead of the last probes. If
// any probe has been answered, Run then waits no longer for those than for one that
// was overtaken. Unless OnProbe is set, later replies still take their loss back.
func (p *Prober) Hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hurried = true
}

// Receive takes a reply, and never blocks on OnProbe. It returns false, having
// counted a stray, if no such probe was sent. Once Run has returned, replies
// change nothing, so the summary agrees with the events; but see [Prober.Hurry].
func (p *Prober) Receive(reply Reply) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.finished {
		p.meter.Receive(reply)
		if p.stopped && p.meter.InFlight() == 0 {
			p.alert()
		}
	}
	return reply.Sequence < p.meter.Sent()
}

// Summary returns the figures so far. Probes that are not yet overdue are in
// flight, not lost.
func (p *Prober) Summary() stats.Latency {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &p.accounts
	if p.settled && a.Final {
		p.meter.SetServerReceived(a.Received)
	}
	l := p.meter.Summary()
	l.LocalDrops, l.ServerDrops, l.Moves, l.Stray = a.LocalDrops, a.ServerDrops, a.Moves, l.Stray+a.Strays
	l.Reconnects, l.LastFailure = p.reconnects, p.lastFailure
	if l.LostUpstream != nil {
		// What the server dropped looks the same as what never reached it.
		doubt := min(*l.LostUpstream, a.ServerDrops)
		l.LostUpstream, l.LostUndetermined = new(*l.LostUpstream-doubt), l.LostUndetermined+doubt
	}
	return l
}
