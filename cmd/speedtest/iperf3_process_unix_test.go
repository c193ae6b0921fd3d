//go:build unix

package main

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestIperf3Daemon(t *testing.T) {
	t.Parallel()
	port, pidFile, log := freePort(t), filepath.Join(t.TempDir(), "pid"), tempFile(t, "log", "earlier\n")
	const daemon = "-sD -B 127.0.0.1 -p"
	ourIperf3.start(t, daemon, port, "-I", pidFile, "--logfile", log).wait().expect(exitOK, "^$")
	pid := pidIn(pidFile)
	if pid <= 0 {
		t.Fatal("there is no PID file")
	}
	defer func() {
		_ = syscall.Kill(pid, syscall.SIGTERM) // if that fails, the file stays
		for deadline := time.Now().Add(patience); pidIn(pidFile) != 0; time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the PID file was not removed")
			}
		}
		outcome{t: t, stdout: readText(t, log)}.expect(exitOK, "^earlier\n(?s:.*)receiver(?s:.*)the server has terminated\n$")
	}()
	ourIperf3.start(t, "-c 127.0.0.1 -n 1K -l 1K -p", port).wait().expect(exitOK)
	ourIperf3.start(t, daemon, port).wait().expect(exitFailed, "unable to start listener for connections: Address already in use")
	ourIperf3.start(t, daemon, freePort(t), "-I", pidFile).wait().expect(exitFailed, "unable to write PID file: .*still running")
}
