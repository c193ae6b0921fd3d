package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/transport"
)

func TestStdioLeavesItsDescriptorsBlocking(t *testing.T) {
	t.Parallel()
	server, line := startStdio(t, "--grace", "0")
	_ = whileRunning(t, transport.Single(line), time.Hour, func() {
		for fd := range 2 {
			info := readText(t, fmt.Sprintf("/proc/%d/fdinfo/%d", server.cmd.Process.Pid, fd))
			if flags, err := strconv.ParseInt(regexp.MustCompile(`flags:\s+(\d+)`).FindStringSubmatch(info)[1], 8, 64); err != nil || flags&unix.O_NONBLOCK != 0 {
				t.Errorf("descriptor %d: %s", fd, info)
			}
		}
		server.interrupt()
	})
}

func TestStdioRefusesATerminal(t *testing.T) {
	t.Parallel()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer terminal.Close()
	cmd := command(t, "serve", "--stdio")
	cmd.Stdin = terminal
	launch(t, cmd).wait().expect(exitUsage, "terminal")
}
