package engine

import (
	"math"
	"sync"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/splice"
)

// poolChunk is how much of the pool is filled at once: some tens of microseconds
// of work, which no line notices.
const poolChunk = 256 << 10

// A pool holds the fixed random bytes that fast tests send. It has memory only
// while it has users, and only as much as they have asked for.
type pool struct {
	mu     sync.Mutex
	users  int
	filled *poolMemory
}

type poolMemory struct {
	*splice.Memory
	chunks [extension.PoolSize / poolChunk]sync.Once
}

// poolBytes defines the pool's contents, as the body of its frame 0.
func poolBytes() *frame.Payload {
	return frame.NewPayload(frame.Random, math.MaxUint32, frame.Upload, 0)
}

// A poolLease is one line's use of a pool, which begins with its first window.
type poolLease struct {
	pool   *pool
	memory *poolMemory
}

// window returns bytes of the pool, which are valid until release.
func (l *poolLease) window(offset, size int) []byte {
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
		p.filled = &poolMemory{Memory: splice.NewMemory(extension.PoolSize)}
	}
	return p.filled
}

func (l *poolLease) release() {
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
