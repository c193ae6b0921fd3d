package irtt

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/stats"
)

// The protocol does not say that a session is gone. It is in doubt once so many probes in
// a row, over so much time, have had no reply.
const (
	doubtProbes = 5
	doubtTime   = 3 * time.Second
	// replyGrace is added to an interval, for the reply to the next probe.
	replyGrace = 250 * time.Millisecond
)

// run probes an open session, and those that replace it.
func (c *client) run(ctx context.Context) (stats.Latency, error) {
	interval, start := time.Duration(c.granted.interval), time.Now()
	prober := probe.New(probe.Config{Interval: interval, Duration: time.Duration(c.granted.duration), Precise: c.line.HasSocket(), OnProbe: c.OnProbe})
	session := c.newSession()
	err := prober.RunOn(ctx, session, probe.Renewal{
		Open: func(ctx context.Context, _ time.Duration) (probe.Session, error) {
			config := c.Config
			config.OnRestriction = nil
			next, err := open(ctx, config, c.dialer, flagOpen)
			if err != nil {
				return nil, err
			}
			return next.newSession(), nil
		},
		Grace: interval + replyGrace,
	})
	summary := prober.Summary()
	if err == nil && summary.Received == 0 {
		err = fmt.Errorf("%w from %s in %v to %d probes of %d bytes, though it answered the open",
			ErrNoReply, c.peerName(), time.Since(start).Round(time.Millisecond), summary.Sent, session.layout.size)
	}
	return summary, err
}

// A clientSession is a client that has been opened, as a [probe.Session].
type clientSession struct {
	*client
	echoReader
	framer *framer
	filler filler
	packet []byte
}

func (c *client) newSession() *clientSession {
	s := &clientSession{client: c, framer: newFramer(c.Key)}
	s.filler, _ = newFiller(cmp.Or(c.Fill, fillNone)) // Validate has seen it
	s.layout, s.echoReader.token = newLayout(c.granted, s.framer.headerSize()), c.token
	return s
}

func (s *clientSession) Listen(receive func(probe.Reply) bool) {
	s.receive = receive
	s.echoes.Store(&s.echoReader)
}

func (s *clientSession) Send(sequence uint64) error {
	s.newest.Store(sequence)
	s.unanswered.Add(1)
	s.packet = s.layout.append(s.framer.begin(s.packet, 0), echo{token: s.client.token, sequence: uint32(sequence)})
	s.packet = s.filler.pad(s.packet, s.layout.size)
	if err := s.line.send(s.framer.seal(s.packet)); err != nil {
		return fmt.Errorf("sending %d bytes to %s: %w", s.layout.size, s.peerName(), err)
	}
	return nil
}

func (s *clientSession) Check() (wantsAnother bool, ended error) {
	select {
	case <-s.readerDone:
		return true, fmt.Errorf("reading from %s: %w", s.peerName(), s.readErr)
	default:
	}
	if last := s.closedAfter.Load(); last != nil {
		return s.Duration == 0, fmt.Errorf("%w after probe %d: the run was too long, or it has too many clients", ErrRefused, *last)
	}
	return s.unanswered.Load() > max(doubtProbes, int64(doubtTime)/s.granted.interval), nil
}

func (s *clientSession) Close() probe.Account {
	drops := s.line.localDrops()
	s.close()
	return probe.Account{LocalDrops: drops, Strays: s.strays.Load()}
}

// An echoReader passes on a session's replies.
type echoReader struct {
	layout  layout
	token   uint64
	receive func(probe.Reply) bool

	unanswered  atomic.Int64           // probes sent since the last reply
	closedAfter atomic.Pointer[uint64] // the probe whose reply closed the session

	// The wire's counters have 32 bits, which last five days at 100 µs. These
	// supply the rest.
	newest   atomic.Uint64 // the last sequence sent
	topCount int64
}

// take reports whether the packet was a reply of this session.
func (r *echoReader) take(kind flags, body []byte, size int, arrived time.Time) bool {
	e, err := r.layout.parse(body, size)
	if err != nil || e.token != r.token {
		return false
	}
	reply := r.widen(e)
	reply.Arrived = arrived
	if !r.receive(reply) {
		return true // and the prober has counted the stray
	}
	r.unanswered.Store(0)
	r.topCount = max(r.topCount, reply.Count)
	if kind&flagClose != 0 {
		r.closedAfter.Store(new(reply.Sequence))
	}
	return true
}

// widen takes each counter as the nearest value that has the wire's 32 bits.
func (r *echoReader) widen(e echo) probe.Reply {
	newest := r.newest.Load()
	reply := probe.Reply{
		Sequence: newest - uint64(uint32(newest)-e.sequence), Window: e.window,
		ServerReceive: e.receive.reading(r.layout.receive), ServerSend: e.send.reading(r.layout.send),
	}
	if r.layout.count {
		reply.Count = r.topCount + int64(int32(e.count-uint32(r.topCount)))
	}
	return reply
}

func (s stamp) reading(clocks int64) probe.Stamp {
	reading := probe.Stamp{Monotonic: time.Duration(s.monotonic), HasMonotonic: clocks&clockMonotonic != 0}
	if clocks&clockWall != 0 {
		reading.Wall = time.Unix(0, s.wall)
	}
	return reading
}
