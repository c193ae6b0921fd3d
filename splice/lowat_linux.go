package splice

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// rateWindow is how long a rate must last before the mark follows it. It
	// keeps the delay that a mark can add to a transfer near 1% of its length.
	rateWindow = 100 * time.Millisecond
	// markTime is the traffic that the mark lets gather.
	markTime = 500 * time.Microsecond
	// maxWait is how long data may lie below the mark.
	maxWait = time.Millisecond

	minMark = 128 << 10 // below this, a wake-up for each packet is as cheap
	maxMark = 4 << 20
)

// A lowWaterMark raises SO_RCVLOWAT while data comes fast, so that the reader
// wakes once for many packets. A tail below the mark would never wake it, so a
// timer lowers the mark under each wait.
type lowWaterMark struct {
	raw   syscall.RawConn
	timer *time.Timer

	// The reader's own.
	bytes  int64 // read since the window began
	since  time.Time
	wanted int

	mu      sync.Mutex
	current int
}

func newLowWaterMark(raw syscall.RawConn) *lowWaterMark {
	m := &lowWaterMark{raw: raw, since: time.Now(), wanted: 1, current: 1}
	// Lowering the mark makes the kernel signal whatever is already queued.
	m.timer = time.AfterFunc(time.Hour, func() { m.set(1) })
	return m
}

func (m *lowWaterMark) beforeWait() {
	if elapsed := time.Since(m.since); elapsed >= rateWindow {
		m.wanted = int(min(m.bytes*int64(markTime)/int64(elapsed), maxMark))
		if m.wanted < minMark {
			m.wanted = 1
		}
		m.bytes, m.since = 0, m.since.Add(elapsed)
	}
	m.set(m.wanted)
	if m.wanted > 1 {
		m.timer.Reset(maxWait)
	}
}

func (m *lowWaterMark) set(mark int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if mark == m.current {
		return
	}
	m.current = mark
	// A socket that refuses the option, or is closed, just wakes as often as before.
	_ = m.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark) })
}
