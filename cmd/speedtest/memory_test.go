package main

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

var garbage []byte

// The limit is the whole process's, so the test runs in one of its own.
func TestALargeLiveHeapIsNeitherThrashedNorDoubled(t *testing.T) {
	const marker = "SPEEDTEST_TEST_MEMORY"
	if os.Getenv(marker) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), marker+"=1", "GOMEMLIMIT=off", "GOGC=100")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	tendMemory(0, nil)
	const size = 256 << 20
	live := make([]byte, size)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for range 256 {
		garbage = make([]byte, 1<<20)
		time.Sleep(time.Millisecond) // or collections would fall behind, and be few
	}
	runtime.ReadMemStats(&after)
	if n, limit := after.NumGC-before.NumGC, debug.SetMemoryLimit(-1); n > 32 || limit < size || limit > size*5/4 {
		t.Errorf("%d collections, under a limit of %d MiB", n, limit>>20)
	}
	runtime.KeepAlive(live)
}
