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
		if a.mapping, err = mapZeros(max(size, minMapping), unix.MAP_POPULATE); err != nil {
			return nil, err
		}
		a.free = a.mapping
	}
	taken := a.free[:size:size]
	a.free = a.free[size:]
	return taken, nil
}

func (a *arena) unmap() {
	mapping := a.mapping
	*a = arena{}
	unmap(mapping)
}
