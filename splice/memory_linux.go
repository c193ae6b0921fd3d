package splice

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// hugePage is the size of one wherever ordinary pages are 4 KiB.
const hugePage = 2 << 20

// newMemory asks for huge pages. A packet holds only 17 pieces, and neighbouring
// pages count as one, so scattered pages make for more and smaller packets.
func newMemory(size int) *Memory {
	size = (size + hugePage - 1) / hugePage * hugePage
	mapping, err := mapZeros(size+hugePage, 0)
	if err != nil {
		return &Memory{Bytes: make([]byte, size)}
	}
	aligned := mapping[-uintptr(unsafe.Pointer(&mapping[0]))%hugePage:][:size]
	_ = unix.Madvise(aligned, unix.MADV_HUGEPAGE) // without them it is only slower
	return &Memory{Bytes: aligned, mapping: mapping}
}
