package admit

import (
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
)

// A Cost is what lines take of the things that a server has a budget for.
type Cost struct {
	// Memory is the bytes that they cannot do without, in the process and the kernel.
	Memory int64
	// Buffers is the bytes of socket buffer beyond that.
	Buffers int64
	// Reports counts their reports and probes in a second.
	Reports int64
}

func (c Cost) plus(n int, other Cost) Cost {
	times := int64(n)
	return Cost{c.Memory + times*other.Memory, c.Buffers + times*other.Buffers, c.Reports + times*other.Reports}
}

// oneClients returns the part of a budget that one client may have.
func (c Cost) oneClients() Cost {
	return c.plus(-1, Cost{c.Memory / 8, c.Buffers / 8, c.Reports / 8})
}

// over names the first part of a cost that a budget has no room for, or returns "".
func (c Cost) over(spent, budget Cost) string {
	switch {
	case c.Memory > 0 && c.Memory > budget.Memory-spent.Memory:
		return "memory"
	case c.Buffers > 0 && c.Buffers > budget.Buffers-spent.Buffers:
		return "socket buffers"
	case c.Reports > 0 && c.Reports > budget.Reports-spent.Reports:
		return "reports and probes a second"
	}
	return ""
}

// A Kind is what a line's cost depends on, beside its request.
type Kind struct {
	// Layered is set unless the line is a kernel socket and no more.
	Layered bool
	// StreamSocket is set if there is such a socket under it.
	StreamSocket bool
	// Shared is set if it has a server's packet socket in common with other lines.
	Shared bool
	// ReadBuffer is the size of the datagrams that it reads for itself, or 0.
	ReadBuffer int
	// Probes is how many it will carry in a second, or 0 if that is not known.
	Probes int64
}

// The parts of a line's memory.
const (
	lineMemory  = 48 << 10 // goroutines, counters and a histogram
	layerMemory = 64 << 10 // TLS's records
	probeMemory = 32 << 10 // to tell late probes from repeated ones
	// keptMemory is a line's record, which outlasts it until its test ends.
	keptMemory = 4 << 10
	// MinSocketBuffer is what each direction of a stream socket may always have.
	MinSocketBuffer = 64 << 10
)

// MinMemory is a budget in which one client has room for a stream and its probes, on any line.
const MinMemory = 1 << 20

// askedBuffer returns the memory of a buffer of the size that a client has asked for, which
// Linux doubles. No socket takes more than 1 GiB, and the bound keeps sums from overflowing.
func askedBuffer(spec *measure.Spec) int64 { return 2 * int64(min(spec.SocketBuffer, 1<<30-1)) }

// CostOf returns what a line takes to begin with. [Slot.Grow] adds to it.
func CostOf(spec *measure.Spec, kind Kind) Cost {
	c := Cost{Memory: lineMemory + int64(kind.ReadBuffer) + flow.Memory(spec.Load()), Reports: 1}
	if kind.Layered {
		c.Memory += layerMemory
	}
	if spec.Workload == measure.Probes {
		c.Memory += probeMemory + 2*int64(spec.MaxEchoBytes()) // those that wait, and those being written
	}
	if kind.StreamSocket {
		c.Memory += 2 * MinSocketBuffer
	}
	if !kind.Shared {
		c.Buffers = askedBuffer(spec)
	}
	// Only a direction that is used fills up.
	if spec.Directions == measure.Upload|measure.Download && kind.StreamSocket {
		c.Buffers *= 2
	}
	if spec.HasKeepalives() {
		period := max(spec.Interval, 100*time.Millisecond) // of the keepalives
		if spec.Carries(measure.Upload) {
			period = spec.Interval
		}
		c.Reports = max(int64(time.Second/period), 1) + kind.Probes
	}
	return c
}
