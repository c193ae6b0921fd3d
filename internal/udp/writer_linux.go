package udp

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// oldMaxSegments is what maxSegments used to be. Which one a kernel has can
	// be learned only by being refused.
	oldMaxSegments = 64

	// maxMessages bounds one sendmmsg, and so a Writer's memory. More would
	// save little: the cost is then the kernel's work on each packet.
	maxMessages = 64
)

// A batchWriter is the state of a Writer's sendmmsg calls.
type batchWriter struct {
	name     sockaddr
	nameLen  uint32
	segments int // datagrams to a message; 0 until one is first wanted
	headers  []mmsghdr
	vectors  []unix.Iovec

	try   func(fd uintptr) // these two are made once, with their results below
	wait  func(fd uintptr) bool
	n     int
	errno syscall.Errno
}

func (w *Writer) writeBatches(b []byte, segment int) error {
	limit := 1
	var refusal error
	if len(b) > segment {
		limit, refusal = w.segmentLimit()
	}
	for len(b) > 0 {
		perMessage := max(1, min(limit, MaxPayload/segment))
		size := perMessage * segment
		first := min(size, len(b))
		datagrams := (first + segment - 1) / segment // in the first message

		w.fill(b, size, segment)
		if err := w.send(); err != nil {
			return err
		}
		switch errno := w.batch.errno; {
		case errno == 0:
			b = b[min(w.batch.n*size, len(b)):]
			// Only success with less shows that segmentation was at fault,
			// and not, say, the peer's address.
			if refusal != nil {
				w.lowerLimit(limit, refusal)
				refusal = nil
			}
		case errno == unix.ENOBUFS:
			w.dropped.Add(int64(datagrams))
			b = b[first:]
		case datagrams > 1 && refusesSegments(errno):
			refusal, limit = errno, 1
			if errno == unix.EINVAL && datagrams > oldMaxSegments {
				limit = oldMaxSegments
			} else {
				refusal = fmt.Errorf("segmentation offload refused for %d-byte datagrams: %w", segment, errno)
			}
		default:
			return w.conn.opError("write", "sendmmsg", errno)
		}
	}
	return nil
}

// refusesSegments reports whether errno is one that udp_send_skb gives for a
// segment over the MTU, too many segments, or a route that cannot checksum.
func refusesSegments(errno syscall.Errno) bool {
	return errno == unix.EMSGSIZE || errno == unix.EINVAL || errno == unix.EIO
}

// segmentLimit returns how many datagrams to try in one message, and the
// reason if it has just found that to be one.
func (w *Writer) segmentLimit() (int, error) {
	if w.batch.segments == 0 {
		// A kernel without the option would ignore the control message and
		// send one large datagram.
		if _, err := w.conn.option(unix.IPPROTO_UDP, unix.UDP_SEGMENT); err != nil {
			return 1, fmt.Errorf("the kernel has no segmentation offload: %w", err)
		}
		w.batch.segments = maxSegments
	}
	return w.batch.segments, nil
}

func (w *Writer) lowerLimit(limit int, why error) {
	w.batch.segments = limit
	if limit == 1 {
		w.retreat.Store(&why)
	}
}

// fill describes the start of b as messages of size bytes, each made of
// datagrams of segment bytes.
func (w *Writer) fill(b []byte, size, segment int) {
	s := &w.batch
	count := min((len(b)+size-1)/size, maxMessages)
	if count > cap(s.headers) {
		room := min(2*count-1, maxMessages)
		s.headers, s.vectors = make([]mmsghdr, room), make([]unix.Iovec, room)
	}
	s.headers = s.headers[:count]

	header := unix.Msghdr{Iovlen: 1, Control: &w.control[:1][0]}
	if s.nameLen > 0 {
		header.Name, header.Namelen = s.name.bytes(), s.nameLen
	}
	segmented := appendControl(w.control, unix.IPPROTO_UDP, unix.UDP_SEGMENT, uint16(segment))
	for i := range s.headers {
		n := min(size, len(b))
		s.vectors[i].Base = &b[0]
		s.vectors[i].SetLen(n)
		header.Iov = &s.vectors[i]
		if n > segment {
			header.SetControllen(len(segmented))
		} else {
			header.SetControllen(len(w.control))
		}
		s.headers[i].Msghdr = header
		b = b[n:]
	}
}

// TryWrite sends one datagram if that needs no waiting, and reports whether it did. One that
// met an error counts as sent.
func (w *Writer) TryWrite(datagram []byte) bool {
	if w.conn.portable {
		return false
	}
	w.fill(datagram, len(datagram), len(datagram))
	return w.trySend() != nil || w.batch.errno != unix.EAGAIN
}

// send makes one sendmmsg that finds space. It returns an error only if the
// socket is closed or its deadline passes.
func (w *Writer) send() error {
	// RawConn.Write holds a lock, which would let a shared socket send on only
	// one core. So it is used only to wait.
	if err := w.trySend(); err != nil || w.batch.errno != unix.EAGAIN {
		return err
	}
	return w.conn.raw.Write(w.batch.wait)
}

func (w *Writer) trySend() error {
	s := &w.batch
	if s.try == nil {
		s.try = func(fd uintptr) {
			for range 1 + sendRetries {
				if s.n, s.errno = mmsg(unix.SYS_SENDMMSG, fd, s.headers); s.errno == 0 || s.errno == unix.EAGAIN || !mayBeOldNews(s.errno) {
					return
				}
			}
		}
		s.wait = func(fd uintptr) bool { s.try(fd); return s.errno != unix.EAGAIN }
	}
	return w.conn.raw.Control(s.try)
}
