package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

const (
	// firstLook is how long a stream may deliver nothing before the path is checked.
	firstLook = 1500 * time.Millisecond
	// A full queue also favours small packets. So many lines each try a probe of a full
	// segment, which TCP sends about four times.
	checkLines = 16
	largeProbe = 1500
)

var errBlackHole = measure.TimedOut.Errorf("timed out: no payload arrived, though small packets cross the path, so its MTU is the likely cause")

// bulk is the workload of streams that send data, in one direction or both.
type bulk struct {
	streams
	intervals *measure.Feed

	// watching ends with the streams. blackHole is set by the watch, before the runner returns.
	watching     context.Context
	stopWatching context.CancelFunc
	blackHole    bool
}

func newBulk(r *runner, onInterval func(Direction, stats.Interval)) *bulk {
	c := r.config
	b := &bulk{intervals: newFeed(c.Direction, c.Streams, c.Interval, true, onInterval)}
	b.init(r, c.Streams)
	return b
}

func (b *bulk) open(ctx context.Context) error {
	b.watching, b.stopWatching = context.WithCancel(ctx)
	return b.openAll(ctx, func(stream int) (env engine.Env) {
		env.Outbound, env.Inbound = b.intervals.Tracks(stream)
		return env
	})
}

func (b *bulk) start() {
	for i := range b.lines {
		b.lines[i].Start()
	}
	if spec := &b.lines[0].machine.Agreement().Spec; spec.MaxDatagram == 0 && !spec.Plain {
		b.running.Go(func() { b.watchForBlackHole(b.watching, spec.RTT) })
	}
}

// watchForBlackHole looks for a path that drops full-sized packets without a word. It
// sees that no payload has arrived, while new lines get small frames across at once, and no
// large one. By the second look TCP has tried again, so an outage is not mistaken for it.
func (b *bulk) watchForBlackHole(ctx context.Context, rtt time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var largeCrossed atomic.Bool
	wait, direct := max(firstLook, 4*rtt), false
	for look, lines := range []int{checkLines, 1} {
		select {
		case <-time.After(wait << look):
		case <-ctx.Done():
			return
		}
		if !b.starved() || largeCrossed.Load() {
			return
		}
		answers := make(chan error, lines)
		var opened atomic.Pointer[probeLine]
		for range lines {
			b.running.Go(func() {
				l := &probeLine{runner: b.runner}
				err := l.open(ctx, largeProbe, measure.Options{LoadFollows: true}, func(int, probe.Reply) { largeCrossed.Store(true) })
				if err == nil && look == 0 {
					_ = l.sender(measure.Idle)(0) // with no echo, it may as well be lost
				} else if err == nil && l.close(nil) == nil {
					opened.Store(l)
				}
				answers <- publicError(err)
			})
		}
		for late, needed := time.After(time.Second+8*rtt), lines/2+1; needed > 0; needed-- {
			select {
			case err := <-answers:
				if err != nil && !errors.Is(err, ErrBusy) {
					return
				}
			case <-late:
				return
			}
		}
		l := opened.Load()
		direct = l != nil && firstHopIsThePath(&l.line.record, cmp.Or(l.hop, new(stats.Path)))
	}
	// A proxy may only be holding the data, so then the usual timeout stands.
	if b.blackHole = b.starved() && !largeCrossed.Load(); b.blackHole && direct && b.config.Timeout == 0 {
		for i := range b.lines {
			b.lines[i].Fail(errBlackHole)
		}
	}
}

// starved reports whether a direction has delivered nothing on any stream. What the server
// says of an upload may be old, if it waited behind the download.
func (b *bulk) starved() bool {
	up, down := b.config.Direction != Download, b.config.Direction != Upload
	for i := range b.lines {
		server, _ := b.lines[i].Peer()
		old := b.config.Direction == Bidirectional && (server.Sending == nil || server.Sending.To-server.Sending.From < firstLook/2)
		up = up && !old && (server.Receiving == nil || server.Receiving.Heard == 0)
		down = down && !b.lines[i].HasData()
	}
	return up || down
}

func (b *bulk) finish() error {
	defer b.stopWatching()
	survived := false
	for i := range b.lines {
		b.intervals.DeliverUntil(b.lines[i].ended)
		survived = survived || b.lines[i].record.Err == nil
	}
	if !survived {
		b.abandon(errAbandoned)
	}
	return nil
}

// report fills in res, and returns why the test failed, given the runner's error.
func (b *bulk) report(res *Result, failure error) error {
	records := b.measure(res)
	res.closeFeed(b.intervals)
	err := res.judge(records, failure, b.nameSource)
	if b.blackHole && err != nil && b.starved() {
		res.addFinding(FindingOverMTU, "", "Small packets crossed the path and no payload did. It likely drops packets over its MTU without telling the sender: "+
			"lower the MTU, or clamp TCP's segment size, on the way.")
	}
	if res.PlainPeer && !b.config.Plain {
		res.explainPlainServer()
	}
	return err
}

// nameSource says whose bytes came in place of the damaged ones, or returns "".
func (b *bulk) nameSource(damage *CorruptionError) string {
	l := &b.lines[damage.Stream]
	agreed, found := l.machine.Agreement(), l.record.Leg(damage.Direction.set()).Received.Damage.Found
	direction, stream := spt1.HeaderSource(found)
	if direction == 0 {
		// Other lines may have been well ahead of the last that was heard of them.
		frames := 2*uint64(damage.Sequence) + 16<<20/uint64(agreed.Spec.PayloadSize) + 1
		direction, stream = flow.FindSource(agreed.Spec, agreed.Expects, found, frames)
	}
	switch {
	case direction == 0:
		return ""
	case directionOf(direction) == damage.Direction && stream == damage.Stream:
		return "the wrong bytes are from elsewhere in the same stream, so some were repeated, dropped or reordered"
	}
	return fmt.Sprintf("the wrong bytes are those of the %s of stream %d, so the two may share a buffer", directionOf(direction), stream)
}
