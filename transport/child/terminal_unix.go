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
		if !lent && ours > 0 && foreground(tty) == ours {
			lent = unix.IoctlSetPointerInt(int(tty.Fd()), unix.TIOCSPGRP, g.id()) == nil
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
			reclaim(tty, ours)
		}
		return
	}
}

func foreground(tty *os.File) int {
	id, _ := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return int(int32(id) | int32(int64(id)>>32)) // the kernel fills the first four bytes, in either byte order
}

// reclaim has a new process bring our group to the foreground. From the background, the
// call would stop us unless SIGTTOU were ignored, which is not a library's to decide.
func reclaim(tty *os.File, ours int) {
	cmd := exec.Command(shell, "-c", ":")
	cmd.SysProcAttr = &syscall.SysProcAttr{Foreground: true, Pgid: ours, Ctty: int(tty.Fd())}
	_ = cmd.Run() // failing that, the user's shell does it when we end
}
