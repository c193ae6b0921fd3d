package flow

import (
	"math"
	"sync"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/splice"
)

const (
	// poolSize is part of the protocol, as are the pool's bytes and a frame's shift.
	poolSize = 64 << 20
	// poolChunk is how much of the pool is filled at once: some tens of microseconds
	// of work, which no line notices.
	poolChunk = 256 << 10
	// ownBytes stands for an offset in the pool where a body is the frame's own.
	ownBytes = -1
)

// shiftTo returns the [Frame.Shift] that puts a frame's body at an offset in the pool.
// It is the same for all the frames of a run.
func shiftTo(offset int, sequence uint64, payloadSize int) uint32 {
	return (uint32(offset)-uint32(sequence)*uint32(payloadSize))%poolSize | 1<<31
}

// poolOffset is the inverse of shiftTo.
func (f *Frame) poolOffset(payloadSize int) int {
	if f.Shift == 0 {
		return ownBytes
	}
	return int((f.Shift + uint32(f.Sequence)*uint32(payloadSize)) % poolSize)
}

// A pool holds the fixed random bytes that fast tests send. It has memory only
// while it has users, and only as much as they have asked for.
type pool struct {
	mu     sync.Mutex
	users  int
	filled *poolMemory
}

type poolMemory struct {
	*splice.Memory
	chunks [poolSize / poolChunk]sync.Once
}

// poolBytes defines the pool's contents, as the body of its frame 0.
func poolBytes() *frame.Payload {
	return frame.NewPayload(frame.Random, math.MaxUint32, frame.Upload, 0)
}

// A poolUse is one flow's use of a pool, which begins with its first window.
type poolUse struct {
	pool   *pool
	memory *poolMemory
}

// window returns bytes of the pool, which are valid until release.
func (l *poolUse) window(offset, size int) []byte {
	if l.memory == nil {
		l.memory = l.pool.join()
	}
	m := l.memory
	for i := offset / poolChunk; i*poolChunk < offset+size; i++ {
		m.chunks[i].Do(func() { poolBytes().Fill(m.Bytes[i*poolChunk:][:poolChunk], 0, i*poolChunk) })
	}
	return m.Bytes[offset:][:size]
}

func (p *pool) join() *poolMemory {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users++; p.users == 1 {
		p.filled = &poolMemory{Memory: splice.NewMemory(poolSize)}
	}
	return p.filled
}

func (l *poolUse) release() {
	if l.memory == nil {
		return
	}
	l.memory = nil
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users--; p.users == 0 {
		p.filled.Release()
		p.filled = nil
	}
}
