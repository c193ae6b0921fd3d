package irtt

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

var (
	// ErrNoReply is matched by the error of a run in which the open, or else
	// every probe, went unanswered.
	ErrNoReply = errors.New("no reply")
	// ErrRefused is matched by the error of a run that the server turned away
	// or cut short.
	ErrRefused = errors.New("the server refused the session")

	errSilence = errors.New("the server is down or filtered, or the keys differ")
)

const (
	// firstOpenWait doubles with each open that is sent.
	firstOpenWait = time.Second
	// closeGrace bounds the sending of the close on a line that is blocked.
	closeGrace = 250 * time.Millisecond
)

// Ping measures latency and loss to an irtt server, over a datagram line from
// dialer. If the server stops answering, it opens a new session on another. It returns the figures so far beside any error, which is ctx's cause
// if that ended the run. A server's restrictions fail it with a
// [*RestrictedError], unless [Config.Loose] is set.
func Ping(ctx context.Context, config Config, dialer transport.Dialer) (stats.Latency, error) {
	first, err := open(ctx, config, dialer, flagOpen)
	if err != nil {
		return stats.Latency{}, err
	}
	return first.run(ctx)
}

// Check asks the server whether it would run the test, and sends no probe. It
// fails as [Ping] would. It is irtt's no-test mode.
func Check(ctx context.Context, config Config, dialer transport.Dialer) error {
	c, err := open(ctx, config, dialer, flagOpen|flagClose)
	if err == nil {
		c.close()
	}
	return err
}

// A client is one session, from the dial to the close.
type client struct {
	Config
	dialer transport.Dialer

	line       *clientLine
	readErr    error         // set before readerDone is closed
	readerDone chan struct{} // closed when the line has failed
	answers    chan answer   // holds the first answer to an open
	echoes     atomic.Pointer[echoReader]
	strays     atomic.Int64

	token   uint64
	granted params
}

// An answer is an open reply.
type answer struct {
	token   uint64
	granted params
	closed  bool
}

func (c *client) peerName() string {
	if c.line != nil && c.line.Addr != nil {
		return c.line.Addr.String()
	}
	return cmp.Or(lineconn.DialerOf(c.dialer).Name, "the server")
}

// open negotiates with whichever of the server's addresses answers.
func open(ctx context.Context, config Config, dialer transport.Dialer, kind flags) (*client, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	opening, cancel := context.WithTimeout(ctx, cmp.Or(config.ConnectTimeout, defaultConnectTimeout))
	defer cancel()
	opening, stuck := line.WatchStages(opening)
	c, err := line.Reach(opening, dialer, new(line.Route), func(ctx context.Context, addr netip.AddrPort) (*client, error) {
		c := &client{Config: config, dialer: dialer}
		err := c.ask(ctx, addr, kind)
		if err != nil {
			c.close()
		}
		return c, err
	}, (*client).close)
	if stage := stuck(); stage != nil && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", err, stage)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if err := c.accept(kind); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// ask dials, and waits for the answer to an open. A refusal leaves the token 0.
func (c *client) ask(ctx context.Context, addr netip.AddrPort, kind flags) error {
	start := time.Now()
	if err := c.dial(ctx, addr); err != nil {
		return fmt.Errorf("dialling %s: %w", c.peerName(), err)
	}
	reply, err := c.exchangeOpen(ctx, kind)
	if err != nil {
		if ctx.Err() == nil && sock.IsRefused(err) {
			return fmt.Errorf("%w from %s, where nothing takes UDP: %w", ErrNoReply, c.peerName(), err)
		} else if ctx.Err() != nil {
			err = errSilence
		}
		return fmt.Errorf("%w from %s in %v: %w", ErrNoReply, c.peerName(), time.Since(start).Round(time.Millisecond), err)
	}
	if c.granted = reply.granted; !reply.closed {
		c.token = reply.token
	}
	return nil
}

// accept checks what the server granted, and that the line can carry the run.
func (c *client) accept(kind flags) error {
	if kind&flagClose == 0 && c.token == 0 {
		return fmt.Errorf("%w: it may have too many clients", ErrRefused)
	}
	changes, err := restrictions(c.params(), c.granted)
	switch {
	case err != nil:
		return err
	case len(changes) > 0 && !c.Loose:
		return &RestrictedError{changes}
	case c.OnRestriction != nil:
		for _, change := range changes {
			c.OnRestriction(change)
		}
	}
	if size := newLayout(c.granted, newFramer(c.Key).headerSize()).size; size > c.line.MaxDatagram {
		return fmt.Errorf("probes of %d bytes are too large: the line carries at most %d", size, c.line.MaxDatagram)
	}
	return c.line.Configure(line.Tuning{TOS: byte(c.granted.tos)})
}

// dial opens the line and starts its reader.
func (c *client) dial(ctx context.Context, addr netip.AddrPort) (err error) {
	if c.line, err = dialLine(ctx, c.dialer, addr, !c.NoFastPaths); err != nil {
		return err
	}
	c.readerDone, c.answers = make(chan struct{}), make(chan answer, 1)
	c.line.Go(c.read)
	return nil
}

// exchangeOpen sends opens until one is answered.
func (c *client) exchangeOpen(ctx context.Context, kind flags) (answer, error) {
	f := newFramer(c.Key)
	request := f.seal(c.params().append(f.begin(nil, kind)))
	var again <-chan time.Time
	send := func() error { return c.line.send(request) }
	for sent, wait := inBackground(send), firstOpenWait; ; {
		select {
		case err := <-sent:
			if err != nil {
				return answer{}, err
			}
			again, wait = time.After(wait), 2*wait
		case <-again:
			sent = inBackground(send)
		case reply := <-c.answers:
			return reply, nil
		case <-c.readerDone:
			return answer{}, c.readErr
		case <-ctx.Done():
			return answer{}, ctx.Err()
		}
	}
}

// read hands each datagram to the opening or to the run, and counts the rest.
func (c *client) read() {
	defer close(c.readerDone)
	f := newFramer(c.Key)
	answered := false
	c.readErr = c.line.receive(func(packet []byte, arrived time.Time) {
		kind, body, err := f.parse(packet)
		switch echoes := c.echoes.Load(); {
		case err != nil:
		case kind&^flagClose == flagReply && echoes != nil:
			if echoes.take(kind, body, len(packet), arrived) {
				return
			}
		case kind&^flagClose == flagReply|flagOpen && !answered:
			if token, granted, err := parseOpenReply(body); err == nil {
				answered = true
				c.line.Endure()
				c.answers <- answer{token, granted, kind&flagClose != 0}
				return
			}
		}
		c.strays.Add(1)
	})
}

// close ends the session, if there is one, and the line. The close packet is
// never answered, and a server that misses it expires the session.
func (c *client) close() {
	if c.line == nil {
		return
	}
	if c.token != 0 {
		f := newFramer(c.Key)
		packet := f.seal(binary.LittleEndian.AppendUint64(f.begin(nil, flagClose), c.token))
		select {
		case <-inBackground(func() error { return c.line.send(packet) }): //nolint:errcheck // the session expires by itself
		case <-time.After(closeGrace):
		}
	}
	c.line.Close()
}
