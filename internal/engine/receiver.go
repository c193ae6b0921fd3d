package engine

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// minStragglerWait is the least time that late datagrams get after the END.
const minStragglerWait = 250 * time.Millisecond

var errTooLate = errors.New("DATA too far out of sequence to place")

// A receiver counts and checks one direction of one line. Times are on the
// group's clock. The endpoint's lock guards it.
type receiver struct {
	lossy, verifies bool
	payloadSize     int
	bodies          bodies
	marker          marker

	counts     stats.Received
	heard      int64
	sequence   meter.Sequence
	nextWarmup uint64
	jitter     meter.Jitter
	arrivals   arrivals
	damage     *extension.Damage
	stamped    bool
	maxWhole   int
	// The supervisor has seen no input after lastInput since quietSince.
	quietSince, lastInput time.Duration

	// The input in hand, whose frames share one arrival time.
	now     time.Duration
	sampled bool

	// The frame in hand.
	number         uint64
	shift          extension.Shift
	offset, left   int
	warmup         bool
	counted, wrong bool

	sent     *extension.Sending // the sender's final count
	endedAt  time.Duration
	finished bool
}

func (r *receiver) beginInput(now time.Duration) {
	r.now, r.sampled = now, false
	r.markUpTo(now)
}

// endInput reports whether the input held the first measured bytes.
func (r *receiver) endInput() (first bool) {
	if first = r.arrivals.add(r.counts.Bytes, r.now); first {
		r.marker.origin.offer(r.now)
	}
	return first
}

// begin takes a DATA header. Unless it fails, the whole body must follow.
func (r *receiver) begin(h *frame.Header, shift extension.Shift) error {
	r.warmup, r.counted = h.Flags&frame.Warmup != 0, false
	switch {
	case !r.lossy && (h.Sequence != r.expected() || r.sent != nil):
		return fmt.Errorf("frame %d came out of turn", h.Sequence)
	case r.warmup:
		r.nextWarmup++
	case !r.finished:
		if verdict := r.sequence.Add(h.Sequence); verdict == meter.InOrder {
			r.counted = true
		} else if err := r.irregular(verdict); err != nil {
			return err
		}
	}
	if r.counted {
		r.counts.Packets++
		if !r.sampled && h.Time != 0 {
			r.sample(stampTime(h.Time))
		}
	}
	r.number, r.shift, r.offset, r.left, r.wrong = h.Sequence, shift, 0, h.Length, false
	return nil
}

func (r *receiver) expected() uint64 {
	if r.warmup {
		return r.nextWarmup
	}
	return r.sequence.Next()
}

func (r *receiver) irregular(verdict meter.Arrival) error {
	switch verdict {
	case meter.OutOfOrder:
		r.counts.OutOfOrder++
		r.counted = true
	case meter.Duplicate:
		r.counts.Duplicates++
	default:
		return errTooLate
	}
	return nil
}

func (r *receiver) sample(sent time.Duration) {
	r.sampled = true
	r.jitter.Add(sent, r.now)
	r.arrivals.departed(sent)
}

// body takes the next piece of the frame in hand.
func (r *receiver) body(piece []byte) {
	if r.verifies {
		r.verify(piece)
	}
	r.unchecked(len(piece))
}

// unchecked counts the next n bytes of the frame in hand.
func (r *receiver) unchecked(n int) {
	r.offset += n
	r.left -= n
	r.heard += int64(n)
	if r.counted {
		r.counts.Bytes += int64(n)
	}
}

// run takes the frames at the start of b that follow on from the one that has
// just ended, whose header was h, and returns their size.
func (r *receiver) run(header, b []byte, h *frame.Header) int {
	if !r.counted || r.left > 0 || h.Sequence+1 != r.sequence.Next() || h.Sequence > math.MaxInt64/2 {
		return 0
	}
	frames, stride := extension.RunLength((*[frame.HeaderSize]byte)(header), b, h), frame.HeaderSize+h.Length
	for i := 0; i < frames && r.verifies; i++ {
		r.number, r.offset, r.left, r.wrong = r.number+1, 0, h.Length, false
		r.verify(b[i*stride+frame.HeaderSize:][:h.Length])
	}
	r.left = 0
	r.sequence.AddRun(frames)
	r.counts.Packets += int64(frames)
	r.counts.Bytes += int64(frames * h.Length)
	r.heard += int64(frames * h.Length)
	return frames * stride
}

func (r *receiver) verify(piece []byte) {
	if r.wrong {
		return
	}
	poolOffset := ownBytes
	if r.shift != 0 {
		poolOffset = r.shift.Offset(r.number, r.payloadSize)
	}
	if i := r.bodies.mismatch(piece, r.bodies.number(r.number, r.warmup), poolOffset, r.offset); i >= 0 {
		r.wrong = true
		r.damaged(r.number, r.offset+i, piece[i:])
	}
	switch {
	case !r.counted:
	case r.wrong:
		r.counts.ValidationErrors++
	case len(piece) == r.left:
		r.counts.Valid++
	}
}

// damaged keeps the first damage, with a sample of what was found there.
func (r *receiver) damaged(sequence uint64, offset int, found []byte) {
	if r.damage == nil {
		r.damage = &extension.Damage{Sequence: int64(sequence << 1 >> 1), Offset: offset, Warmup: r.warmup}
		r.damage.Found = bytes.Clone(found[:min(len(found), damageSample)])
	}
}

// end takes the sender's final count.
func (r *receiver) end(sent extension.Sending) error {
	if r.sent != nil {
		return nil
	}
	if !r.lossy && (sent.Packets != r.counts.Packets || sent.Bytes != r.counts.Bytes) {
		return fmt.Errorf("%d frames of %d bytes in all were sent, but %d of %d arrived",
			sent.Packets, sent.Bytes, r.counts.Packets, r.counts.Bytes)
	}
	r.sent, r.endedAt = &sent, r.now
	return nil
}

// finishTime returns when the count becomes final, once the end has come. A path
// that has lost, repeated or reordered anything may have more to deliver.
func (r *receiver) finishTime(rtt time.Duration) time.Duration {
	if r.lost() == 0 && r.counts.Duplicates == 0 && r.counts.OutOfOrder == 0 {
		return r.endedAt
	}
	return max(r.endedAt, r.arrivals.last) + max(minStragglerWait, 2*rtt)
}

// finish makes the counts final.
func (r *receiver) finish(now time.Duration) {
	r.markUpTo(now)
	r.marker.close()
	r.finished, r.counted = true, false
}

// release gives up the pool. What arrives afterwards is not checked.
func (r *receiver) release() {
	r.verifies = false
	r.bodies.release()
}

func (r *receiver) lost() int64 {
	sent := int64(r.sequence.Next())
	if r.sent != nil {
		sent = r.sent.Packets
	}
	return max(sent-r.counts.Packets, 0)
}

func (r *receiver) markUpTo(now time.Duration) {
	if r.marker.passed(now) && !r.finished {
		r.marker.record(now, meter.Mark{Bytes: r.counts.Bytes, Packets: r.counts.Packets, Lost: r.lost(), Jitter: r.jitter.Estimate()})
	}
}

// markSilence ends the intervals that no input has ended, and returns when to call
// it again. Input may have arrived in time and not yet been read, above all after
// the process was stopped, so the reader must first be seen idle for a while.
func (r *receiver) markSilence(now time.Duration) (next time.Duration) {
	wait := meter.MarkDelay(r.marker.interval)
	silent := r.now == r.lastInput && r.marker.passed(r.quietSince)
	if silent && now < r.quietSince+wait {
		return r.quietSince + wait
	}
	if silent {
		r.markUpTo(r.quietSince)
	}
	if r.quietSince, r.lastInput = now, r.now; r.marker.passed(now) {
		return now + wait
	}
	return r.marker.boundary(r.marker.index + 1)
}

// account returns the figures so far. Percentiles are worth their cost only in a
// final one.
func (r *receiver) account(idle idleTransit, rtt time.Duration, final bool) *extension.Receiving {
	a := &extension.Receiving{Received: r.counts, Heard: r.heard, Damage: r.damage, Stamped: r.stamped, MaxDatagram: r.maxWhole}
	a.Lost, a.Jitter = r.lost(), r.jitter.Estimate()
	if final {
		a.DelayVariation = r.jitter.Variation()
	}
	a.From, a.To, a.FromFirstWrite = r.arrivals.span(r.counts.Packets, idle, rtt)
	return a
}
