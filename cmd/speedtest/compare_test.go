package main

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/internal/testpeer"
)

// kept returns the contents of the one file under dir that matches a pattern.
func kept(t *testing.T, dir, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) != 1 {
		t.Fatalf("%s matches %q", pattern, paths)
	}
	data, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// silentUpstream is an irtt whose client does nothing and exits with 0.
func silentUpstream(t *testing.T) string {
	t.Helper()
	testpeer.Need(t, "irtt")
	if runtime.GOOS == "windows" {
		t.Skip("needs a shell")
	}
	path := tempFile(t, "irtt", "#!/bin/sh\n[ \"$1\" = client ] || exec irtt \"$@\"\n")
	if err := os.Chmod(path, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCompareKeepsBothRuns(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	dir := t.TempDir()
	execute(t, "compare", "-t", "300ms", "-i", "50ms", "--output-dir", dir).expect(exitOK, `\| irtt .* ok`, `\| speedtest .* ok`)

	type run struct{ Figures struct{ Received int } }
	var comparison struct{ Upstream, Ours run }
	if err := json.Unmarshal([]byte(kept(t, dir, "*/1-*/comparison.json")), &comparison); err != nil {
		t.Fatal(err)
	}
	for name, run := range map[string]run{"upstream": comparison.Upstream, "ours": comparison.Ours} {
		if samples := strings.Count(kept(t, dir, "*/1-*/"+name+"-rtt.csv"), "\n") - 1; samples == 0 || samples != run.Figures.Received {
			t.Errorf("%s: %d samples of %d replies", name, samples, run.Figures.Received)
		}
	}
	for file, text := range map[string]string{
		"upstream.command": " client ", "upstream.stdout": "RTT", "upstream.json": "round_trips", "upstream.stderr": "",
		"ours.command": " ping ", "ours.stdout": "rtt_us", "ours.stderr": "", "summary.md": "Mean RTT",
	} {
		if !strings.Contains(kept(t, dir, "*/1-*/"+file), text) {
			t.Errorf("%s lacks %q", file, text)
		}
	}
}

func TestCompareDistrustsExitCodeZero(t *testing.T) {
	execute(t, "compare", "-t", "100ms", "--output-dir", t.TempDir(), "--upstream-irtt", silentUpstream(t)).
		expect(exitFailed, "irtt wrote no JSON")
}

func TestCompareStopsWhenInterrupted(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	p := start(t, "compare", silent.LocalAddr().String(), "-t", "600", "--output-dir", t.TempDir())
	p.await("keeping the output")
	p.interrupt()
	p.wait().expect(exitFailed, "interrupt")
}

func TestCompareBadInput(t *testing.T) {
	t.Parallel()
	execute(t, "compare", "--upstream-irtt", filepath.Join(t.TempDir(), "none")).expect(exitUsage, "apt install irtt")
	execute(t, "compare", "--upstream-irtt", binary).expect(exitUsage, "is not an irtt")
	execute(t, "compare", "-i", "0").expect(exitUsage, "--interval")
	execute(t, "compare", "--target=-Q").expect(exitUsage, "not an address")
}
