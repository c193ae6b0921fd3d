package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

const (
	// spareLanes is how many exchanges may be in hand beyond one for each stream, in a test
	// that does not wait for every reply. Others wait, and their time runs.
	spareLanes = 256
	// A datagram line waits lateWait for its reply, or only shortWait if lanes are short.
	shortWait = 250 * time.Millisecond
	lateWait  = 2 * time.Second
	// failurePause keeps a dial that fails at once from being the whole test.
	failurePause = 10 * time.Millisecond
	// maxClosing bounds a lane's lines that have yet to close.
	maxClosing = 4
)

// maxLanes bounds the stream numbers of a test's new connections.
func maxLanes(spec *measure.Spec) int {
	if spec.Lossy || spec.PerKilosecond > 0 {
		return spec.Streams + spareLanes
	}
	return spec.Streams
}

// A lane makes exchanges one at a time, each on a new line.
type lane struct {
	*pool
	id   int
	sent uint64
	// release closes the line of the exchange before. open has a token for each line until it has closed.
	release context.CancelFunc
	open    chan struct{}
	// closeLast, if it is not nil, closes that line while the server has the next request.
	closeLast func()
}

// A pool has the lanes of a test.
type pool struct {
	*Client
	jobs        chan job
	lanes, busy atomic.Int64
}

// A job is an exchange for any lane. done, if it is not nil, is closed when that is over.
type job struct {
	began time.Duration
	done  chan struct{}
}

func (p *pool) newLane(id int) *lane {
	return &lane{pool: p, id: id, release: func() {}, open: make(chan struct{}, maxClosing)}
}

func (c *Client) startConnections() {
	p := &pool{Client: c, jobs: make(chan job)}
	c.running.Go(func() {
		defer close(p.jobs)
		if c.plan.paced() {
			c.onSchedule(func(number int64) { p.give(job{began: c.plan.due(number)}) })
			return
		}
		var streams sync.WaitGroup
		for id := range c.Spec.Streams {
			streams.Go(func() { p.runStream(id) })
		}
		streams.Wait()
	})
}

// runStream makes an unpaced stream's exchanges.
func (p *pool) runStream(id int) {
	own, wait := p.newLane(id), newPatience(p.Spec.RTT)
	defer own.closeLastLine()
	for made, now := int64(0), p.now(); p.ctx.Err() == nil && p.plan.allows(id, made, now); now = p.now() {
		if now >= p.Spec.Warmup {
			made++
		}
		if !p.Spec.Lossy {
			own.exchange(now)
			continue
		}
		done := make(chan struct{})
		p.give(job{now, done})
		select {
		case <-done:
			wait.answered(p.now() - now)
		case <-time.After(wait.wait):
			wait.expired()
			p.tally.waited(p.now())
		}
	}
}

// give hands a job to an idle lane, or else to a new one.
func (p *pool) give(j job) {
	select {
	case p.jobs <- j:
		return
	default:
	}
	if id := int(p.lanes.Add(1)) - 1; id < maxLanes(p.Spec) {
		p.running.Go(func() {
			for l, more := p.newLane(id), true; more; j, more = <-p.jobs {
				p.busy.Add(1)
				l.exchange(j.began)
				if p.busy.Add(-1); j.done != nil {
					close(j.done)
				}
			}
		})
		return
	}
	select {
	case p.jobs <- j:
	case <-p.ctx.Done():
	}
}

// exchange makes and counts one.
func (l *lane) exchange(began time.Duration) {
	l.sent++
	err := l.attempt(&message{uint32(l.id), l.sent, began < l.Spec.Warmup})
	switch now := l.now(); {
	case err == nil:
		l.tally.answered(began, now)
	case l.ctx.Err() != nil:
	case sock.IsOutOfPorts(err):
		l.stop(fmt.Errorf("this host has run out of local ports or descriptors, which is not the path's doing; "+
			"make fewer connections, or widen its range of ports: %w", err))
	case errors.Is(err, errNotKnown) || errors.As(err, new(*line.OptionError)) || errors.As(err, new(*line.SizeError)):
		l.stop(err)
	default:
		if began >= l.Spec.Warmup {
			l.tally.failed(1, now, explain(err))
		}
		if !l.Spec.Lossy {
			l.tally.waited(now)
		}
		if !l.plan.paced() {
			time.Sleep(failurePause)
		}
	}
}

func (l *lane) attempt(request *message) (err error) {
	select {
	case l.open <- struct{}{}:
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
	ctx, cancel := context.WithCancel(l.ctx)
	timer := time.AfterFunc(l.ConnectTimeout, cancel)
	defer func() {
		if !timer.Stop() && err != nil {
			err = measure.TimedOut.Errorf("timed out after %v", l.ConnectTimeout)
		}
		if l.release(); err != nil {
			cancel()
		}
		l.release = cancel
	}()
	conn, err := l.Dial(ctx)
	if err != nil {
		<-l.open
		return err
	}
	stop := context.AfterFunc(ctx, func() {
		conn.ForgoLinger()
		conn.HangUp()
	})
	w, reply, lost := l.newWire(conn, nil), new(message), func() bool { return false }
	if l.Spec.Lossy {
		lost = l.giveUpLater(cancel)
	}
	err = w.write(request)
	if l.closeLastLine(); err == nil {
		err = w.read(reply)
	}
	if lost() && err != nil {
		err = errLost
	} else if err == nil && *reply != *request {
		err = measure.ProtocolError.Errorf("the reply was to request %d of stream %d, on another connection", reply.sequence, reply.stream)
	}
	// Whichever end closes a TCP connection first keeps its port for a minute, unless it resets it.
	closesSecond := err == nil && conn.HasSocket() && conn.MaxDatagram == 0
	hangUp := func() {
		stop()
		conn.HangUp()
		cancel()
		<-l.open
	}
	closeAside := func() {
		l.closing.Go(func() {
			if closesSecond {
				w.awaitEnd() // or else the next exchange ends it
			}
			hangUp()
		})
	}
	if !closesSecond || !l.Direct || l.plan.paced() || l.Spec.Lossy {
		closeAside()
		return err
	}
	// Waking another thread would cost a fifth of an exchange on loopback.
	l.closeLast = func() {
		if conn.PeerHasClosed() {
			hangUp()
		} else {
			closeAside()
		}
	}
	return nil
}

func (l *lane) closeLastLine() {
	if l.closeLast != nil {
		l.closeLast()
		l.closeLast = nil
	}
}

// giveUpLater calls giveUp once a reply is taken for lost. What it returns ends the wait, and
// reports whether that had happened.
func (l *lane) giveUpLater(giveUp func()) (stop func() bool) {
	var gaveUp atomic.Bool
	lose := func() {
		gaveUp.Store(true)
		giveUp()
	}
	late, short := time.AfterFunc(max(lateWait, 4*l.Spec.RTT), lose), time.AfterFunc(max(shortWait, 2*l.Spec.RTT), func() {
		if l.busy.Load() > int64(l.Spec.Streams+spareLanes/2) {
			lose()
		}
	})
	return func() bool {
		short.Stop()
		late.Stop()
		return gaveUp.Load()
	}
}

var (
	errLost   = errors.New("its request or reply was lost")
	errClosed = errors.New("the line closed before the reply")
)

// explain words the error of a line that was waiting for a reply.
func explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errClosed
	}
	return err
}
