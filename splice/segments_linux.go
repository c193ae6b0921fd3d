package splice

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel sends a pipe's pages sixteen at a time, and what is over a whole
// number of segments goes as a packet of its own, which costs as much as a full
// one. This file has the ways round that.

// Sixteen whole pages are just over loopback's segment. So a buffer longer than
// maxWhole is lent in pieces that are just under it.
const (
	maxWhole  = 128 << 10
	longPiece = 16<<12 - 128
)

// wholeSegments returns the bytes in as many segments as sixteen pages surely
// hold, or 0 if the socket's segments are not small.
func wholeSegments(socket uintptr) int {
	const sureFit = 14 << 12 // the rest is for a header, and for pages cut by the ends
	var segment, size int32 = 0, 4
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, socket, unix.IPPROTO_TCP, unix.TCP_MAXSEG,
		uintptr(unsafe.Pointer(&segment)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 || segment <= 0 || segment > sureFit/4 {
		return 0
	}
	return int(sureFit - sureFit%segment)
}

// setCork holds part of a segment back for what follows, or with 0 lets it go.
func setCork(socket uintptr, on int32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, socket, unix.IPPROTO_TCP, unix.TCP_CORK, uintptr(unsafe.Pointer(&on)), unsafe.Sizeof(on), 0)
}
