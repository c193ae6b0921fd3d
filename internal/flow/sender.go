package flow

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/pacing"
)

// Config describes one flow.
type Config struct {
	Spec      *measure.Spec
	Direction measure.Direction
	Framing   Framing
	Payload   Payload
	Lease     *Lease
}

// A Sender decides when one direction's frames go, and counts them. One goroutine
// calls StartsMeasuring, Step, Sequence and Release, and any may call the rest. Times are
// readings of the group's clock.
type Sender struct {
	spec  *measure.Spec
	group *Group
	lease *Lease
	line  *line.Line
	out   *batcher
	frame Frame // the next
	// allowed is the payload that the server's operator still allows, out of the test's maxBytes.
	allowed, maxBytes int64

	// The phase in hand: warm-up, or the measured part.
	start, end time.Duration // start is 0 between phases
	bytesLeft  int64
	framesLeft int64
	pacer      *pacing.Pacer
	// owed is the payload that is left of frames that the pacer has let go.
	owed int64

	// gauge is nil unless the test is on a stream, and no number of bytes limits it.
	gauge                           *gauge
	trickles                        atomic.Bool
	wroteAt, heldSince, losingSince time.Duration

	mu      sync.Mutex // guards the rest
	sent    measure.Sending
	written int64 // all payload, warm-up too
	markers markers
	origin  measure.Origin
}

// NewSender returns a Sender that fails with [measure.ByteLimitReached] once the whole test would
// pass maxBytes, unless that is 0.
func NewSender(l *line.Line, c Config, maxBytes int64) *Sender {
	s := &Sender{spec: c.Spec, group: c.Lease.group, lease: c.Lease, line: l, frame: Frame{Warmup: c.Spec.Warmup > 0}, allowed: math.MaxInt64, maxBytes: maxBytes}
	s.out = newBatcher(outlet{l.Write, l.NoteWriting, l.Gather, l.Fast, l.MaxDatagram, l.Batches, l.IsKernelUDP()}, c)
	if l.MaxDatagram == 0 && (c.Spec.Bytes == 0 || c.Spec.Bytes == measure.Endless) {
		s.gauge = new(gauge)
	}
	if maxBytes > 0 {
		s.allowed = c.Spec.Share(maxBytes)
	}
	return s
}

// KeepMarks makes the Sender mark intervals, for [Sender.Marks]. They count from the
// test's first write, or if alone is set from this line's. It must come before the first Step.
func (s *Sender) KeepMarks(interval time.Duration, alone bool) {
	origin := &s.group.Departure
	if alone {
		origin = &s.origin
	}
	s.markers = markers{measure.NewMarker(interval, origin)}
}

// StartsMeasuring reports whether the next Step begins the measured part.
func (s *Sender) StartsMeasuring() bool { return s.start == 0 && !s.frame.Warmup }

// Sequence returns the number of the next frame.
func (s *Sender) Sequence() uint64 { return s.frame.Sequence }

func (s *Sender) beginPhase(now time.Duration) {
	length := s.spec.Warmup
	s.start, s.end, s.frame.Sequence = now, math.MaxInt64, 0
	s.bytesLeft, s.framesLeft, s.owed = math.MaxInt64, math.MaxInt64, 0
	if !s.frame.Warmup {
		s.origin.Offer(now)
		if length = s.spec.Duration; s.spec.Bytes > 0 {
			s.bytesLeft = s.spec.Share(s.spec.Bytes)
		}
	}
	if length > 0 {
		s.end = now + length
	}
	if s.spec.Rate > 0 {
		s.pacer = pacing.NewPacer(float64(s.spec.Rate)/8/float64(s.spec.PayloadSize)/float64(max(s.spec.Burst, 1)), s.group.Clock.Time(now))
		if length > 0 {
			s.framesLeft = s.spec.FramesDue(length)
		}
	}
}

// Step sends at most one batch. It returns the time after that, when to call it
// again, and whether the last frame has gone.
func (s *Sender) Step(now time.Duration) (after, next time.Duration, done bool, err error) {
	if s.heldSince != 0 {
		s.noteHeld(now)
	}
	// The measured part begins once there is room, or a backlog of warm-up could outlast it.
	if s.gauge != nil && (s.start == 0 || now < s.end) && s.gauge.await(s.line) {
		now = s.group.Clock.Now()
	}
	if s.start == 0 {
		s.beginPhase(now)
	}
	if s.bytesLeft == 0 || now >= s.end {
		done = !s.frame.Warmup
		s.noteForgiven(now)
		s.start, s.frame.Warmup = 0, false
		return now, now, done, nil
	}
	size, frames := s.nextBatch()
	if due := s.heldUntil(); due > now {
		s.heldSince = now
		return now, min(due, s.end), false, nil
	} else if due != 0 {
		frames = 1
	}
	if s.pacer != nil && s.owed == 0 && s.framesLeft == 0 {
		return now, s.end, false, nil
	}
	if room := min(s.bytesLeft, s.allowed); room < int64(frames)*int64(size) {
		if frames = int(room / int64(size)); frames == 0 {
			return now, now, false, measure.ByteLimitReached(s.maxBytes)
		}
	}
	if s.pacer != nil && s.owed == 0 {
		burst := int64(max(s.spec.Burst, 1))
		bursts, due := s.pacer.Take(s.group.Clock.Time(now), int(max(min(int64(frames), s.framesLeft)/burst, 1)))
		if bursts == 0 {
			return now, min(s.group.Clock.At(due), s.end), false, nil
		}
		taken := min(int64(bursts)*burst, s.framesLeft)
		frames, s.framesLeft, s.owed = int(min(int64(frames), taken)), s.framesLeft-taken, taken*int64(s.spec.PayloadSize)
	}
	s.frame.Length, s.frame.Sent = size, now
	if err := s.out.write(&s.frame, frames); err != nil {
		return now, now, false, err
	}
	after = s.group.Clock.Now()
	s.out.adapt(frames, after-now)
	s.count(now, after, int64(frames), int64(frames)*int64(size))
	return after, after, false, nil
}

// nextBatch returns the size of the next frames, and the most that one write may hold.
// A short frame goes alone.
func (s *Sender) nextBatch() (size, frames int) {
	size, frames = int(min(int64(s.spec.PayloadSize), s.bytesLeft)), s.out.batch
	if s.owed > 0 {
		size, frames = int(min(int64(size), s.owed)), int(max(min(int64(frames), s.owed/int64(size)), 1))
	}
	// A buffer drains while it is written to. A write of more than twice its size would be
	// prepared, and then wait.
	most := 2 * min(s.line.SendRoom(), math.MaxInt32/2)
	if s.gauge != nil {
		if most = min(most, max(s.gauge.ahead(), minWrite)); s.spec.ShortFrames {
			size = min(size, max(s.gauge.ahead(), minWrite))
		}
	}
	if most < frames*size {
		frames = max(most/size, 1)
	}
	if size < s.spec.PayloadSize {
		frames = 1
	}
	return size, frames
}

func (s *Sender) count(began, ended time.Duration, frames, bytes int64) {
	s.bytesLeft, s.allowed, s.owed, s.wroteAt = s.bytesLeft-bytes, s.allowed-bytes, max(s.owed-bytes, 0), began
	if s.gauge != nil {
		s.gauge.add(bytes, ended)
	}
	s.lease.Count(bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written += bytes
	if s.frame.Warmup {
		return
	}
	if s.sent.Packets == 0 {
		s.sent.From = began
	}
	s.markers.record(ended, s.sent.Mark())
	s.sent.Packets += frames
	s.sent.Bytes += bytes
	s.sent.To = ended
	if s.pacer != nil {
		s.sent.To = max(ended, s.sent.From+s.pacer.Scheduled())
	}
}

func (s *Sender) noteForgiven(now time.Duration) {
	if s.pacer != nil && !s.frame.Warmup {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sent.Forgiven = s.pacer.Forgiven(s.group.Clock.Time(now))
	}
}

// Marks returns the marks that are ready, and when there may be more.
func (s *Sender) Marks(now time.Duration, ended bool) (marks []measure.Mark, next time.Duration) {
	if s.markers == nil {
		return nil, measure.Never
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if next = measure.Never; ended {
		s.markers.close()
	} else {
		next = s.markers.advance(now, s.sent.To, s.sent.Mark())
	}
	return s.markers[0].Take(), next
}

// Account returns the measured part so far, all the payload written, and the most
// frames that a write in progress may hold.
func (s *Sender) Account() (sent measure.Sending, written, writing int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent, s.written, int64(s.out.max)
}

// Release frees what writing holds.
func (s *Sender) Release() { s.out.release() }
