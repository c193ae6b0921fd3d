package main

import (
	"bytes"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
)

// needLab skips the test where the lab says that it lacks privilege.
func needLab(t *testing.T) {
	t.Helper()
	trial := execute(t, "lab", "--client-command", "true", "--output-dir", t.TempDir())
	if trial.code == exitUsage && strings.Contains(trial.stderr, "sudo") {
		t.Skip(trial.stderr)
	}
	trial.expect(exitOK)
}

func TestTwoLabsAtOnce(t *testing.T) {
	testpeer.Need(t, "irtt")
	needLab(t)
	t.Parallel()
	// A test cannot bound delays on a busy machine, so it turns those rules off.
	// The floor, the samples and the link's count are exact on any.
	dir := t.TempDir()
	flags := strings.Fields("lab -t 300ms -i 50ms --mean-abs-tolerance-us 60000000 --link-tolerance-us 60000000 --delay 5ms --output-dir")
	flags = append(flags, dir)
	first, second := start(t, append(flags, "--up-delay=30ms")...), start(t, flags...)
	first.wait().expect(exitOK, `Back end: (relay|netem)`, `custom +\| 30ms +\| 5ms .* pass`)
	second.wait().expect(exitOK, `custom +\| 5ms +\| 5ms .* pass`)

	folder := first.await(`keeping the output in (.*)\n`)
	for file, text := range map[string]string{
		"summary.md": "custom", "netem-summary.json": `"backend"`, "server.stdout": "10.10.0.2:2112", "server.stderr": "",
		"custom/summary.md": "faster than 35.00 ms", "custom/netem-summary.json": `"loss-count"`, "custom/comparison/*/comparison.json": "mean_rtt_delta_us",
	} {
		if !strings.Contains(kept(t, folder, file), text) {
			t.Errorf("%s lacks %q", file, text)
		}
	}
}

func TestLabExitCodes(t *testing.T) {
	needLab(t)
	t.Parallel()
	lab := func(flags ...string) outcome {
		return execute(t, append([]string{"lab", "--output-dir", t.TempDir()}, flags...)...)
	}
	lab("--client-command", "exit 3").expect(exitFailed, "exited with 3")
	lab("--client-command", "true", "--server-command", "echo broken >&2; exit 1").expect(exitUsage, "broken")
	lab("--all", "--upstream-irtt", "/nonexistent").expect(exitUsage, "apt install irtt")
	execute(t, "lab", "--client-command", "true", "--output-dir", tempFile(t, "file", "")).expect(exitUsage, "--output-dir")
	lab("--delay", "1ms", "-t", "100ms", "--upstream-irtt", silentUpstream(t)).expect(exitFailed, "fail run: irtt: irtt wrote no JSON")
}

// With no names or mounts, the namespaces and devices go when the last process does.
func TestLabLeavesNothing(t *testing.T) {
	needLab(t)
	t.Parallel()
	interfaces := func() []net.Interface {
		list, err := net.Interfaces()
		if err != nil {
			t.Fatal(err)
		}
		return list
	}
	for _, ending := range []struct {
		client string
		signal syscall.Signal
		code   int
	}{
		{"true", 0, exitOK}, {"false", 0, exitFailed},
		{"sleep 600", syscall.SIGINT, exitFailed}, {"sleep 600", syscall.SIGKILL, -1},
	} {
		before, mark := interfaces(), "LAB_TEST="+rand.Text()
		cmd := command(t, "lab", "--output-dir", t.TempDir(),
			"--server-command", "setsid '"+binary+"' serve &", // a daemon, which no signal to a group reaches
			"--client-command", "echo ready; "+ending.client)
		cmd.Env = append(cmd.Env, mark)
		p := launch(t, cmd)
		p.await("(?m)^ready$")
		if ending.signal != 0 {
			if found := marked(mark); len(found) < 4 {
				t.Errorf("only %v are running", found)
			}
			if during := interfaces(); !reflect.DeepEqual(during, before) {
				t.Errorf("the host's interfaces changed from %v to %v", before, during)
			}
			_ = cmd.Process.Signal(ending.signal)
		}
		p.wait().expect(ending.code)
		for deadline := time.Now().Add(patience); marked(mark) != nil; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("after %+v, %v are left", ending, marked(mark))
			}
		}
	}
}

// marked lists the processes whose environment has the given entry.
func marked(entry string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		if environment, _ := os.ReadFile(path); bytes.Contains(environment, []byte(entry)) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}
