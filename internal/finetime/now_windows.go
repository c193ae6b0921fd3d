package finetime

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32  = windows.NewLazySystemDLL("kernel32.dll")
	counter   = kernel32.NewProc("QueryPerformanceCounter")
	frequency = query(kernel32.NewProc("QueryPerformanceFrequency"))

	system = refiner{coarse: time.Now, fine: func() time.Duration { return countsToDuration(query(counter), frequency) }}
)

// Now returns the current time. The first call waits for a tick.
func Now() time.Time { return system.now() }

// Since returns the time elapsed since t.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// query calls one of those two functions, which cannot fail.
func query(function *windows.LazyProc) (n int64) {
	_, _, _ = syscall.SyscallN(function.Addr(), uintptr(unsafe.Pointer(&n)))
	return n
}
