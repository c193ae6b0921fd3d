package main

import (
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// spareMemory is what a server holds outside --max-memory, for large buffers.
	spareMemory = 64 << 20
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
		debug.SetMemoryLimit(lines + spareMemory)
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
