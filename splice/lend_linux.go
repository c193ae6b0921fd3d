package splice

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pipeSize is the most that Linux lets an ordinary user ask for by default. With
// the usual sixteen pages, the extra calls would cost more than copying.
const pipeSize = 1 << 20

const zerosSize = 256 << 10

// pool lives while it has lenders.
type pool struct {
	mu      sync.Mutex
	lenders int
	idle    []*sink
	refusal error   // why a large pipe was not to be had
	zeros   *Memory // nil until they are wanted
}

// take returns an empty pipe. One is held only while the kernel is being
// called, so there are about as many as there are cores.
func (p *pool) take() (*sink, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		s := p.idle[n-1]
		p.idle = p.idle[:n-1]
		return s, nil
	}
	if p.refusal != nil {
		return nil, p.refusal
	}
	s, err := newSink()
	if err == nil {
		if _, err = unix.FcntlInt(uintptr(s.pipe[0]), unix.F_SETPIPE_SZ, pipeSize); err == nil {
			return s, nil
		}
		s.close()
	}
	p.refusal = fmt.Errorf("making a pipe of %d bytes: %w", pipeSize, err)
	return nil, p.refusal
}

func (p *pool) put(s *sink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
}

// lender moves pages into a pipe with vmsplice, and on to the socket with splice.
// Whenever it cannot, it copies.
type lender struct {
	writer
	pool    *pool
	arena   arena
	pieces  [][]byte
	paced   bool
	copying bool
	retreat *atomic.Pointer[error]
}

func (c *conn) NewLender(shared *Pool) Lender {
	p := &shared.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lenders++
	l := &lender{pool: p, paced: c.paced, retreat: &c.retreat}
	l.raw, l.try = c.writer.raw, l.lend
	return l
}

func (l *lender) Zeros() []byte {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.zeros == nil {
		p.zeros = NewMemory(zerosSize)
		clear(p.zeros.Bytes[:zerosSize]) // the shared page of zeros is slower to lend
	}
	l.copying = l.copying || !p.zeros.Lendable()
	return p.zeros.Bytes[:zerosSize]
}

func (l *lender) WriteBuffers(buffers [][]byte) error {
	l.pieces = l.pieces[:0]
	for _, b := range buffers {
		if len(b) > maxWhole {
			l.pieces = slices.AppendSeq(l.pieces, slices.Chunk(b, longPiece))
		} else {
			l.pieces = append(l.pieces, b)
		}
	}
	defer clear(l.pieces)
	return l.writer.WriteBuffers(l.pieces)
}

func (l *lender) lend(fd uintptr) (done bool) {
	if l.copying || l.copyingIsFaster(fd) {
		return l.writev(fd)
	}
	s, err := l.pool.take()
	if err != nil {
		l.note(err)
		return l.writev(fd)
	}
	inPipe, errno := l.splice(s, fd)
	// What the socket had no room for is lent again later, so that no pipe waits.
	if s.empty(inPipe) == nil {
		l.pool.put(s)
	} else {
		s.close()
	}
	switch {
	case errno == unix.EAGAIN:
		return false
	case errno == unix.EINTR:
		return l.writev(fd)
	case refused(errno):
		l.copying = true
		l.note(errno)
		return l.writev(fd)
	case errno != 0:
		l.err = os.NewSyscallError("splice", errno)
	}
	return true
}

// copyingIsFaster reports whether this is one of several sockets that the kernel paces, with
// segments as large as loopback's. Lent pages then take a timer for nearly every packet.
func (l *lender) copyingIsFaster(socket uintptr) bool {
	if !l.paced {
		return false
	}
	l.pool.mu.Lock()
	several := l.pool.lenders > 1
	l.pool.mu.Unlock()
	return several && wholeSegments(socket) == 0
}

// note keeps the first reason for copying.
func (l *lender) note(why error) {
	if l.retreat.Load() == nil {
		l.retreat.Store(new(fmt.Errorf("lending pages to the kernel: %w", why)))
	}
}

// splice sends what is left, and returns how much an error left in the pipe.
func (l *lender) splice(s *sink, socket uintptr) (inPipe int, errno unix.Errno) {
	// A cork is the faster way to keep segments whole, unless the kernel paces them.
	most := pipeSize
	if whole := wholeSegments(socket); whole > 0 && !l.paced {
		setCork(socket, 1)
		defer setCork(socket, 0)
	} else if whole > 0 {
		most = whole
	}
	for len(l.left) > 0 {
		var n uintptr
		if inPipe == 0 {
			n, _, errno = unix.RawSyscall6(unix.SYS_VMSPLICE, uintptr(s.pipe[1]),
				uintptr(unsafe.Pointer(&l.left[0])), uintptr(min(len(l.left), maxIovecs)), unix.SPLICE_F_NONBLOCK, 0, 0)
			if errno != 0 {
				return 0, errno
			}
			inPipe = int(n)
		}
		n, _, errno = unix.RawSyscall6(unix.SYS_SPLICE, uintptr(s.pipe[0]), 0, socket, 0, uintptr(min(inPipe, most)), unix.SPLICE_F_NONBLOCK)
		if errno != 0 {
			return inPipe, errno
		}
		inPipe -= int(n)
		l.advance(int(n))
	}
	return 0, 0
}

func (l *lender) Take(size int) []byte {
	b, err := l.arena.take(size)
	if err != nil {
		// Go reuses its heap, so this must never be lent.
		l.copying = true
		l.note(err)
		return make([]byte, size)
	}
	return b
}

func (l *lender) Release() {
	l.arena.unmap()
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lenders--; p.lenders > 0 {
		return
	}
	for _, s := range p.idle {
		s.close()
	}
	if p.zeros != nil {
		p.zeros.Release()
	}
	p.idle, p.refusal, p.zeros = nil, nil, nil
}
