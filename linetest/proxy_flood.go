package linetest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	// blockSize covers the whole of io.Copy's buffer, and is no multiple of a page.
	blockSize = 40<<10 + 1
	// floodLimit is the most that a proxy may take for a side that does not read.
	// Linux lets the two sockets of one hop hold up to 36 MiB.
	floodLimit  = 128 << 20
	floodBlocks = floodLimit / blockSize
	// stallTime is how long a writer must be blocked to count as stopped.
	stallTime = 500 * time.Millisecond
)

// A flood sends numbered blocks one way, until it is stopped or reaches floodLimit.
type flood struct {
	*rig
	from, to *side
	// begun has a value for each block whose Write has begun, and is closed after the last.
	begun          chan struct{}
	taken          atomic.Int64 // blocks
	stopped, ended atomic.Bool
	err            error // of the writer, once it has ended
}

// flood starts a flood, with a gap between its blocks.
func (r *rig) flood(from, to *side, gap time.Duration) *flood {
	f := &flood{rig: r, from: from, to: to, begun: make(chan struct{}, floodBlocks)}
	go func() {
		defer close(f.begun)
		defer f.ended.Store(true)
		f.err = f.write(gap)
	}()
	return f
}

func (f *flood) write(gap time.Duration) error {
	block, scratch := f.from.content(blockSize), make([]byte, blockSize)
	for n := uint64(0); n < floodBlocks && !f.stopped.Load() && f.pause(gap); n++ {
		binary.BigEndian.PutUint64(block, n)
		f.begun <- struct{}{}
		if err := f.from.write(block, scratch); err != nil {
			return fmt.Errorf("at the %s, after %d bytes, %w", f.from.name, n*blockSize, err)
		}
		f.taken.Add(1)
	}
	return nil
}

// fill waits until the writer is blocked or has ended.
func (f *flood) fill() error {
	var taken stillness
	for !f.ended.Load() {
		if taken.sample(f.taken.Load()) >= stallTime || !f.pause(tick) {
			return nil
		}
		f.events.Add(1)
	}
	return f.err
}

// verify reads every block.
func (f *flood) verify() error {
	want, got := f.from.content(blockSize), make([]byte, blockSize)
	var n uint64
	for range f.begun {
		binary.BigEndian.PutUint64(want, n)
		if size, err := io.ReadFull(f.to.line, got); err != nil {
			return fmt.Errorf("at the %s, a Read after %d bytes: %w", f.to.name, n*blockSize+uint64(size), err)
		}
		if !bytes.Equal(got, want) {
			at := n * blockSize
			for ; got[0] == want[0]; got, want = got[1:], want[1:] {
				at++
			}
			return fmt.Errorf("at the %s, %w", f.to.name, wrongByte(int(at), got[0], want[0]))
		}
		n++
	}
	return f.err
}

// keepsBytes blocks the proxy in a Write each way, while other data passes through
// any buffer that it shares.
func keepsBytes(r *streamRig) {
	const connections, gap = 8, 50 * time.Millisecond
	var clients, targets [connections]*side
	for i := range connections {
		clients[i], targets[i] = r.connect()
	}
	up, down := r.flood(clients[0], targets[0], 0), r.flood(targets[1], clients[1], 0)
	floods := []*flood{r.flood(targets[0], clients[0], gap), r.flood(clients[1], targets[1], gap)}
	for i := 2; i < connections; i++ {
		floods = append(floods, r.flood(clients[i], targets[i], gap), r.flood(targets[i], clients[i], gap))
	}
	readers := []func() error{func() error {
		if err := together(up.fill, down.fill); err != nil {
			return err
		}
		for _, f := range append([]*flood{up, down}, floods...) {
			f.stopped.Store(true)
		}
		return together(up.verify, down.verify)
	}}
	for _, f := range floods {
		readers = append(readers, f.verify)
	}
	r.step(fmt.Sprintf("%d connections carried data both ways, while one client and one target did not read for %v", connections, stallTime),
		"the proxy gives up on a side that is slow, as with a deadline that it never renews, or drops the rest of a short write", readers...)
}

func pushesBack(r *streamRig) {
	r.eachWay(func(from, to *side) {
		f := r.flood(from, to, 0)
		r.step(fmt.Sprintf("the %s kept writing, and the %s did not read", from.name, to.name),
			"the proxy has a queue with no bound, or gives up when one is full or a deadline passes: it must not read until it has room",
			func() error {
				if err := f.fill(); err != nil || f.taken.Load() < floodBlocks {
					return err
				}
				return fmt.Errorf("the proxy took %d MiB, and never made the writer wait", floodLimit>>20)
			})
		f.stopped.Store(true)
	})
}

func keepsOthersMoving(r *streamRig) {
	const (
		did   = "neither side of one connection read until its writers were blocked"
		cause = "head-of-line blocking: connections share a lock, a loop or a stream with no flow control for each; or, if the connection ended, a deadline that is never renewed"
	)
	client, target := r.connect()
	stalledClient, stalledTarget := r.connect()
	// A proxy that ends the stalled connection breaks BackPressure, and not this rule.
	_ = r.watch(r.flood(stalledClient, stalledTarget, 0).fill, r.flood(stalledTarget, stalledClient, 0).fill)
	r.step(did+", and another connection carried data", cause,
		func() error { return carry(client, target, 256<<10) },
		func() error { return carry(target, client, 256<<10) },
	)
	r.connectAs(did+", and a new client connected", cause)
}
