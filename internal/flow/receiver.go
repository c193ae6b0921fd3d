package flow

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// MinStragglerWait is the least time that late datagrams get after the sender's end.
const MinStragglerWait = 250 * time.Millisecond

// lateStart is longer than the first frame of a sound path is held up.
const lateStart = time.Second

// maxAwait is how long intervals wait for frames that have arrived and are not yet given.
const maxAwait = 5 * time.Second

var errTooLate = errors.New("data too far out of sequence to place")

// A Receiver counts and checks one direction of one line. It is not safe for
// concurrent use. Times are readings of the group's clock.
//
// Input that arrived at one time goes between BeginInput and EndInput. Each frame of
// it is a call of Begin, and then of Body or Skip until nothing is Left.
type Receiver struct {
	spec     *measure.Spec
	group    *Group
	lease    *Lease
	framing  Framing
	transit  func() measure.Transit
	header   int // its size
	verifies bool
	bodies   bodies
	markers  markers
	origin   measure.Origin

	counts     stats.Received
	heard      int64
	sequence   meter.Sequence
	nextWarmup uint64
	jitter     meter.Jitter
	arrivals   arrivals
	damage     *measure.Damage
	stamped    bool
	maxWhole   int
	// In a controlled test, what arrives before warmUntil is warm-up. So are the frames
	// that are numbered below omitted.
	warmUntil time.Duration
	omitted   uint64

	// The input in hand.
	now         time.Duration
	sampled     bool
	heardBefore int64

	// The frame in hand.
	frame          Frame
	offset, left   int
	counted, wrong bool

	sent        *measure.Sending // the sender's final count
	endedAt     time.Duration
	awaitsUntil time.Duration
	finished    bool
}

// NewReceiver returns a Receiver, which the caller must release. It asks transit how the
// sender's clock relates to ours.
func NewReceiver(c Config, transit func() measure.Transit) *Receiver {
	r := &Receiver{transit: transit, spec: c.Spec, group: c.Lease.group, lease: c.Lease, framing: c.Framing, header: c.Framing.HeaderSize(), verifies: c.Spec.Verify}
	if r.sequence.MaxGaps = gapsKept(c.Spec); r.verifies {
		r.bodies = newBodies(c)
	}
	if c.Spec.Controlled && c.Spec.Warmup > 0 {
		r.warmUntil = measure.Never
	}
	return r
}

// Start takes the time at which the test began.
func (r *Receiver) Start(now time.Duration) { r.warmUntil = min(r.warmUntil, now+r.spec.Warmup) }

// NewMarker returns a Marker that the Receiver feeds. Its intervals count from the
// test's first arrival, or if alone is set from this line's.
func (r *Receiver) NewMarker(interval time.Duration, alone bool) *measure.Marker {
	origin := &r.group.Arrival
	if alone {
		origin = &r.origin
	}
	r.markers = append(r.markers, measure.NewMarker(interval, origin))
	return r.markers[len(r.markers)-1]
}

// BeginInput takes the time at which the next frames arrived.
func (r *Receiver) BeginInput(now time.Duration) {
	r.now, r.sampled, r.heardBefore = now, false, r.heard
	r.markUpTo(now)
}

// NoteMessage takes what the kernel says of a datagram.
func (r *Receiver) NoteMessage(m *line.Message) {
	r.stamped, r.maxWhole = m.Stamped, max(r.maxWhole, m.MaxWhole)
}

// EndInput returns the input's payload, and whether it held the first measured bytes.
func (r *Receiver) EndInput() (payload int64, first bool) {
	if payload = r.heard - r.heardBefore; payload == 0 {
		return 0, false
	}
	r.lease.Count(payload)
	if r.counts.Bytes != r.arrivals.bytes {
		r.group.stalls.arrive(r.now)
	}
	if first = r.arrivals.add(r.counts.Bytes, r.now); first {
		r.group.Arrival.Offer(r.now)
		r.origin.Offer(r.now)
	}
	if r.arrivals.bytes == 0 || first && payload > r.counts.Bytes {
		r.arrivals.lastWarmup = r.now
	}
	return payload, first
}

// Begin takes a header. Unless it fails, the whole body must follow.
func (r *Receiver) Begin(f *Frame) error {
	if r.warmUntil != 0 {
		r.renumber(f)
	}
	r.frame.Warmup, r.counted = f.Warmup, false
	switch {
	case !r.spec.Lossy && (f.Sequence != r.expected() || r.sent != nil):
		return fmt.Errorf("frame %d came out of turn", f.Sequence)
	case f.Warmup:
		r.nextWarmup++
	case f.Sequence > uint64(meter.Longest(r.now)): // no line carries a frame each nanosecond
		return errTooLate
	case !r.finished:
		if r.counts.Packets == 0 {
			r.noteLateStart(f)
		}
		if verdict := r.sequence.Add(f.Sequence); verdict == meter.InOrder {
			r.counted = true
		} else if err := r.irregular(verdict); err != nil {
			return err
		}
	}
	if r.counted {
		r.counts.Packets++
		if !r.sampled && f.Sent != 0 {
			r.sampled = true
			r.jitter.Add(f.Sent, r.now)
			r.arrivals.departed(f.Sent)
		}
	}
	r.frame, r.offset, r.left, r.wrong = *f, 0, f.Length, false
	return nil
}

// renumber tells the warm-up from the rest, for a sender that does not.
func (r *Receiver) renumber(f *Frame) {
	if r.now < r.warmUntil && f.Sequence <= uint64(meter.Longest(r.now)) {
		r.omitted = max(r.omitted, f.Sequence+1)
	}
	if f.Warmup = f.Sequence < r.omitted; !f.Warmup {
		f.Sequence -= r.omitted
	}
}

// Unframed takes n bytes of a stream that has no frames.
func (r *Receiver) Unframed(n int) {
	if r.heard += int64(n); r.now >= r.warmUntil && !r.finished {
		r.counts.Bytes += int64(n)
		r.counts.Packets = r.counts.Bytes / int64(r.spec.PayloadSize)
	}
}

// noteLateStart takes the first measured frame. If the test's first should have arrived long
// before, the intervals count from then, and so show the outage where it was.
func (r *Receiver) noteLateStart(f *Frame) {
	idle, firstSent := r.transit(), float64(f.Sent)
	if r.spec.Rate > 0 {
		firstSent -= float64(f.Sequence) * float64(r.spec.PayloadSize) * 8e9 / float64(r.spec.Rate)
	}
	if firstSent <= 0 || idle.Size == 0 {
		return
	}
	if due := max(time.Duration(firstSent)+idle.Delay, r.arrivals.lastWarmup, time.Microsecond); r.now-due >= lateStart {
		r.group.Arrival.Offer(due)
		r.origin.Offer(due)
		r.group.stalls.arrive(due)
		r.markUpTo(r.now)
	}
}

func (r *Receiver) expected() uint64 {
	if r.frame.Warmup {
		return r.nextWarmup
	}
	return r.sequence.Next()
}

func (r *Receiver) irregular(verdict meter.Arrival) error {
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

// Left returns how much of the frame in hand has yet to come.
func (r *Receiver) Left() int { return r.left }

// Body takes the next piece of the frame in hand.
func (r *Receiver) Body(piece []byte) {
	if r.verifies {
		r.verify(piece)
	}
	r.Skip(len(piece))
}

// Skip counts the next n bytes of the frame in hand, unchecked.
func (r *Receiver) Skip(n int) {
	r.offset += n
	r.left -= n
	r.heard += int64(n)
	if r.counted {
		r.counts.Bytes += int64(n)
	}
}

// Run takes the frames at the start of b that continue the run of the one that has
// just ended, which began with header. It returns their size.
func (r *Receiver) Run(header, b []byte) int {
	f, stride := &r.frame, r.header+r.frame.Length
	if len(b) < stride || !r.counted || r.left > 0 || f.Sequence+1 != r.sequence.Next() || f.Sequence > math.MaxInt64/2 {
		return 0
	}
	frames := r.framing.RunLength(header, b, f)
	for i := 0; i < frames && r.verifies; i++ {
		f.Sequence++
		body := b[i*stride+r.header:][:f.Length]
		// A whole body that matches needs none of the state that verify keeps for pieces.
		if r.bodies.mismatch(body, r.bodies.number(f), f.poolOffset(r.spec.PayloadSize), 0) < 0 {
			r.counts.Valid++
			continue
		}
		r.offset, r.left, r.wrong = 0, f.Length, false
		r.verify(body)
	}
	r.left = 0
	r.sequence.AddRun(frames)
	r.counts.Packets += int64(frames)
	r.counts.Bytes += int64(frames * f.Length)
	r.heard += int64(frames * f.Length)
	return frames * stride
}

func (r *Receiver) verify(piece []byte) {
	if r.wrong {
		return
	}
	f := &r.frame
	if i := r.bodies.mismatch(piece, r.bodies.number(f), f.poolOffset(r.spec.PayloadSize), r.offset); i >= 0 {
		r.wrong = true
		r.damaged(f.Sequence, r.offset+i, piece[i:])
	}
	switch {
	case !r.counted:
	case r.wrong:
		r.counts.ValidationErrors++
	case len(piece) == r.left:
		r.counts.Valid++
	}
}

// Garbled takes bytes that stood where a stream's next header should have, and says
// how far it had got. Where data was due, the likely cause is damage on the path.
func (r *Receiver) Garbled(found []byte, cause error) error {
	if r.finished {
		return cause
	}
	r.damaged(r.expected(), -r.header, found)
	return fmt.Errorf("after %d payload bytes: %w", r.heard, cause)
}

// damaged keeps the first damage, with a sample of what was found there.
func (r *Receiver) damaged(sequence uint64, offset int, found []byte) {
	if r.damage == nil {
		r.damage = &measure.Damage{Sequence: int64(sequence << 1 >> 1), Offset: offset, Warmup: r.frame.Warmup}
		r.damage.Found = bytes.Clone(found[:min(len(found), damageSample)])
	}
}

// End takes the sender's final count.
func (r *Receiver) End(sent *measure.Sending) {
	if r.sent == nil {
		r.sent, r.endedAt = sent, r.now
	}
}

// Advance does what the passing of time calls for, and returns when to call it again.
// Once the sender has ended, the count becomes final at once on a path that was clean,
// or if the line is gone. Any other path may have more to deliver.
func (r *Receiver) Advance(now time.Duration, lineGone bool) (next time.Duration, finished bool) {
	switch {
	case r.finished:
	case r.sent == nil && now < r.awaitsUntil && r.arrivals.last <= r.awaitsUntil-maxAwait+r.spec.RTT:
		return r.awaitsUntil, false
	case r.sent == nil:
		return r.markers.advance(now, r.now, r.mark()), false
	case !lineGone && r.lost()+r.counts.Duplicates+r.counts.OutOfOrder > 0:
		if next = max(r.endedAt, r.arrivals.last) + max(MinStragglerWait, 2*r.spec.RTT); next > now {
			return next, false
		}
	}
	r.Finish(now)
	return measure.Never, true
}

// Finish makes the counts final.
func (r *Receiver) Finish(now time.Duration) {
	if !r.finished && r.arrivals.bytes > 0 {
		r.noteLastStall(now)
	}
	r.markUpTo(now)
	r.markers.close()
	r.finished, r.counted = true, false
}

// noteLastStall counts the time after the last arrival in which more was due.
func (r *Receiver) noteLastStall(now time.Duration) {
	switch a := &r.arrivals; {
	case r.sent == nil:
		r.group.stalls.arrive(now)
	case r.sent.Packets > int64(r.sequence.Next()) && a.lastSent != 0:
		r.group.stalls.arrive(min(a.last+r.sent.To-a.lastSent, now))
	}
}

// longestStall returns that of the whole test. It may have been before the first arrival.
func (r *Receiver) longestStall(idle measure.Transit) stats.Stall {
	origin, firstSent := r.group.Arrival.Get(), r.arrivals.firstSent
	if r.arrivals.bytes == 0 {
		return stats.Stall{}
	}
	if r.sent != nil && r.sent.From != 0 {
		firstSent = r.sent.From
	}
	longest := r.group.stalls.get(origin)
	if wait := origin - max(firstSent+idle.Delay, r.arrivals.lastWarmup); firstSent != 0 && idle.Size != 0 && wait > longest.Length {
		return stats.Stall{Length: wait}
	}
	return longest
}

// Await says that a later frame than any so far has arrived, and may yet be given, with
// those behind it. Silence meanwhile ends no interval. Call the result before giving it.
func (r *Receiver) Await(now time.Duration) (confirm func()) {
	inOrder := r.counts.Packets - r.counts.OutOfOrder
	r.awaitsUntil = now + maxAwait
	return func() {
		// It has overtaken all that was counted since.
		r.counts.OutOfOrder = max(r.counts.OutOfOrder, r.counts.Packets-inOrder)
	}
}

// Release gives up the pool. What arrives afterwards is not checked.
func (r *Receiver) Release() {
	r.verifies = false
	r.bodies.release()
}

func (r *Receiver) lost() int64 {
	sent := int64(r.sequence.Next())
	if r.sent != nil {
		sent = r.sent.Packets
	}
	return max(sent-r.counts.Packets, 0)
}

func (r *Receiver) mark() measure.Mark {
	return measure.Mark{Bytes: r.counts.Bytes, Packets: r.counts.Packets, Lost: r.lost(), Jitter: r.jitter.Estimate()}
}

func (r *Receiver) markUpTo(now time.Duration) {
	if r.markers.due(now) && !r.finished {
		r.markers.record(now, r.mark())
	}
}

// Progress returns how far the Receiver has got.
func (r *Receiver) Progress() measure.Progress {
	p := measure.Progress{
		Bytes: r.counts.Bytes, Packets: r.counts.Packets, Frame: r.sequence.Next(), Omitted: int64(r.omitted),
		SentOver: r.arrivals.lastSent - r.arrivals.firstSent, SawEnd: r.sent != nil,
	}
	if r.left > 0 {
		p.Frame, p.Offset, p.MidFrame = r.frame.Sequence, r.offset, true
	}
	return p
}

// Account returns the figures so far. Percentiles are worth their cost only in a
// final one.
func (r *Receiver) Account(final bool) *measure.Receiving {
	transit := r.transit()
	a := &measure.Receiving{Received: r.counts, Heard: r.heard, Damage: r.damage, Stamped: r.stamped, MaxDatagram: r.maxWhole}
	a.Lost, a.Jitter, a.Stall = r.lost(), r.jitter.Estimate(), r.longestStall(transit)
	if final {
		a.DelayVariation = r.jitter.Variation()
	}
	a.From, a.To, a.FromFirstWrite = r.arrivals.span(r.counts.Packets*int64(r.header), transit, r.spec.RTT)
	return a
}
