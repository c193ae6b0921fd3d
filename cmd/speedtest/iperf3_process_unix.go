//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Go cannot fork, so a daemon is the program started again, with daemonVariable set. It
// tells its starter how its start went, on the pipe that is its first extra descriptor.
const (
	daemonVariable = "SPEEDTEST_IPERF3_DAEMON"
	starterPipe    = 3
	daemonIsReady  = "ready"
)

func isDaemon() bool { return os.Getenv(daemonVariable) != "" }

// startDaemon returns once the server is listening, or has failed to.
func startDaemon() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	news, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	defer news.Close()
	daemon := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), daemonVariable+"=1"),
		ExtraFiles: []*os.File{pipe}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = daemon.Start()
	if pipe.Close(); err != nil {
		return fmt.Errorf("unable to become a daemon: %w", err)
	}
	said, _ := io.ReadAll(news) // nothing is a failure too
	if string(said) == daemonIsReady {
		return nil
	}
	if err = daemon.Wait(); len(said) == 0 {
		return fmt.Errorf("unable to become a daemon: %w", err)
	}
	return errors.New(string(said))
}

var starterTold sync.Once

// tellStarter has a daemon say that it is listening, or why it is not.
func tellStarter(failure error) {
	starterTold.Do(func() {
		if !isDaemon() {
			return
		}
		news := daemonIsReady
		if failure != nil {
			news = failure.Error()
		}
		pipe := os.NewFile(starterPipe, "starter")
		defer pipe.Close()
		_, _ = pipe.WriteString(news) // the starter may have been killed
	})
}

func isRunning(pid int) bool { return syscall.Kill(pid, 0) == nil }

// systemInfo is what "uname -snrvm" prints.
func systemInfo() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	var parts []string
	for _, part := range [][]byte{name.Sysname[:], name.Nodename[:], name.Release[:], name.Version[:], name.Machine[:]} {
		parts = append(parts, unix.ByteSliceToString(part))
	}
	return strings.Join(parts, " ")
}
