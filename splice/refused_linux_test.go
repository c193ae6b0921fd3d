package splice

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// A rule matches a system call whose argument of some index has a value. A negative
// index matches every call.
type rule struct {
	call     uint32
	argument int
	value    uint32
}

// refuse has a seccomp filter fail the matching calls of this goroutine. The filter is
// its thread's alone, and the thread ends with it.
func refuse(t *testing.T, errno unix.Errno, rules ...rule) {
	runtime.LockOSThread()
	for _, r := range rules {
		// The offsets are those of struct seccomp_data.
		offset, value := uint32(16+8*r.argument), r.value
		if cpu.IsBigEndian {
			offset += 4
		}
		if r.argument < 0 {
			offset, value = 0, r.call
		}
		const load, equals, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		filter := []unix.SockFilter{
			{Code: load}, {Code: equals, K: r.call, Jf: 3},
			{Code: load, K: offset}, {Code: equals, K: value, Jf: 1},
			{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
			{Code: answer, K: unix.SECCOMP_RET_ALLOW},
		}
		must(0, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
			t.Skipf("no seccomp filters: %v", errno)
		}
	}
}

// forEachRefusal tries the usual errors of a filter, and one that is not.
func forEachRefusal(t *testing.T, name string, test func(*testing.T, unix.Errno)) {
	for _, errno := range []unix.Errno{unix.EACCES, unix.EPERM, unix.ENOSYS, unix.EIO} {
		t.Run(name+"/"+unix.ErrnoName(errno), func(t *testing.T) { test(t, errno) })
	}
}

func TestALenderCopiesWhenAFilterRefusesIt(t *testing.T) {
	want := noise(1 << 20)
	for name, call := range map[string]uint32{"vmsplice": unix.SYS_VMSPLICE, "splice": unix.SYS_SPLICE, "pipe2": unix.SYS_PIPE2} {
		forEachRefusal(t, name, func(t *testing.T, errno unix.Errno) {
			near, far := pair(t, "tcp")
			conn, got := fast(t, near), make(chan []byte, 1)
			go func() { b, _ := io.ReadAll(far); got <- b }()
			l := conn.NewLender(new(Pool))
			defer l.Release()
			lent := l.Take(len(want))
			copy(lent, want)

			refuse(t, errno, rule{call, -1, 0})
			err := l.WriteBuffers([][]byte{lent})
			_ = near.Close()
			if got := <-got; err != nil || !bytes.Equal(got, want) || !errors.Is(conn.Retreat(), errno) {
				t.Errorf("%d bytes arrived, with error %v and retreat %v", len(got), err, conn.Retreat())
			}
		})
	}
}

func TestDiscardCopiesWhenAFilterRefusesIt(t *testing.T) {
	data := noise(1 << 20)
	forEachRefusal(t, "MSG_TRUNC", func(t *testing.T, errno unix.Errno) {
		near, far := pair(t, "tcp")
		c := fast(t, near)
		go func() { _, _ = far.Write(data); _ = far.Close() }()

		refuse(t, errno, rule{unix.SYS_RECVFROM, 3, unix.MSG_TRUNC})
		const tail = 100
		for left := len(data) - tail; left > 0; {
			left -= must(c.Discard(left))
		}
		if got := must(io.ReadAll(c)); !bytes.Equal(got, data[len(data)-tail:]) || !errors.Is(c.Retreat(), errno) {
			t.Errorf("%d bytes were left, with retreat %v", len(got), c.Retreat())
		}
	})
}
