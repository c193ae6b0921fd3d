package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A piped is a server whose stdout and stderr are one file, which the test reads or does not.
type piped struct {
	*process
	pipe    *os.File
	lines   *bufio.Reader
	address string
}

// startPiped returns once the server has written to w that it listens.
func startPiped(t *testing.T, cmd *exec.Cmd, r, w *os.File) piped {
	cmd.Stdout, cmd.Stderr = w, w
	p := piped{process: launch(t, cmd), pipe: r, lines: bufio.NewReader(r)}
	w.Close()
	t.Cleanup(func() { r.Close() })
	if err := r.SetReadDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	p.address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(readUntil(t, p.lines, "Listening on"))
	return p
}

// startOnSmallPipe starts a server on a pipe that holds one page.
func startOnSmallPipe(t *testing.T, args ...string) piped {
	r, w, err := os.Pipe()
	if err == nil {
		_, err = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	return startPiped(t, command(t, args...), r, w)
}

func TestServicesOutliveTheirReaderAndAHangup(t *testing.T) {
	t.Parallel()
	dead := closedPort(t)
	test := func(t *testing.T, address string) { execute(t, "run", address, "-n1").expect(exitOK) }
	for _, c := range []struct {
		args []string
		use  func(t *testing.T, address string)
	}{
		{words("serve --listen 127.0.0.1:0"), test},
		{words("chain", chainFile(t, placement{protocol: "Tcp"}.server(0)...)), test},
		{words("exporter --listen 0 --allow", dead), func(t *testing.T, address string) { get(t, "http://"+address+"/probe?target="+dead) }},
	} {
		t.Run(c.args[0], func(t *testing.T) {
			server := startOnSmallPipe(t, c.args...)
			server.signal(syscall.SIGHUP)
			readUntil(t, server.lines, "level=INFO")
			server.pipe.Close()
			c.use(t, server.address)
			c.use(t, server.address)
			server.signal(syscall.SIGTERM)
			server.wait().expect(exitOK)
		})
	}
}

func TestDroppedLinesAreLoggedAndInTheMetrics(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	r.Close()
	cmd := command(t, words("serve -J --listen 127.0.0.1:0 --metrics 0")...)
	cmd.Stdout = w
	server := launch(t, cmd)
	execute(t, "run", server.await(`Listening on (\S+) `), "-n", "3", "-P", "3").expect(exitOK)
	server.await(`cause=stdout_blocked lines=\d total=3\n`)
	if _, body := get(t, server.await(`Metrics at (http://127\.0\.0\.1:\S+)`)); !strings.Contains(body, `speedtest_dropped_log_lines_total{cause="stdout_blocked"} 3`) {
		t.Error(body)
	}
}

func TestAnUnreadPipeHoldsNothingUp(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flag      string
		readsLate bool
	}{{"--grace=1h", false}, {"--grace=1h", true}, {"--one-off", true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			server := startOnSmallPipe(t, words("serve -J --listen 127.0.0.1:0", c.flag)...)
			execute(t, "run", server.address, "-n", "20", "-P", "20").expect(exitOK)
			if c.flag == "--one-off" {
				time.Sleep(flushPatience * 3 / 2)
			} else {
				server.signal(syscall.SIGTERM)
			}
			if c.readsLate {
				if rest, _ := io.ReadAll(server.lines); strings.Count(string(rest), `"success":true`) != 20 {
					t.Errorf("results were lost:\n%s", rest)
				}
			}
			server.wait().expect(exitOK)
		})
	}
}

func TestTheJournalGetsPrioritiesAndNoTimes(t *testing.T) {
	t.Parallel()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	cmd := command(t, "serve", "--listen", "127.0.0.1:0")
	cmd.Env = append(cmd.Env, "JOURNAL_STREAM=8:1")
	server := startPiped(t, cmd, os.NewFile(uintptr(pair[0]), "journal"), os.NewFile(uintptr(pair[1]), "stdout"))
	execute(t, "run", server.address, "-t", "2h").expect(exitFailed)
	if line := readUntil(t, server.lines, "refused"); !strings.HasPrefix(line, "<4>level=WARN msg=") {
		t.Error(line)
	}
}

// readUntil returns the first line of r that has part.
func readUntil(t *testing.T, r *bufio.Reader, part string) string {
	t.Helper()
	for {
		line, err := r.ReadString('\n')
		if err != nil {
			t.Fatalf("no line has %q: %v", part, err)
		}
		if strings.Contains(line, part) {
			return line
		}
	}
}
