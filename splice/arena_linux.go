package splice

import "golang.org/x/sys/unix"

// minMapping spares small takings a mapping each. It holds 341 headers.
const minMapping = 16 << 10

// An arena hands out each byte once. Unmapping is safe at any time, because the
// kernel holds on to the pages that it was lent; reusing them would not be.
type arena struct{ mapping, free []byte }

func (a *arena) take(size int) (_ []byte, err error) {
	if len(a.free) < size {
		a.unmap()
		// Populating gives each page a frame of its own. The shared page of zeros
		// is slower to lend.
		const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_POPULATE
		if a.mapping, err = unix.Mmap(-1, 0, max(size, minMapping), unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
			return nil, err
		}
		a.free = a.mapping
	}
	taken := a.free[:size:size]
	a.free = a.free[size:]
	return taken, nil
}

func (a *arena) unmap() {
	if a.mapping != nil {
		_ = unix.Munmap(a.mapping)
	}
	a.mapping, a.free = nil, nil
}
