//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// A sample is one run of a contender.
type sample struct {
	outcome
	sender, receiver usage
}

// A usage is what a process cost over its whole life.
type usage struct {
	cpu time.Duration
	// cores is cpu over the length of the run.
	cores   float64
	peakMiB float64
}

func (b *bench) runOnce(ctx context.Context, c contender) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.duration+time.Minute)
	defer cancel()
	port, err := freePort(ctx)
	if err != nil {
		return s, err
	}
	serverCommand, clientCommand := c.commands(strconv.Itoa(port))
	server, err := b.prepare(ctx, b.serverPrefix, serverCommand)
	if err != nil {
		return s, err
	}
	client, err := b.prepare(ctx, b.clientPrefix, clientCommand)
	if err != nil {
		return s, err
	}
	// A child's peak memory starts from its parent's, so bring ours down.
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
	if err := server.Start(); err != nil {
		return s, err
	}
	var output []byte
	if err = awaitPort(server.Process.Pid, port); err == nil {
		output, err = client.Output()
	}
	_ = server.Process.Kill()
	_ = server.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return s, fmt.Errorf("%w: %.200s", err, strings.Join(strings.Fields(string(exit.Stderr)+string(output)), " "))
	} else if err != nil {
		return s, err
	}
	if s.sender, s.receiver = b.usageOf(client), b.usageOf(server); c.reverse {
		s.sender, s.receiver = s.receiver, s.sender
	}
	s.outcome, err = c.parse(output)
	return s, err
}

func (b *bench) prepare(ctx context.Context, prefix []string, c command) (*exec.Cmd, error) {
	program, err := exec.LookPath(c.args[0])
	if err != nil {
		return nil, err
	}
	if program, err = filepath.Abs(program); err != nil {
		return nil, err
	}
	args := slices.Concat(prefix, []string{program}, c.args[1:])
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if c.isolated {
		cmd.Env = []string{"PATH=" + b.dir + "/empty"}
	}
	if cmd.Dir, err = os.MkdirTemp(b.dir, ""); err != nil {
		return nil, err
	}
	for name, text := range c.files {
		if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	return cmd, nil
}

func (b *bench) usageOf(cmd *exec.Cmd) usage {
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return usage{cpu, cpu.Seconds() / b.duration.Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024}
}

func freePort(ctx context.Context) (int, error) {
	ln, conn, err := transport.Socket{}.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	_, port, _ := strings.Cut(ln.Addr().String(), ":")
	_, _ = ln.Close(), conn.Close()
	return strconv.Atoi(port)
}

// awaitPort waits until the port is bound in a process's network namespace. A
// trial connection would use up iperf3's attention.
func awaitPort(pid, port int) error {
	for range 500 {
		time.Sleep(10 * time.Millisecond)
		for _, protocol := range []string{"tcp", "udp"} {
			sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, protocol))
			if strings.Contains(string(sockets), fmt.Sprintf(":%04X 00000000:0000", port)) {
				time.Sleep(20 * time.Millisecond) // for its other sockets
				return nil
			}
		}
	}
	return errors.New("the server did not begin to listen")
}
