package main

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// patience bounds every wait on the command. It is far longer than any needs.
const patience = time.Minute

// binary is the path of the command, which TestMain builds once.
var binary string

func TestMain(m *testing.M) {
	// These tests mostly wait for the command. A flag on the command line still overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 4)))
	dir, err := os.MkdirTemp("", "speedtest")
	if err == nil {
		binary = filepath.Join(dir, "speedtest.exe") // Windows needs the suffix, and others ignore it
		err = build(binary)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	if err := goleak.Find(); err != nil && code == 0 {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// build builds the command, with the race detector if the tests have it.
func build(path string) error {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	out, err := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", path, ".").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building the command: %w\n%s", err, out)
	}
	return nil
}

// command prepares a run of the built command, for a test that sets its
// environment or input and then calls launch. Others use execute or start.
func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), keyVariable+"=", "STATE_DIRECTORY=", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return cmd
}

// execute runs the command to its end.
func execute(t *testing.T, args ...string) outcome {
	t.Helper()
	return start(t, args...).wait()
}

// start runs the command in the background, until the test ends at the latest.
func start(t *testing.T, args ...string) *process {
	t.Helper()
	return launch(t, command(t, args...))
}

// A process is a running program.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](cmd.Stdout, &p.stdout), cmp.Or[io.Writer](cmd.Stderr, &p.stderr)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // wait reads the exit code
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-p.done
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			t.Errorf("%v:\n%s", cmd.Args, &p.stderr)
		}
	})
	return p
}

// await waits until stdout or stderr matches a pattern, and returns the last
// group of the match.
func (p *process) await(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline, ended := time.Now().Add(patience), false; ; {
		output := p.stdout.String() + p.stderr.String()
		if match := re.FindStringSubmatch(output); match != nil {
			return match[len(match)-1]
		}
		if ended || time.Now().After(deadline) {
			p.t.Fatalf("%v never printed %q:\n%s", p.cmd.Args[1:], pattern, output)
		}
		select {
		case <-p.done:
			ended = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// interrupt does what Ctrl-C does.
func (p *process) interrupt() {
	p.t.Helper()
	p.signal(os.Interrupt)
}

func (p *process) signal(signal os.Signal) {
	p.t.Helper()
	if runtime.GOOS == "windows" {
		p.t.Skip("Windows cannot send a signal to one process")
	}
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) wait() outcome {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%v did not end:\n%s%s", p.cmd.Args[1:], &p.stdout, &p.stderr)
	}
	return outcome{p.t, p.cmd.Args[1:], p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// An outcome is what a finished run left behind.
type outcome struct {
	t              *testing.T
	args           []string
	stdout, stderr string
	code           int
}

// expect ends the test unless the run had this exit code, and printed a match
// for each pattern on stdout or stderr.
func (o outcome) expect(code int, patterns ...string) outcome {
	o.t.Helper()
	if o.code != code {
		o.t.Fatalf("%q exited with %d, want %d:\n%s%s", o.args, o.code, code, o.stdout, o.stderr)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(o.stdout + o.stderr) {
			o.t.Fatalf("%q did not print %q:\n%s%s", o.args, pattern, o.stdout, o.stderr)
		}
	}
	return o
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// tempFile writes a file that lasts as long as the test, and returns its path.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
