package exchange

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

const (
	// minPatience is the least wait before the next request takes the place of one that may
	// be lost. A reply that comes after all still counts.
	minPatience = 10 * time.Millisecond
	// maxOverdue bounds the requests whose late replies can be timed.
	maxOverdue = 1024
	// greetingRetry is the time between the greetings of a datagram line.
	greetingRetry = 250 * time.Millisecond
)

// A stream makes exchanges on one line. Request 0 is a greeting, and is not counted.
type stream struct {
	*Client
	wire *wire
	id   int

	// released counts the paced requests that have fallen due, and wake tells the writer.
	released atomic.Int64
	wake     chan struct{}
	// timer runs on a datagram line, while a reply is awaited. When it fires it sends the
	// next request, as the reader otherwise does, so the two take turns by writing.
	timer   *time.Timer
	writing sync.Mutex

	mu   sync.Mutex // guards the rest
	sent uint64
	// An unpaced stream awaits its newest request, sent at sentAt, and keeps the times of
	// those that it gave up waiting for.
	sentAt   time.Duration
	overdue  map[uint64]time.Duration
	patience patience
	// Requests from firstMeasured on are counted. It is 0 until one has gone.
	firstMeasured uint64
	replies       meter.Sequence // counted from firstMeasured
	slowest       time.Duration
	unanswered    int64
	sentAll       bool
	ended         bool
	err           error
}

// OpenStream takes charge of a line, and waits for the server to answer on it. So a proxy
// that dials late has done so before the test begins.
func (c *Client) OpenStream(ctx context.Context, id int, l *line.Line) error {
	s := &stream{Client: c, wire: c.newWire(l), id: id, wake: make(chan struct{}, 1), overdue: map[uint64]time.Duration{}}
	c.closing.Go(func() {
		<-c.ctx.Done()
		l.Close()
	})
	if _, err := line.Await(ctx, l, s.greet); err != nil {
		return explain(err)
	}
	l.Endure()
	s.patience, c.streams[id] = newPatience(minPatience, c.Spec.RTT), s
	return nil
}

func (s *stream) greet() (reply message, err error) {
	greeting := message{stream: uint32(s.id), warmup: true, length: 1, replySize: 1}
	if err := s.wire.write(&greeting); err != nil {
		return reply, err
	}
	if s.Spec.Lossy {
		var repeating sync.WaitGroup
		answered := make(chan struct{})
		defer repeating.Wait()
		defer close(answered)
		repeating.Go(func() {
			for retry := time.NewTicker(greetingRetry); ; _ = s.wire.write(&greeting) { // the read fails too
				select {
				case <-retry.C:
				case <-answered:
					return
				}
			}
		})
	}
	return reply, s.wire.read(&reply)
}

func (s *stream) start() {
	s.running.Add(1)
	if s.Spec.Lossy {
		s.timer = time.AfterFunc(measure.Never, s.expire)
	}
	if s.plan.paced() {
		s.closing.Go(func() { s.end(s.sendOnSchedule()) })
	}
	s.closing.Go(func() { s.end(s.receive()) })
	context.AfterFunc(s.ctx, func() { s.end(s.ctx.Err()) })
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
func (s *stream) sendOnSchedule() error {
	for n := range s.plan.share(s.plan.warm+s.plan.measured, s.id) {
		for s.released.Load() <= n {
			select {
			case <-s.wake:
			case <-s.ctx.Done():
				return nil
			}
		}
		s.mu.Lock()
		request := s.request(s.due(s.sent + 1))
		s.mu.Unlock()
		if err := s.wire.write(&request); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sentAll = true
	s.settle()
	return nil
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
	return message{uint32(s.id), s.sent, warmup, s.Spec.PayloadSize, s.Spec.ReplySize}
}

// sendNext makes an unpaced stream's next request, if there is one. It is called with the lock,
// and releases it: a write may block until the stream has ended.
func (s *stream) sendNext(now time.Duration) error {
	if s.sentAll = s.ended || s.sentAll || !s.plan.claim(now); s.sentAll {
		s.settle()
		s.mu.Unlock()
		return nil
	}
	request := s.request(now)
	if s.Spec.Lossy {
		s.timer.Reset(s.patience.wait)
	}
	s.mu.Unlock()
	if s.Spec.Lossy {
		s.writing.Lock()
		defer s.writing.Unlock()
	}
	return s.wire.write(&request)
}

// settle ends a stream that has sent all its requests, once no more replies can be
// expected. It needs the lock.
func (s *stream) settle() {
	switch {
	case !s.sentAll || s.ended:
	case s.unanswered == 0:
		s.finish(nil)
	case s.Spec.Lossy:
		s.timer.Reset(max(flow.MinStragglerWait, 2*s.slowest, 2*s.Spec.RTT, min(s.patience.wait, maxBackoff)))
	}
}

// expire is for a datagram line on which no reply has come for a while.
func (s *stream) expire() {
	s.mu.Lock()
	switch now := s.now(); {
	case s.sentAll || s.ended:
		s.finish(nil)
	case now-s.sentAt < s.patience.wait: // a late reply has lengthened it
		s.timer.Reset(s.sentAt + s.patience.wait - now)
	default:
		if len(s.overdue) >= maxOverdue {
			clear(s.overdue)
		}
		s.overdue[s.sent] = s.sentAt
		s.patience.expired()
		s.end(s.sendNext(now))
		return
	}
	s.mu.Unlock()
}

// receive takes replies until the line is closed.
func (s *stream) receive() (err error) {
	if !s.plan.paced() {
		s.mu.Lock()
		err = s.sendNext(s.now())
	}
	for reply, previous := (message{}), uint64(0); err == nil; previous = reply.sequence {
		if err := s.wire.read(&reply); err != nil {
			return explain(err)
		}
		now := s.now()
		s.mu.Lock()
		asked := reply.stream == uint32(s.id) && reply.length == s.Spec.ReplySize && reply.sequence-1 < s.sent
		if !s.Spec.Lossy && (!asked || reply.sequence != previous+1) {
			s.mu.Unlock()
			return measure.ProtocolError.Errorf("the reply to request %d of stream %d came where that to request %d was due", reply.sequence, reply.stream, previous+1)
		}
		if asked && !s.ended {
			s.count(reply.sequence, now)
		}
		if asked && reply.sequence == s.sent && !s.plan.paced() {
			err = s.sendNext(now)
			continue
		}
		s.settle()
		s.mu.Unlock()
	}
	return err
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

// end fails the stream, unless err is nil.
func (s *stream) end(err error) {
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finish(err)
	}
}

// finish needs the lock. What is in hand when the test is stopped has not failed.
func (s *stream) finish(err error) {
	if s.ended {
		return
	}
	defer s.running.Done()
	if s.ended = true; s.Spec.Lossy {
		s.timer.Stop()
	}
	if s.ctx.Err() != nil {
		return
	}
	if err != nil {
		s.err = fmt.Errorf("after %d requests: %w", s.sent, err)
	}
	if s.firstMeasured > 0 {
		s.tally.failed(int64(s.sent+1-s.firstMeasured-s.replies.Next()), s.now(), err)
	}
}

func (s *stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
