package engine

import (
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/pacing"
)

// A sender decides when one direction's DATA frames go, and counts them. Only the
// writer goroutine calls step. Times are on the group's clock.
type sender struct {
	params *Params
	group  *Group
	out    *batcher
	header frame.Header
	// allowed is the payload that the server's operator still allows.
	allowed int64

	// The phase in hand: warm-up, or the measured part.
	start, end time.Duration // start is 0 between phases
	bytesLeft  int64
	framesLeft int64
	pacer      *pacing.Pacer

	mu      sync.Mutex // guards the rest
	sent    extension.Sending
	written int64   // all payload, warm-up too
	marker  *marker // set only where the receiver keeps no marks
}

func newSender(p *Params, group *Group, direction frame.Flags, out *batcher, allowed int64) *sender {
	if p.Warmup > 0 {
		direction |= frame.Warmup
	}
	return &sender{params: p, group: group, out: out, header: p.header(frame.Data, direction), allowed: allowed}
}

func (s *sender) measuring() bool { return s.header.Flags&frame.Warmup == 0 }

func (s *sender) beginPhase(now time.Duration) {
	p := s.params
	length := p.Warmup
	s.start, s.end, s.header.Sequence = now, math.MaxInt64, 0
	s.bytesLeft, s.framesLeft = math.MaxInt64, math.MaxInt64
	if s.measuring() {
		length = p.Duration
		if p.Bytes > 0 {
			s.bytesLeft = p.Share(p.Bytes)
		}
	}
	if length > 0 {
		s.end = now + length
	}
	if p.Rate > 0 {
		s.pacer = pacing.NewPacer(float64(p.Rate)/8/float64(p.PayloadSize), s.group.time(now))
		if length > 0 {
			s.framesLeft = FramesDue(length, p.Rate, p.PayloadSize)
		}
	}
}

// FramesDue counts the frames that fall due before length has passed. It is exact,
// so that rounding in the pacer can never add one.
func FramesDue(length time.Duration, rate uint64, payload int) int64 {
	perFrame := uint64(payload) * 8 * uint64(time.Second)
	high, low := bits.Mul64(uint64(length), rate)
	if high >= perFrame/4 {
		return math.MaxInt64
	}
	frames, rest := bits.Div64(high, low, perFrame)
	return int64(frames + min(rest, 1))
}

// step sends at most one batch. It returns the time after that, when to call it
// again, and whether the last frame has gone.
func (s *sender) step(now time.Duration) (after, next time.Duration, done bool, err error) {
	if s.start == 0 {
		s.beginPhase(now)
	}
	if s.bytesLeft == 0 || now >= s.end {
		done = s.measuring()
		s.noteForgiven(now)
		s.start, s.header.Flags = 0, s.header.Flags&^frame.Warmup
		return now, now, done, nil
	}
	if s.framesLeft == 0 {
		return now, s.end, false, nil
	}
	size := int(min(int64(s.params.PayloadSize), s.bytesLeft))
	frames := int(min(int64(s.out.batch), s.framesLeft))
	if room := min(s.bytesLeft, s.allowed); room < int64(frames)*int64(size) {
		if frames = int(room / int64(size)); frames == 0 {
			return now, now, false, errByteLimit
		}
	}
	if s.pacer != nil {
		var due time.Time
		if frames, due = s.pacer.Take(s.group.time(now), frames); frames == 0 {
			return now, min(s.group.clock(due), s.end), false, nil
		}
	}
	s.header.Length, s.header.Time = size, uint64(now/time.Microsecond)
	if err := s.out.write(&s.header, frames, now); err != nil {
		return now, now, false, s.out.explain(err, size)
	}
	after = s.group.now()
	s.out.adapt(frames, after-now)
	s.count(now, after, int64(frames), int64(frames)*int64(size))
	return after, after, false, nil
}

func (s *sender) count(began, ended time.Duration, frames, bytes int64) {
	s.bytesLeft, s.allowed, s.framesLeft = s.bytesLeft-bytes, s.allowed-bytes, s.framesLeft-frames
	s.group.moved.Add(bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written += bytes
	if !s.measuring() {
		return
	}
	if s.sent.Packets == 0 {
		s.sent.From = began
		s.group.departure.offer(began)
	}
	s.markUpTo(ended)
	s.sent.Packets += frames
	s.sent.Bytes += bytes
	s.sent.To = ended
	if s.pacer != nil {
		s.sent.To = max(ended, s.sent.From+s.pacer.Scheduled())
	}
}

func (s *sender) noteForgiven(now time.Duration) {
	if s.pacer != nil && s.measuring() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sent.Forgiven = s.pacer.Forgiven(s.group.time(now))
	}
}

// markUpTo needs s.mu.
func (s *sender) markUpTo(now time.Duration) {
	if s.marker != nil && s.marker.passed(now) {
		s.marker.record(now, meter.Mark{Bytes: s.sent.Bytes, Packets: s.sent.Packets})
	}
}

// takeMarks returns the marks that are ready, and when there will be more.
func (s *sender) takeMarks(now time.Duration, ended bool) (marks []meter.Mark, next time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ended {
		s.marker.close()
	} else {
		s.markUpTo(now)
		next = s.marker.release(now)
	}
	return s.marker.take(), next
}

func (s *sender) account() (sent extension.Sending, written int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent, s.written
}
