package child

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// grace is how long a process has to end after its input has, and again after it is
// asked to.
const grace = time.Second

// A process is a line.
type process struct {
	stdio   io.ReadWriteCloser
	group   *group
	program string
	stderr  tail

	heard, closed, ended chan struct{}
	hear, hangUp         func()
	exit                 error // set before ended is closed
}

func (c *Command) start(ctx context.Context, args []string) (transport.Line, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p := &process{program: filepath.Base(c.program), heard: make(chan struct{}), closed: make(chan struct{}), ended: make(chan struct{})}
	cmd := exec.Command(c.program, args...)
	cmd.Stderr, cmd.WaitDelay = &p.stderr, grace/2 // a descendant may hold stderr open
	stdio, release, err := connect(cmd)
	if err != nil {
		return nil, &Error{Program: p.program, Err: err}
	}
	defer release()
	if p.group, err = startGroup(cmd); err != nil {
		stdio.Close()
		return nil, &Error{Program: p.program, Err: err}
	}
	lineconn.Awaiting(ctx, silence{p})
	p.stdio = stdio
	p.hangUp = sync.OnceFunc(func() { close(p.closed) })
	p.hear = sync.OnceFunc(func() {
		lineconn.Awaiting(ctx, nil)
		close(p.heard)
	})
	c.running.RLock()
	go func() {
		defer c.running.RUnlock()
		defer close(p.ended)
		p.supervise(cmd, c.terminal)
	}()
	return lineconn.Layer(p, stdio), nil
}

// supervise returns when the process and its group are gone.
func (p *process) supervise(cmd *exec.Cmd, terminal chan struct{}) {
	var helpers sync.WaitGroup
	exited := make(chan struct{})
	helpers.Go(func() { p.group.shareTerminal(terminal, p.heard, exited) })
	helpers.Go(func() {
		select {
		case <-exited:
		case <-p.closed:
			if !await(exited) {
				p.group.terminate()
			}
			if !await(exited) {
				p.group.kill()
				_ = cmd.Process.Kill() // it may have left the group
			}
		}
	})
	if p.exit = cmd.Wait(); errors.Is(p.exit, exec.ErrWaitDelay) {
		p.exit = nil
	}
	close(exited)
	p.group.kill()
	helpers.Wait()
	p.group.release()
}

// await reports whether done was closed within the grace.
func await(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(grace):
		return false
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *process) Read(b []byte) (int, error) {
	n, err := p.stdio.Read(b)
	if n > 0 {
		p.hear()
	}
	return n, p.explain(err)
}

func (p *process) Write(b []byte) (int, error) {
	n, err := p.stdio.Write(b)
	return n, p.explain(err)
}

// explain replaces the end of the stream with the process's failure, if it has failed.
func (p *process) explain(err error) error {
	switch {
	case err == nil, errors.Is(err, os.ErrDeadlineExceeded), isClosed(p.closed):
		return err
	case !await(p.ended) && !isClosed(p.heard):
		return p.failure(errors.New("it closed its output"))
	case !isClosed(p.ended):
		return err
	case p.exit != nil:
		return p.failure(p.exit)
	case !isClosed(p.heard) && (p.stderr.String() != "" || !errors.Is(err, io.EOF)): // or it left input unread
		return p.failure(errors.New("it ended with no output"))
	}
	return err
}

func (p *process) failure(err error) error { return &Error{p.program, err, p.stderr.String()} }

// Close lets the process pass on what was written, and waits for its end.
func (p *process) Close() error {
	p.hangUp()
	err := p.stdio.Close()
	<-p.ended
	return err
}

// silence explains a timeout with what the process has said by then.
type silence struct{ *process }

func (s silence) Error() string {
	return s.failure(errors.New("it gave no output in time")).Error()
}
