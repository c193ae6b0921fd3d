package splice

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapZeros returns memory outside Go's heap. Unlike unix.Mmap, it keeps no pointer to it.
func mapZeros(size, flags int) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), size), nil
}

// unmap frees a mapping, unless it is nil. Every pointer into it must be cleared first:
// Go's heap may come to lie there, and the collector follows even a pointer that is
// being overwritten.
func unmap(mapping []byte) {
	if mapping != nil {
		_ = unix.MunmapPtr(unsafe.Pointer(&mapping[0]), uintptr(len(mapping)))
	}
}
