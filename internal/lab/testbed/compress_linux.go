package testbed

import (
	"compress/flate"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Compress forwards TCP connections to a target in the server's namespace, and
// compresses them while they cross the link, as "ssh -C -L" does. It returns the
// address to dial in the client's namespace, and a function that closes
// everything and waits.
func (t *Testbed) Compress(target string) (address *net.TCPAddr, stop func(), err error) {
	near, err := t.Client.listen("127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	far, err := t.Server.listen(ServerIP + ":0")
	if err != nil {
		return nil, nil, errors.Join(err, near.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { t.Client.forward(ctx, near, far.Addr().String(), deflate, inflate) })
	running.Go(func() { t.Server.forward(ctx, far, target, inflate, deflate) })
	return near.Addr().(*net.TCPAddr), func() { cancel(); running.Wait() }, nil
}

// A copier copies one direction of a connection until EOF.
type copier func(to io.Writer, from io.Reader) error

// deflate flushes after each read, so that a short message does not wait.
func deflate(to io.Writer, from io.Reader) error {
	w, _ := flate.NewWriter(to, flate.BestSpeed) // only a bad level fails
	if _, err := io.Copy(flusher{w}, from); err != nil {
		return err
	}
	return w.Close()
}

type flusher struct{ *flate.Writer }

func (f flusher) Write(b []byte) (int, error) {
	n, err := f.Writer.Write(b)
	return n, errors.Join(err, f.Flush())
}

func inflate(to io.Writer, from io.Reader) error {
	_, err := io.Copy(to, flate.NewReader(from))
	return err
}

// forward joins each connection from ln to a new one to the target, until ctx ends.
func (n *Namespace) forward(ctx context.Context, ln net.Listener, target string, out, back copier) {
	context.AfterFunc(ctx, func() { _ = ln.Close() })
	var running sync.WaitGroup
	defer running.Wait()
	for {
		accepted, err := ln.Accept()
		if err != nil {
			return
		}
		running.Go(func() {
			defer accepted.Close()
			if dialed, err := n.dial(ctx, target); err == nil {
				defer dialed.Close()
				join(ctx, accepted, dialed, out, back)
			}
		})
	}
}

// join copies both ways, and passes each EOF on. An error ends both directions.
func join(ctx context.Context, a, b net.Conn, out, back copier) {
	abort := func() { _, _ = a.Close(), b.Close() }
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from net.Conn, run copier) {
		if run(to, from) != nil || to.(*net.TCPConn).CloseWrite() != nil {
			abort()
		}
	}
	var running sync.WaitGroup
	running.Go(func() { pass(b, a, out) })
	pass(a, b, back)
	running.Wait()
}

func (n *Namespace) listen(address string) (ln net.Listener, err error) {
	config := net.ListenConfig{Control: tuneForwarder}
	config.SetMultipathTCP(false) // it refuses some of the options
	err = n.do(func() (err error) { ln, err = config.Listen(context.Background(), "tcp", address); return err })
	return ln, err
}

func (n *Namespace) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: tuneForwarder}
	err = n.do(func() (err error) { conn, err = dialer.DialContext(ctx, "tcp", address); return err })
	return conn, err
}

// tuneForwarder keeps little data waiting, so that a test ends near its time.
func tuneForwarder(_, _ string, raw syscall.RawConn) (err error) {
	// The kernel doubles this, to about 100 ms at 20 Mbit/s.
	const buffer = 128 << 10
	controlErr := raw.Control(func(descriptor uintptr) {
		fd := int(descriptor)
		err = errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, buffer),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, buffer),
			// Loopback's 64 KiB segments would give the peer megabytes of send buffer.
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, MTU-40),
			// Every kernel has Reno, so the link fills alike on every host.
			unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"))
	})
	return errors.Join(controlErr, err)
}
