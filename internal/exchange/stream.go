package exchange

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

// maxOverdue bounds the requests whose late replies can be timed.
const maxOverdue = 1024

// A stream makes exchanges on one line. It numbers its requests from 1.
type stream struct {
	*Client
	wire *wire
	id   int

	// released counts the paced requests that have fallen due, and wake tells the writer.
	released atomic.Int64
	wake     chan struct{}
	// timer runs on a datagram line, while a reply is awaited. When it fires it sends the
	// next request, as the reader otherwise does.
	timer *time.Timer

	mu   sync.Mutex // guards the rest
	sent uint64
	// An unpaced stream awaits its newest request, sent at sentAt, and keeps the times of
	// those that it gave up waiting for.
	sentAt   time.Duration
	overdue  map[uint64]time.Duration
	patience patience
	// Requests from firstMeasured on are counted. It is 0 until one has gone.
	firstMeasured           uint64
	replies                 meter.Sequence // counted from firstMeasured
	slowest                 time.Duration
	unanswered              int64
	started, sentAll, ended bool
}

// Attach takes over a stream's line, whose handshake took a round trip of rtt. It returns
// what must read the line.
func (c *Client) Attach(id int, l *line.Line, host Host, rtt time.Duration) (pump func() error) {
	s := &stream{
		Client: c, wire: c.newWire(l, host), id: id, wake: make(chan struct{}, 1),
		overdue: map[uint64]time.Duration{}, patience: newPatience(rtt), slowest: rtt,
	}
	c.streams[id] = s
	return func() error {
		err := s.receive()
		s.end()
		return err
	}
}

func (s *stream) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	s.running.Add(1)
	if s.started = true; s.Spec.Lossy {
		s.timer = time.AfterFunc(measure.Never, s.expire)
	}
	context.AfterFunc(s.ctx, s.end)
	if s.plan.paced() {
		go s.sendOnSchedule()
		return
	}
	go func() {
		s.mu.Lock()
		s.sendNext(s.now())
	}()
}

// send fails the line if it cannot.
func (s *stream) send(request *message) bool {
	err := s.wire.write(request)
	if err != nil {
		s.wire.host.WriteFailed(err)
	}
	return err == nil
}

// release lets a paced request go.
func (s *stream) release() {
	s.released.Add(1)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// due returns the time of a paced request.
func (s *stream) due(sequence uint64) time.Duration {
	return s.plan.due(int64(sequence-1)*int64(s.Spec.Streams) + int64(s.id))
}

// sendOnSchedule waits for no reply, so that a slow one delays no other request.
func (s *stream) sendOnSchedule() {
	for n := range s.plan.share(s.plan.warm+s.plan.measured, s.id) {
		for s.released.Load() <= n {
			select {
			case <-s.wake:
			case <-s.ctx.Done():
				return
			}
		}
		s.mu.Lock()
		request, ended := s.request(s.due(s.sent+1)), s.ended
		if s.mu.Unlock(); ended || !s.send(&request) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sentAll = true
	s.settle()
}

// request numbers the next one. It needs the lock.
func (s *stream) request(began time.Duration) message {
	s.sent++
	warmup := began < s.Spec.Warmup
	if s.sentAt = began; !warmup {
		s.unanswered++
	}
	if !warmup && s.firstMeasured == 0 {
		s.firstMeasured = s.sent
	}
	return message{uint32(s.id), s.sent, warmup}
}

// sendNext makes an unpaced stream's next request, if there is one. It is called with the lock,
// and releases it: a write may block until the stream has ended.
func (s *stream) sendNext(now time.Duration) {
	if s.sentAll = s.ended || s.sentAll || !s.plan.allows(s.id, s.measured(), now); s.sentAll {
		s.settle()
		s.mu.Unlock()
		return
	}
	request := s.request(now)
	if s.Spec.Lossy {
		s.timer.Reset(s.patience.wait)
	}
	s.mu.Unlock()
	s.send(&request)
}

// measured returns how many such requests have gone. It needs the lock.
func (s *stream) measured() int64 {
	if s.firstMeasured == 0 {
		return 0
	}
	return int64(s.sent + 1 - s.firstMeasured)
}

// settle ends a stream that has sent all its requests, once no more replies can be
// expected. It needs the lock.
func (s *stream) settle() {
	switch {
	case !s.sentAll || s.ended:
	case s.unanswered == 0:
		s.finish()
	case s.Spec.Lossy:
		s.timer.Reset(max(flow.MinStragglerWait, 2*s.slowest, min(s.patience.wait, maxBackoff)))
	}
}

// expire is for a datagram line on which no reply has come for a while.
func (s *stream) expire() {
	s.mu.Lock()
	switch now := s.now(); {
	case s.sentAll || s.ended:
		s.finish()
	case now-s.sentAt < s.patience.wait: // a late reply has lengthened it
		s.timer.Reset(s.sentAt + s.patience.wait - now)
	default:
		if len(s.overdue) >= maxOverdue {
			clear(s.overdue)
		}
		s.overdue[s.sent] = s.sentAt
		s.patience.expired()
		s.tally.waited(now)
		s.sendNext(now)
		return
	}
	s.mu.Unlock()
}

// receive takes replies until the line is closed.
func (s *stream) receive() error {
	for reply, previous := (message{}), uint64(0); ; previous = reply.sequence {
		if err := s.wire.read(&reply); err != nil {
			return err
		}
		s.mu.Lock()
		asked := reply.stream == uint32(s.id) && reply.sequence-1 < s.sent
		if !s.Spec.Lossy && (!asked || reply.sequence != previous+1) {
			s.mu.Unlock()
			return measure.ProtocolError.Errorf("the reply to request %d of stream %d came where that to request %d was due", reply.sequence, reply.stream, previous+1)
		}
		if !asked || s.ended {
			s.mu.Unlock()
			continue
		}
		now := s.now()
		if s.count(reply.sequence, now); reply.sequence == s.sent && !s.plan.paced() {
			s.sendNext(now)
			continue
		}
		s.settle()
		s.mu.Unlock()
	}
}

// count takes a reply. Those that it has overtaken have failed, unless they turn up.
func (s *stream) count(sequence uint64, now time.Duration) {
	began, known := s.sentAt, true
	if s.plan.paced() {
		began = s.due(sequence)
	} else if sequence != s.sent {
		began, known = s.overdue[sequence]
		delete(s.overdue, sequence)
	}
	if !known {
		return
	}
	s.patience.answered(now - began)
	if s.slowest = max(s.slowest, now-began); began < s.Spec.Warmup {
		s.tally.answered(began, now)
		return
	}
	expected, number := s.replies.Next(), sequence-s.firstMeasured
	switch verdict := s.replies.Add(number); {
	case verdict == meter.OutOfOrder:
		s.tally.wasLate()
	case verdict != meter.InOrder:
		return
	case number > expected:
		s.tally.failed(int64(number-expected), now, nil)
	}
	s.unanswered--
	s.tally.answered(began, now)
}

func (s *stream) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finish()
}

// finish needs the lock. What is in hand when the test is stopped has not failed.
func (s *stream) finish() {
	running := s.started && !s.ended
	if s.ended = true; !running {
		return
	}
	defer s.running.Done()
	if s.Spec.Lossy {
		s.timer.Stop()
	}
	if s.ctx.Err() == nil {
		s.tally.failed(s.measured()-int64(s.replies.Next()), s.now(), nil)
	}
	if s.sentAll && s.ctx.Err() == nil {
		s.wire.host.EndSending()
	}
}
