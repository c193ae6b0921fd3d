package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

const (
	// pacedLanes is how many exchanges a paced test may have in hand, unless it has more
	// streams. Others wait, and their time runs.
	pacedLanes = 256
	// minDatagramWait is the least time for an exchange on a datagram line. A reply that
	// comes later finds the line closed.
	minDatagramWait = 250 * time.Millisecond
	// failurePause keeps a dial that fails at once from being the whole test.
	failurePause = 10 * time.Millisecond
)

// A lane makes exchanges one at a time, each on a new line.
type lane struct {
	*Client
	id       int
	sent     uint64
	patience patience
	// release closes the line of the exchange before.
	release context.CancelFunc
}

func (c *Client) newLane(id int) *lane {
	return &lane{Client: c, id: id, patience: newPatience(minDatagramWait, c.Spec.RTT), release: func() {}}
}

func (c *Client) startConnections() {
	if c.plan.paced() {
		c.running.Go(c.connectOnSchedule)
		return
	}
	for id := range c.Spec.Streams {
		c.running.Go(func() {
			for l, made, now := c.newLane(id), int64(0), c.now(); c.ctx.Err() == nil && c.plan.allows(id, made, now); now = c.now() {
				if now >= c.Spec.Warmup {
					made++
				}
				if !l.exchange(now) {
					time.Sleep(failurePause)
				}
			}
		})
	}
}

// connectOnSchedule gives each request to an idle lane, or else to a new one.
func (c *Client) connectOnSchedule() {
	due, lanes := make(chan time.Duration), 0
	defer close(due)
	c.onSchedule(func(number int64) {
		select {
		case due <- c.plan.due(number):
			return
		default:
		}
		if lanes < max(pacedLanes, c.Spec.Streams) {
			l := c.newLane(lanes)
			lanes++
			c.running.Go(func() {
				for began := range due {
					l.exchange(began)
				}
			})
		}
		select {
		case due <- c.plan.due(number):
		case <-c.ctx.Done():
		}
	})
}

// exchange makes and counts one, and reports whether it was answered.
func (l *lane) exchange(began time.Duration) bool {
	l.sent++
	dialled := l.now()
	err := l.attempt(&message{uint32(l.id), l.sent, began < l.Spec.Warmup})
	switch now := l.now(); {
	case err == nil:
		l.patience.answered(now - dialled)
		l.tally.answered(began, now)
	case l.ctx.Err() != nil:
	case sock.IsOutOfPorts(err):
		l.stop(fmt.Errorf("this host has run out of local ports or descriptors, which is not the path's doing; "+
			"make fewer connections, or widen its range of ports: %w", err))
	case errors.Is(err, errNotKnown) || errors.As(err, new(*line.OptionError)) || errors.As(err, new(*line.SizeError)):
		l.stop(err)
	case began >= l.Spec.Warmup:
		l.tally.failed(1, now, explain(err))
	}
	return err == nil
}

func (l *lane) attempt(request *message) (err error) {
	ctx, cancel := context.WithCancel(l.ctx)
	wait := l.ConnectTimeout
	timer := time.AfterFunc(wait, cancel)
	defer func() {
		if !timer.Stop() && err != nil {
			l.patience.expired()
			err = measure.TimedOut.Errorf("timed out after %v", wait)
		}
		if l.release(); err != nil {
			cancel()
		}
		l.release = cancel
	}()
	conn, err := l.Dial(ctx)
	if err != nil {
		return err
	}
	if l.Spec.Lossy {
		wait = l.patience.wait
		timer.Reset(wait)
	}
	w, reply := l.newWire(conn, nil), new(message)
	stop := context.AfterFunc(ctx, func() {
		conn.ForgoLinger()
		conn.HangUp()
	})
	if err = w.write(request); err == nil {
		err = w.read(reply)
	}
	if err == nil && *reply != *request {
		err = measure.ProtocolError.Errorf("the reply was to request %d of stream %d, on another connection", reply.sequence, reply.stream)
	}
	// Whichever end closes a TCP connection first keeps its port for a minute, unless it resets it.
	closesSecond := err == nil && conn.HasSocket() && conn.MaxDatagram == 0
	l.closing.Go(func() {
		if closesSecond {
			w.unread = nil
			_ = w.fill(1) // the server's close, or else the next exchange, ends it
		}
		stop()
		conn.HangUp()
		cancel()
	})
	return err
}

var errClosed = errors.New("the line closed before the reply")

// explain words the error of a line that was waiting for a reply.
func explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errClosed
	}
	return err
}
