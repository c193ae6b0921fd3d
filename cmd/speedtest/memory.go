package main

import (
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// spareMemory is the most heap that a server holds outside --max-memory: large buffers,
	// random bytes, lines that are not running, and output. docs/limits.md has the table.
	spareMemory = (64 + 64 + 100 + 32) << 20
	// usualSpare is the large buffers alone. Garbage must not fill the room of the rest,
	// since a TCP server's kernel buffers come on top.
	usualSpare = 64 << 20
	// minQUICMemory is the least that a QUIC listener takes.
	minQUICMemory = 32 << 20
	// Memory is given back every idleCheck if the runtime holds more than idleMemory, and no
	// line is being served.
	idleCheck  = 5 * time.Second
	idleMemory = 32 << 20
)

// tendMemory keeps garbage from doubling what a server's lines hold, unless $GOMEMLIMIT has
// set a limit already. If idle is not nil, it also gives the system back what a finished
// test left behind: a process that allocates nothing would keep that for minutes.
func tendMemory(lines int64, idle func() bool) {
	if debug.SetMemoryLimit(-1) == math.MaxInt64 {
		followHeap(lines + usualSpare)
	}
	if idle == nil {
		return
	}
	go func() {
		held := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		floor := uint64(0) // what was left the last time
		read := func() uint64 {
			metrics.Read(held)
			return held[0].Value.Uint64() - held[1].Value.Uint64()
		}
		for range time.Tick(idleCheck) {
			if read() > floor+idleMemory && idle() {
				runtime.GC() // a pool lasts for two collections
				debug.FreeOSMemory()
				floor = min(read(), 2*idleMemory)
			}
		}
	}()
}

// followHeap sets the memory limit now and after each collection: to least, or an eighth
// above what is in use. Under a limit that it cannot meet, the collector would never rest.
func followHeap(least int64) {
	m := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(m)
	bytes := func(i int) int64 { return int64(m[i].Value.Uint64()) }
	used := bytes(0) + bytes(1) - bytes(2) - bytes(3) - bytes(4) // the live objects, and all that is not for objects
	debug.SetMemoryLimit(max(least, used+used/8))
	runtime.AddCleanup(new(*byte), followHeap, least)
}
