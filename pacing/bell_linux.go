package pacing

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A bell is an eventfd in the runtime's poller. Each ring is a new event, so it is
// never read.
type bell struct {
	file *os.File
	raw  syscall.RawConn
}

// newBell returns nil if no descriptor is to be had.
func newBell() *bell {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	b := &bell{file: os.NewFile(uintptr(fd), "eventfd")}
	b.raw, _ = b.file.SyscallConn() // it fails only for a nil file
	return b
}

// wait calls attempt, and again each time the poller hears a ring, until it succeeds.
// It serves one caller at a time.
func (b *bell) wait(attempt func(fd uintptr) bool) { _ = b.raw.Read(attempt) }

func (b *bell) close() { _ = b.file.Close() }

// ring reports whether it rang.
func ring(fd uintptr) bool {
	one := uint64(1)
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	return errno == 0
}
