//go:build unix

package child

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// wakeInterval is how often a group that waits for the terminal is looked after.
const wakeInterval = 50 * time.Millisecond

// shareTerminal does what a shell does for a job: the kernel stops a group that uses the
// terminal from the background, so it is brought to the foreground until it is heard
// from or has exited. Groups take turns by the token.
func (g *group) shareTerminal(token chan struct{}, heard, exited <-chan struct{}) {
	if _, err := g.leash.Read(make([]byte, 1)); err != nil {
		return // the guard has been killed, and nobody asked
	}
	select {
	case token <- struct{}{}:
		defer func() { <-token }()
	case <-exited:
		return
	}
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer tty.Close()
	ours, _ := unix.Getpgid(0)
	for lent := false; ; {
		// In the background ourselves, we have no terminal to lend.
		if !lent && foreground(tty) == ours {
			lent = setForeground(tty, g.id())
		}
		// ssh catches the signal and then stops itself, perhaps after it was woken.
		if lent {
			g.signal(syscall.SIGCONT)
		}
		select {
		case <-time.After(wakeInterval):
			continue
		case <-heard:
		case <-exited:
		}
		if foreground(tty) == g.id() {
			setForeground(tty, ours)
		}
		return
	}
}

func foreground(tty *os.File) int {
	id, _ := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return int(int32(id) | int32(int64(id)>>32)) // the kernel fills the first 32 bits
}

// setForeground has a new process do it. From the background, the call would stop us
// unless SIGTTOU were ignored, which is not a library's to decide.
func setForeground(tty *os.File, group int) bool {
	cmd := exec.Command(shell, "-c", ":")
	cmd.SysProcAttr = &syscall.SysProcAttr{Foreground: true, Pgid: group, Ctty: int(tty.Fd())}
	if err := cmd.Start(); err != nil {
		return false
	}
	_ = cmd.Process.Kill() // it has done its job, and the group's next request could stop it
	_ = cmd.Wait()
	return true
}
