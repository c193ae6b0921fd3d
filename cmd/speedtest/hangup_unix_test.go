//go:build unix

package main

import (
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"
)

// hangUp sends SIGHUP twice, as a terminal that closes can.
func (p *process) hangUp() {
	for range 2 {
		_ = p.cmd.Process.Signal(syscall.SIGHUP) // it may have ended
		time.Sleep(time.Millisecond)
	}
}

func TestAHangupStopsAClientAsAnInterruptDoes(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the tests run under nohup, and so would the command")
	}
	t.Parallel()
	path := tempFile(t, "page.html", "")
	p := start(t, words("selftest --json-lines -b 1M -t 1000 -i 10ms --html", path)...)
	p.await(`"interval"`)
	p.hangUp()
	if res := p.wait().expect(exitFailed).result(); res.Error != "interrupted" {
		t.Errorf("%+v", res)
	}
	wantPage(t, readText(t, path))

	_, address := startServer(t)
	p = start(t, "ping", address, "--json-lines", "-i", "10ms")
	p.await(`"answered"`)
	p.hangUp()
	p.wait().expect(exitOK, `"event":"result"`)

	p = start(t, "compare", address, "-t", "1000", "--output-dir", t.TempDir(), "--upstream-irtt", silentUpstream(t))
	p.await("keeping the output")
	p.hangUp()
	p.wait().expect(exitFailed, "interrupted")
}

func TestNohupIsObeyed(t *testing.T) {
	t.Parallel()
	cmd := command(t, words("selftest --json-lines -b 1M -t 0.3")...)
	cmd.Args = append([]string{"nohup"}, cmd.Args...)
	if cmd.Path, _ = exec.LookPath("nohup"); cmd.Path == "" {
		t.Skip("nohup is not installed")
	}
	p := launch(t, cmd)
	p.await(`"start"`)
	p.hangUp()
	p.wait().expect(exitOK)
}
