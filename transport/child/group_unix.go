//go:build unix

package child

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
)

const shell = "/bin/sh"

// guardScript leads a process group. Its input ends only if this process dies, and it
// then ends the group: no signal that the kernel can send for us reaches grandchildren.
// It prints a line when it is ready, and whenever a member wants the terminal.
const guardScript = `
trap '' HUP INT QUIT TERM TSTP PIPE
trap 'asked=1; echo' TTIN TTOU
echo
asked=1
while [ "$asked" ]; do asked=; read -r line; done
kill -s TERM 0; kill -s CONT 0; sleep 1; kill -s KILL 0`

// A group is a process and its descendants. It is apart from ours, so that Ctrl-C
// leaves a test the time to tell its server.
type group struct {
	// Until the guard is waited for, no other group can get its number.
	guard *exec.Cmd
	leash io.ReadWriteCloser
}

func startGroup(cmd *exec.Cmd) (_ *group, err error) {
	g := &group{guard: exec.Command(shell, "-c", guardScript)}
	g.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, release, err := connect(g.guard)
	if err != nil {
		return nil, err
	}
	g.leash, err = leash, g.guard.Start()
	if release(); err != nil {
		leash.Close()
		return nil, fmt.Errorf("starting its guard: %w", err)
	}
	if _, err = leash.Read(make([]byte, 1)); err == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.id()}
		err = cmd.Start()
	}
	if err != nil {
		g.kill()
		g.release()
		return nil, err
	}
	return g, nil
}

func (g *group) id() int { return g.guard.Process.Pid }

func (g *group) signal(s syscall.Signal) { _ = syscall.Kill(-g.id(), s) }

func (g *group) terminate() {
	g.signal(syscall.SIGTERM)
	g.signal(syscall.SIGCONT) // one that waits for the terminal is stopped
}

func (g *group) kill() { g.signal(syscall.SIGKILL) }

// release follows kill.
func (g *group) release() {
	_ = g.guard.Wait()
	g.leash.Close()
}

// connect gives cmd its stdin and stdout, and returns our end and a function to call
// once cmd has started. A socket has deadlines, and tells a test that it runs in real time.
func connect(cmd *exec.Cmd) (_ io.ReadWriteCloser, release func(), err error) {
	syscall.ForkLock.RLock() // or another child could inherit them
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, far := os.NewFile(uintptr(fds[0]), "line"), os.NewFile(uintptr(fds[1]), "stdio")
	defer near.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		far.Close()
		return nil, nil, err
	}
	cmd.Stdin, cmd.Stdout = far, far
	return conn, func() { far.Close() }, nil
}
