package udp

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A slot is where the kernel puts one message.
type slot struct {
	data    []byte
	vector  unix.Iovec
	control [receiveControlSize]byte // aligned by following vector
	name    sockaddr
}

type batchReader struct {
	conn     *Conn
	slots    []slot
	headers  []mmsghdr
	messages []Message
	clock    arrivalClock

	pausable *watch // nil if floods are read as they come
	flood    floodGauge
	pauses   bool // before the next read

	receive func(fd uintptr) bool // made once, with its results below
	n       int
	errno   syscall.Errno
}

func (c *Conn) newBatchReader(slots, slotSize int) *Reader {
	return &Reader{read: c.newBatches(slots, slotSize).read}
}

func (c *Conn) newBatches(slots, slotSize int) *batchReader {
	now := time.Now()
	r := &batchReader{
		conn:     c,
		slots:    make([]slot, slots),
		headers:  make([]mmsghdr, slots),
		messages: make([]Message, slots),
		clock:    arrivalClock{now: now, wall: now.UnixNano()},
	}
	if socket, ok := c.descriptor.(*unpolled); ok && socket.readable.sleeper != nil {
		r.pausable = &socket.readable
	}
	buffer := make([]byte, slots*slotSize)
	for i := range r.slots {
		s, h := &r.slots[i], &r.headers[i]
		s.data = buffer[i*slotSize:][:slotSize]
		s.vector.Base = &s.data[0]
		s.vector.SetLen(slotSize)
		h.Iov, h.Iovlen, h.Control = &s.vector, 1, &s.control[0]
		if !c.connected() {
			h.Name = s.name.bytes()
		}
		h.rearm()
	}
	r.receive = func(fd uintptr) bool {
		r.n, r.errno = mmsg(unix.SYS_RECVMMSG, fd, r.headers)
		return r.errno != unix.EAGAIN
	}
	return r
}

// rearm restores the lengths that the kernel overwrites.
func (h *mmsghdr) rearm() {
	if h.Name != nil { // gVisor refuses a length without a name
		h.Namelen = unix.SizeofSockaddrInet6
	}
	h.SetControllen(receiveControlSize)
}

func (r *batchReader) read() ([]Message, error) {
	if r.pauses {
		r.pausable.pause(floodPause)
	}
	if err := r.conn.raw.Read(r.receive); err != nil {
		return nil, err
	}
	if r.errno != 0 {
		return nil, r.conn.opError("read", "recvmmsg", r.errno)
	}
	now := time.Now()
	r.clock.startBatch(now, now.UnixNano(), r.n < len(r.slots))
	size, stamped := 0, true
	for i := range r.n {
		s, h, m := &r.slots[i], &r.headers[i], &r.messages[i]
		control := parseControl(s.control[:h.Controllen])
		m.Data = s.data[:h.size:h.size]
		m.Segment = len(m.Data)
		if control.segment > 0 {
			m.Segment = min(control.segment, m.Segment)
		}
		m.Time, m.Stamped = r.clock.arrival(control.stamp), control.stamp != 0 && !r.clock.stepped
		m.MaxWhole = control.maxWhole
		m.Truncated = h.Flags&unix.MSG_TRUNC != 0
		if h.Name != nil {
			m.From = Peer{Addr: s.name.get(), Local: control.local}
		}
		h.rearm()
		size, stamped = size+len(m.Data), stamped && m.Stamped
	}
	if r.pausable != nil {
		r.flood.add(now, r.n, size, r.conn.receiveBuffer)
		r.pauses = r.flood.flooded && r.clock.drained && stamped
	}
	return r.messages[:r.n], nil
}
