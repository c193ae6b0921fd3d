package irtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/stats"
)

// run probes an open session.
func (c *client) run(ctx context.Context) (stats.Latency, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		select {
		case <-c.readerDone:
			fail(fmt.Errorf("reading from %s: %w", c.peerName(), c.readErr))
		case <-ctx.Done():
		}
	}()

	f := newFramer(c.Key)
	filler, _ := newFiller(cmp.Or(c.Fill, fillNone)) // Validate has seen it
	prober := probe.New(probe.Config{
		Interval: time.Duration(c.granted.interval), Duration: time.Duration(c.granted.duration),
		Precise: c.line.HasSocket(), OnProbe: c.OnProbe,
	})
	layout := newLayout(c.granted, f.headerSize())
	echoes := &echoReader{layout: layout, token: c.token, prober: prober, fail: fail}
	c.echoes.Store(echoes)

	var packet []byte
	start := time.Now()
	err := prober.Run(ctx, func(sequence uint64) error {
		echoes.newest.Store(sequence)
		packet = layout.append(f.begin(packet, 0), echo{token: c.token, sequence: uint32(sequence)})
		packet = filler.pad(packet, layout.size)
		// An outage is loss to be measured, but a size will never get better.
		if err := c.line.send(f.seal(packet)); err != nil && (!transient(err) || errors.Is(err, syscall.EMSGSIZE)) {
			return fmt.Errorf("sending %d bytes to %s: %w", layout.size, c.peerName(), err)
		}
		return nil
	})
	summary := prober.Summary()
	summary.LocalDrops = c.line.localDrops()
	if err == nil && summary.Received == 0 {
		err = fmt.Errorf("%w from %s in %v to %d probes of %d bytes, though it answered the open",
			ErrNoReply, c.peerName(), time.Since(start).Round(time.Millisecond), summary.Sent, layout.size)
	}
	return summary, err
}

// An echoReader feeds a session's replies to its prober.
type echoReader struct {
	layout layout
	token  uint64
	prober *probe.Prober
	fail   context.CancelCauseFunc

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
	if !r.prober.Receive(reply) {
		return true // and the prober has counted the stray
	}
	r.topCount = max(r.topCount, reply.Count)
	if kind&flagClose != 0 {
		r.fail(fmt.Errorf("%w after probe %d: the run was too long, or it has too many clients", ErrRefused, reply.Sequence))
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
