//go:build unix

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func wantPage(t *testing.T, text string) {
	t.Helper()
	if !strings.HasSuffix(text, "</html>\n") {
		t.Errorf("no whole page in %.200q", text)
	}
}

func TestThePageNeverReplacesAnInput(t *testing.T) {
	t.Parallel()
	content := readText(t, savedResult)
	input := tempFile(t, "input", content)
	if err := errors.Join(os.Link(input, input+".hard"), os.Symlink(input, input+".soft")); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{"report", input, "--html", input},
		{"report", input, "--html", input + ".hard"},
		{"report", "-", "--html", input + ".soft"},
		{"selftest", "-n1", "--key-file", input + ".soft", "--html", input},
		{"selftest", "-n1", "--tls", "--ca", input, "--html", input},
	} {
		cmd := command(t, args...)
		stdin, _ := os.Open(input)
		cmd.Stdin = stdin
		launch(t, cmd).wait().expect(exitUsage, "--html: .* is an input")
		stdin.Close()
	}
	if readText(t, input) != content {
		t.Error("the input was changed")
	}
}

func TestNoPageForATestThatNeverBegan(t *testing.T) {
	t.Parallel()
	old := tempFile(t, "old.html", "old")
	for _, path := range []string{old, old + ".new"} {
		execute(t, "run", closedPort(t), "--html", path).expect(exitFailed, "refused")
	}
	execute(t, "selftest", "--html", filepath.Dir(old)).expect(exitUsage, "--html: .*directory")
	if files, _ := os.ReadDir(filepath.Dir(old)); len(files) != 1 || readText(t, old) != "old" {
		t.Errorf("the folder holds %v, and the page %.40q", files, readText(t, old))
	}
}

// closedPipe returns the writing end of a pipe whose reader has gone.
func closedPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	t.Cleanup(func() { w.Close() })
	return w
}

func TestThePageOutlivesStdout(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"selftest -n 1K", "report " + savedResult} {
		path := tempFile(t, "page.html", "")
		cmd := command(t, words(line, "--html", path)...)
		cmd.Stdout = closedPipe(t)
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != exitFailed {
			t.Errorf("%s: %v", line, err)
		}
		wantPage(t, readText(t, path))
	}
}

func TestThePageGoesToStreams(t *testing.T) {
	t.Parallel()
	wantPage(t, execute(t, "report", savedResult, "--html", "/dev/stdout").expect(exitOK).stdout)

	log := tempFile(t, "log", "earlier\n")
	file, _ := os.OpenFile(log, os.O_WRONLY|os.O_APPEND, 0)
	defer file.Close()
	cmd := command(t, "report", savedResult, "--html", "/dev/stdout")
	cmd.Stdout = file
	if err := cmd.Run(); err != nil || !strings.HasPrefix(readText(t, log), "earlier\n") {
		t.Errorf("the log starts with %.40q: %v", readText(t, log), err)
	}
	wantPage(t, readText(t, log))

	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	p := start(t, words("selftest -n 1K --start-delay 20ms --html", fifo)...)
	wantPage(t, readText(t, fifo))
	p.wait().expect(exitOK)
}
