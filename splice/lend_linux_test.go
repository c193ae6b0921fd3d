package splice

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLentPagesArriveAsTheyWereWhenWritten(t *testing.T) {
	for _, copying := range []bool{false, true} {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer ln.Close()
		near, err := net.Dial("tcp", ln.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		far, err := ln.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer far.Close()
		l := New(near, Options{}).NewLender(new(Pool))
		_ = near.(*net.TCPConn).SetWriteBuffer(100_000)
		l.(*lender).copying = copying

		// The sizes outgrow the arena, the pipe and the socket's buffer.
		var want []byte
		written := make(chan error)
		go func() {
			var err error
			bodies := NewMemory(40 << 20)
			free := bodies.Bytes
			for i := 0; i < 40 && err == nil; i++ {
				header, body := l.Take(5000), free[:1+i*i*1000]
				free = free[len(body):]
				copy(header, bytes.Repeat([]byte{byte(i)}, len(header)))
				copy(body, bytes.Repeat([]byte{^byte(i)}, len(body)))
				want = append(append(append(want, header...), body...), make([]byte, zerosSize)...)
				err = l.WriteBuffers([][]byte{header, body, l.Zeros()})
			}
			l.Release()
			bodies.Release()
			_ = near.Close()
			written <- err
		}()
		got, err := io.ReadAll(far)
		if writeErr := <-written; err != nil || writeErr != nil || !bytes.Equal(got, want) {
			t.Errorf("copying %v: %d of %d bytes, with errors %v and %v", copying, len(got), len(want), err, writeErr)
		}
	}
}

func TestSmallSegmentsLeaveNoTailBehindACork(t *testing.T) {
	for _, paced := range []bool{false, true} {
		ln := must(net.Listen("tcp", "127.0.0.1:0"))
		defer ln.Close()
		near := must((&net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { must(0, unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1400)) })
		}}).Dial("tcp", ln.Addr().String())).(*net.TCPConn)
		defer near.Close()
		far := must(ln.Accept())
		defer far.Close()
		l := New(near, Options{Paced: paced}).NewLender(new(Pool))
		defer l.Release()
		want := noise(3_000_001)
		lent := l.Take(len(want))
		copy(lent, want)

		written, got := make(chan error), make([]byte, len(want))
		go func() { written <- l.WriteBuffers([][]byte{lent}) }()
		_, err := io.ReadFull(far, got)
		if err := errors.Join(err, <-written); err != nil || !bytes.Equal(got, want) {
			t.Errorf("paced %v: the bytes differ, or %v", paced, err)
		}
		must(0, must(near.SyscallConn()).Control(func(fd uintptr) {
			if wholeSegments(fd) == 0 || must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK)) != 0 {
				t.Errorf("paced %v: the segments are large, or the cork is still in", paced)
			}
		}))
	}
}

func TestALenderThatMustCopySaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*pool)
		want  error
	}{
		"no cause": {func(*pool) {}, nil},
		"no pipe":  {func(p *pool) { p.refusal = unix.EPERM }, unix.EPERM},
		"splice refused": {func(p *pool) {
			// The pages go into a real pipe, but are asked of something else.
			s := must(newSink())
			readEnd := s.pipe[0]
			t.Cleanup(func() { _ = unix.Close(readEnd) })
			s.pipe[0] = must(unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0))
			p.put(s)
		}, unix.EINVAL},
	} {
		near, far := pair(t, "tcp")
		conn, shared := fast(t, near), new(Pool)
		l := conn.NewLender(shared)
		c.spoil(&shared.pool)
		err := l.WriteBuffers([][]byte{l.Zeros()[:1000]})
		l.Release()
		_ = near.Close()
		if got := must(io.ReadAll(far)); err != nil || len(got) != 1000 || !errors.Is(conn.Retreat(), c.want) {
			t.Errorf("%s: %d bytes arrived, with error %v and retreat %v", name, len(got), err, conn.Retreat())
		}
	}
}

// splice has no MSG_NOSIGNAL, so the kernel also raises SIGPIPE.
func TestLendingToAPeerThatHasGoneIsAnError(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		near, far := pair(t, network)
		l := fast(t, near).NewLender(new(Pool))
		_ = far.Close()
		var err error
		for err == nil || errors.Is(err, unix.ECONNRESET) {
			err = l.WriteBuffers([][]byte{l.Zeros()})
		}
		if l.Release(); !errors.Is(err, unix.EPIPE) {
			t.Errorf("%s: %v", network, err)
		}
	}
}

func TestABlockingSocketHasNoFastPaths(t *testing.T) {
	near, _ := pair(t, "tcp")
	file := must(near.(*net.TCPConn).File())
	defer file.Close()
	file.Fd() // the usual way to reach a socket option, which also sets the mode
	if New(near, Options{}) != nil {
		t.Error("raw calls would be made on it")
	}
}

func TestSeveralPacedSocketsOnLoopbackCopy(t *testing.T) {
	for _, c := range []struct {
		paced   bool
		lenders int
		lends   bool
	}{{true, 1, true}, {false, 2, true}, {true, 2, false}} {
		near, far := pair(t, "tcp")
		shared := new(Pool)
		var l Lender
		for range c.lenders {
			l = New(near, Options{Paced: c.paced}).NewLender(shared)
			defer l.Release()
		}
		// A lent page shows a change that is made before it is read.
		page := l.Take(1)
		must(0, l.WriteBuffers([][]byte{page}))
		page[0] = 1
		got := make([]byte, 1)
		if must(far.Read(got)); (got[0] == 1) != c.lends {
			t.Errorf("%+v: read %d", c, got[0])
		}
	}
}
