package sock

import (
	"cmp"
	"fmt"
	"math"
	"syscall"
)

// maxBuffer is the most that fits the kernel's int once Linux has doubled it.
const maxBuffer = math.MaxInt32 / 2

// A buffer is one of a socket's two. Its sizes are as a caller asks for them,
// without the share that Linux adds for its bookkeeping.
type buffer struct {
	name   string
	option int
	limit  string // the system setting that caps it
}

func sendBuffer() buffer    { return buffer{"send buffer", syscall.SO_SNDBUF, sendLimit} }
func receiveBuffer() buffer { return buffer{"receive buffer", syscall.SO_RCVBUF, receiveLimit} }

// SetBuffers sets the sizes of c's buffers in bytes; 0 leaves one alone. It is
// an error if the kernel gives less, which Linux does silently.
func SetBuffers(c syscall.Conn, send, receive int) error {
	err := cmp.Or(sendBuffer().set(c, send), receiveBuffer().set(c, receive))
	if err == nil && receive != 0 {
		widenWindow(c, receive)
	}
	return err
}

// MaxBuffers returns the largest sizes that [SetBuffers] can set, as far as the
// system tells.
func MaxBuffers() (send, receive int) { return sendBuffer().ceiling(), receiveBuffer().ceiling() }

// GrowBuffers raises c's buffers as near to size as the system allows, and
// never shrinks one. It returns the smaller of the two, or 0 if it cannot tell.
// It is for datagram sockets: on TCP a set size ends the kernel's own tuning.
func GrowBuffers(c syscall.Conn, size int) (got int) {
	size = min(size, maxBuffer)
	_ = control(c, func(fd descriptor) error { // got stays 0
		got = min(sendBuffer().grow(fd, size), receiveBuffer().grow(fd, size))
		return nil
	})
	return got
}

func (b buffer) set(c syscall.Conn, size int) error {
	if size == 0 {
		return nil
	}
	return set(c, fmt.Sprintf("%s to %d bytes", b.name, size), func(fd descriptor) error {
		if size < 0 || size > maxBuffer {
			return fmt.Errorf("the range is 1 to %d", maxBuffer)
		}
		if err := b.request(fd, size); err != nil {
			return fmt.Errorf("%w; see %s", err, b.limit)
		}
		if got := b.size(fd); got < size {
			return fmt.Errorf("the kernel gave only %d; raise %s", got, b.limit)
		}
		return nil
	})
}

func (b buffer) grow(fd descriptor, size int) int {
	have := b.size(fd)
	// Linux caps a request, and its default may be above the cap, so that asking
	// would shrink the buffer. gVisor gives more than the cap that it states. The BSDs
	// refuse a request that is too large.
	if have < size && have >= b.ceiling() {
		return have
	}
	for size > have && b.request(fd, size) != nil {
		size /= 2
	}
	return b.size(fd)
}

func (b buffer) request(fd descriptor, size int) error {
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, b.option, size)
}

// size returns 0 if the kernel does not say.
func (b buffer) size(fd descriptor) int {
	n, err := socketOption(fd, b.option)
	if err != nil {
		return 0
	}
	return n / bufferScale
}

// A Side names one of a socket's buffers.
type Side int

// The sides.
const (
	Send    Side = syscall.SO_SNDBUF
	Receive Side = syscall.SO_RCVBUF
)

// BufferSizer returns a function that gives the memory that a buffer may take at present,
// with the kernel's bookkeeping, or 0 if it does not say. That allocates nothing.
func BufferSizer(c syscall.Conn, side Side) func() int {
	raw, err := c.SyscallConn()
	var size int
	read := func(fd uintptr) { size = buffer{option: int(side)}.size(descriptor(fd)) * bufferScale }
	return func() int {
		if err != nil || raw.Control(read) != nil {
			return 0
		}
		return size
	}
}

// HoldBuffer ends the kernel's tuning of a buffer, and limits it to that much memory, or
// to the most that may be set.
func HoldBuffer(c syscall.Conn, side Side, size int) {
	_ = control(c, func(fd descriptor) error { return buffer{option: int(side)}.request(fd, size/bufferScale) }) // only a closed socket refuses
}
