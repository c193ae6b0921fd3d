package udp

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/pacing"
)

// An unpolled is a socket that the runtime's poller hears of only while a
// goroutine waits for it. It is its own [syscall.RawConn].
type unpolled struct {
	readable, writable watch

	mu sync.RWMutex // held to use fd outside a watch
	fd int          // -1 once closed
}

// leavePoller moves the socket to a new descriptor, since closing the old one is
// the only way out. If descriptors are short, it stays where it is.
func (c *Conn) leavePoller(pauses bool) {
	u := newUnpolled(c.raw)
	if u == nil {
		return
	}
	if pauses {
		// The runtime's timers would make a pause ten times as long.
		if sleeper := pacing.NewSleeper(true); sleeper.Precise() {
			u.readable.sleeper = sleeper
		} else {
			sleeper.Close()
		}
	}
	_ = c.socket.Close()
	c.descriptor, c.raw = u, u
}

// newUnpolled returns a second descriptor for a socket, or nil.
func newUnpolled(socket syscall.RawConn) *unpolled {
	u := new(unpolled)
	var err error
	if socket.Control(func(fd uintptr) { u.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }) != nil || err != nil {
		return nil
	}
	if errors.Join(u.readable.open(u.fd, unix.EPOLLIN), u.writable.open(u.fd, unix.EPOLLOUT)) != nil {
		_ = u.Close()
		return nil
	}
	return u
}

func (u *unpolled) SyscallConn() (syscall.RawConn, error) { return u, nil }

func (u *unpolled) Control(f func(fd uintptr)) error {
	u.mu.RLock()
	defer u.mu.RUnlock()
	if u.fd < 0 {
		return net.ErrClosed
	}
	f(uintptr(u.fd))
	return nil
}

func (u *unpolled) Read(f func(fd uintptr) bool) error  { return u.readable.until(f) }
func (u *unpolled) Write(f func(fd uintptr) bool) error { return u.writable.until(f) }

func (u *unpolled) SetReadDeadline(t time.Time) error { return u.readable.epoll.SetReadDeadline(t) }

func (u *unpolled) Close() error {
	u.readable.close()
	u.writable.close()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.fd < 0 {
		return net.ErrClosed
	}
	fd := u.fd
	u.fd = -1
	return os.NewSyscallError("close", unix.Close(fd))
}

// A watch is an epoll instance for one event of one socket. The runtime polls it
// in the socket's place, so a goroutine that waits still holds no thread.
type watch struct {
	epoll  *os.File
	raw    syscall.RawConn
	socket int
	event  uint32
	try    func(epoll uintptr) bool // these two are bound once, so that a call allocates nothing
	stop   func(epoll uintptr)

	mu      sync.Mutex // held for a whole wait or pause
	on      bool
	attempt func(fd uintptr) bool
	sleeper *pacing.Sleeper // nil if it may not pause
}

func (w *watch) open(socket int, event uint32) error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	// The runtime polls only a descriptor that is non-blocking when it gets it.
	err = errors.Join(unix.SetNonblock(fd, true), unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, socket, new(unix.EpollEvent)))
	w.epoll, w.socket, w.event = os.NewFile(uintptr(fd), "epoll"), socket, event
	w.raw, _ = w.epoll.SyscallConn() // fails only for a nil file
	w.try, w.stop = w.tryOnce, func(epoll uintptr) { w.turn(epoll, false) }
	// A file takes a deadline only if the runtime does poll it.
	return errors.Join(err, w.epoll.SetReadDeadline(time.Time{}))
}

// until calls attempt on the socket, and again at each event, until it succeeds.
func (w *watch) until(attempt func(fd uintptr) bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempt = attempt
	err := w.raw.Read(w.try)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return net.ErrClosed // which package os has no exported name for
	}
	return err
}

func (w *watch) tryOnce(epoll uintptr) bool {
	for !w.attempt(uintptr(w.socket)) {
		if w.on && !takeEvent(epoll) {
			return false
		}
		// What came just before the watch is turned on may raise no event.
		w.turn(epoll, true)
	}
	// The next read is likely to wait too, and the next write is not.
	if w.event == unix.EPOLLOUT {
		w.turn(epoll, false)
	}
	return true
}

// takeEvent reports whether the instance held an event. gVisor announces no other
// until that one is taken.
func takeEvent(epoll uintptr) bool {
	var event unix.EpollEvent
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0)
	return errno == 0 && n > 0
}

func (w *watch) turn(epoll uintptr, on bool) {
	if w.on == on {
		return
	}
	var event unix.EpollEvent
	if w.on = on; on {
		event.Events = w.event | unix.EPOLLET // so that an event can be taken only once
	}
	_ = unix.EpollCtl(int(epoll), unix.EPOLL_CTL_MOD, w.socket, &event) // changing an entry cannot fail
}

// pause sleeps with the watch off, so that what happens meanwhile wakes nobody.
func (w *watch) pause(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.raw.Control(w.stop) == nil {
		w.sleeper.Sleep(time.Now().Add(d))
	}
}

// close returns once the watch has done with the socket.
func (w *watch) close() {
	if w.epoll == nil {
		return
	}
	first := w.epoll.Close() == nil
	w.mu.Lock()
	defer w.mu.Unlock()
	if first && w.sleeper != nil {
		w.sleeper.Close()
	}
}
