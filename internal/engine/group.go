package engine

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/cpu"
)

// A Group is what the lines of one test share at one end: a clock, the origin
// of their intervals, their place in the pool, and spare memory.
type Group struct {
	epoch              time.Time
	arrival, departure origin
	memory             Budget

	// offered counts the bytes of all writes, the first of which was at sendingSince.
	offered      atomic.Int64
	sendingSince origin
	lanes        [maxLanes]atomic.Int64 // the bytes taken from each

	moved    atomic.Int64
	cpuLimit func() float64
}

// NewGroup returns a Group whose clock starts now.
func NewGroup() *Group {
	// Starting at one microsecond keeps timestamps from 0, which means none.
	return &Group{epoch: time.Now().Add(-time.Microsecond), cpuLimit: sync.OnceValue(cpu.Limit)}
}

// Moved returns the payload that the lines have sent and received, warm-up too.
func (g *Group) Moved() int64 { return g.moved.Load() }

func (g *Group) now() time.Duration              { return time.Since(g.epoch) }
func (g *Group) clock(t time.Time) time.Duration { return max(t.Sub(g.epoch), time.Microsecond) }
func (g *Group) time(d time.Duration) time.Time  { return g.epoch.Add(d) }
func (g *Group) stamp(t time.Time) uint64        { return uint64(g.clock(t) / time.Microsecond) }

// advanced returns the time now, given an earlier one, at half the cost of
// time.Now. Its wall clock follows the monotonic one from then on.
func advanced(earlier time.Time) time.Time { return earlier.Add(time.Since(earlier)) }

// stampTime reads a header's timestamp, leaving room for arithmetic on it.
func stampTime(stamp uint64) time.Duration {
	return time.Duration(stamp%(math.MaxInt64/4/1000)) * time.Microsecond
}

// An origin is the group's time of the first of some frames, or 0 before it.
type origin struct{ at atomic.Int64 }

func (o *origin) offer(t time.Duration) { o.at.CompareAndSwap(0, int64(t)) }
func (o *origin) get() time.Duration    { return time.Duration(o.at.Load()) }
