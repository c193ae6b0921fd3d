package probe

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/transport"
)

// This file carries one run over as many sessions as it takes.

const (
	// reopenWait is the time between attempts to open a session.
	reopenWait = 500 * time.Millisecond
	// retireWait is how long a session that has been replaced still takes replies.
	retireWait = time.Second
)

// A Session is one stay at a server. It numbers its probes from 0.
type Session interface {
	// Listen is given the function that takes its replies, before the first Send. That
	// reports whether the probe was sent.
	Listen(func(Reply) bool)
	Send(sequence uint64) error
	// Check returns why the session ended, once it has. Another is wanted then, unless the
	// server refused the run itself, and also if this one is in doubt or about to expire.
	Check() (wantsAnother bool, ended error)
	// Close ends the session, and frees a Send that is blocked.
	Close() Account
}

// An Account is what a session knows beyond its replies.
type Account struct {
	// Received counts the distinct probes that reached the server, if Final is set.
	Received int64
	Final    bool
	// LocalDrops is nil if it is unknown.
	LocalDrops                 *int64
	ServerDrops, Moves, Strays int64
}

// A Renewal says how to replace a session.
type Renewal struct {
	// Open opens one for the time that is left, which is 0 for an endless run. The
	// session must outlive ctx.
	Open func(ctx context.Context, left time.Duration) (Session, error)
	// Grace is how long a session in doubt has to recover, once the path has let
	// another be opened.
	Grace time.Duration
}

// A turn is a session's part of a run.
type turn struct {
	Session
	first  atomic.Int64 // the run's number for its first probe, or -1
	failed atomic.Pointer[error]
}

func (t *turn) check() (wantsAnother bool, ended error) {
	if wantsAnother, ended = t.Check(); ended == nil && t.failed.Load() != nil {
		return true, *t.failed.Load()
	}
	return wantsAnother, ended
}

// A relay hands a run from one session to the next.
type relay struct {
	*Prober
	Renewal
	current  atomic.Pointer[turn]
	retiring sync.WaitGroup
}

// RunOn is [Prober.Run] on a session, which it closes. Once any probe has been answered,
// it replaces a session that ends or is in doubt. Probes that no session carries are
// lost. A run that finishes with its session ended returns the reason.
func (p *Prober) RunOn(ctx context.Context, first Session, renewal Renewal) (err error) {
	r := &relay{Prober: p, Renewal: renewal}
	r.begin(first)
	ctx, stop := context.WithCancelCause(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() { stop(r.keep(ctx)) })
	defer func() { // even if OnProbe panics
		stop(nil)
		keeping.Wait()
		last := r.current.Load()
		if err == nil {
			_, err = last.check()
		}
		p.Settle(last.Close())
		r.retiring.Wait()
	}()
	return p.Run(ctx, r.send)
}

func (r *relay) begin(s Session) {
	t := &turn{Session: s}
	t.first.Store(-1)
	s.Listen(func(reply Reply) bool {
		first := t.first.Load()
		if reply.First = uint64(first); first < 0 || reply.Sequence > math.MaxInt64 {
			reply.Sequence = math.MaxUint64 // a stray
		} else {
			reply.Sequence += reply.First
		}
		return r.Receive(reply)
	})
	r.current.Store(t)
}

func (r *relay) send(sequence uint64) error {
	t := r.current.Load()
	if t.first.CompareAndSwap(-1, int64(sequence)); t.failed.Load() == nil {
		if err := t.Send(sequence - uint64(t.first.Load())); err != nil {
			t.failed.Store(new(err))
		}
	}
	return nil
}

// keep watches the sessions until ctx ends, or the run must.
func (r *relay) keep(ctx context.Context) error {
	for wait := expiryPeriod; measure.Sleep(ctx, wait) == nil; {
		t := r.current.Load()
		wantsAnother, ended := t.check()
		answered, left := r.progress()
		switch wait = expiryPeriod; {
		case ended != nil && (!answered || !wantsAnother):
			return ended
		case wantsAnother && answered && left >= 0:
			err := r.replace(ctx, t, left)
			if ended != nil && errors.Is(err, transport.ErrSecondLine) {
				return ended
			}
			if err != nil {
				wait = reopenWait
			}
		}
	}
	return nil
}

// progress returns whether any probe has been answered, and the sending time that is
// left: 0 if that has no end, and less if it is over.
func (p *Prober) progress() (answered bool, left time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		left = -1
	} else if p.config.Duration > 0 {
		left = max(p.config.Duration-finetime.Since(p.start), p.config.Interval)
	}
	return p.meter.Answered(), left
}

// replace keeps the old session in use until a new one is open, and then if it has
// recovered.
func (r *relay) replace(ctx context.Context, old *turn, left time.Duration) error {
	next, err := r.Open(ctx, left)
	if err != nil {
		return err
	}
	if _, ended := old.check(); ended == nil {
		_ = measure.Sleep(ctx, r.Grace)
	}
	wantsAnother, ended := old.check()
	if !wantsAnother || ctx.Err() != nil {
		r.retiring.Go(func() { next.Close() })
		return nil
	}
	r.begin(next)
	r.noteReconnect(ended)
	r.retiring.Go(func() {
		if ended == nil {
			_ = measure.Sleep(ctx, retireWait)
		}
		r.Settle(old.Close())
	})
	return nil
}

func (p *Prober) noteReconnect(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reconnects++; cause != nil {
		p.lastFailure = cause.Error()
	}
}

// Settle takes the account of a session that has closed.
func (p *Prober) Settle(a Account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	total := &p.accounts
	total.Received, total.Final = total.Received+a.Received, total.Final && a.Final
	total.ServerDrops, total.Moves, total.Strays = total.ServerDrops+a.ServerDrops, total.Moves+a.Moves, total.Strays+a.Strays
	if a.LocalDrops != nil && total.LocalDrops != nil {
		a.LocalDrops = new(*a.LocalDrops + *total.LocalDrops)
	}
	if a.LocalDrops != nil {
		total.LocalDrops = a.LocalDrops
	}
	p.settled = true
}
