package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// A pipeLine is the client's end of a child's stdin and stdout.
type pipeLine struct {
	io.ReadCloser
	io.WriteCloser
}

func (l pipeLine) Close() error { return errors.Join(l.WriteCloser.Close(), l.ReadCloser.Close()) }

func startStdio(t *testing.T, args ...string) (*process, pipeLine) {
	t.Helper()
	stdin, up, errUp := os.Pipe()
	down, stdout, errDown := os.Pipe()
	if err := errors.Join(errUp, errDown); err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	defer stdout.Close()
	cmd, line := command(t, words("serve --stdio", args...)...), pipeLine{down, up}
	cmd.Stdin, cmd.Stdout = stdin, stdout
	t.Cleanup(func() { line.Close() })
	return launch(t, cmd), line
}

// runOver runs a test in this process.
func runOver(ctx context.Context, d transport.Dialer, config speedtest.Config) error {
	config.ConnectTimeout = patience
	client, err := speedtest.NewClient(config, d)
	if err == nil {
		_, err = client.Run(ctx)
	}
	return err
}

// slowTest calls begun once its data flows.
func slowTest(duration time.Duration, begun func()) speedtest.Config {
	return speedtest.Config{
		Direction: speedtest.Download, Duration: duration, Rate: speedtest.MbitPerSecond,
		Interval: 20 * time.Millisecond, OnInterval: func(speedtest.Direction, stats.Interval) { begun() },
	}
}

var smallTest = speedtest.Config{Direction: speedtest.Bidirectional, Bytes: 1 << 20, Verify: true}

func TestStdioServesALineInSilence(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	cert, err := transport.SelfSignedFile(filepath.Join(state, "certificate.pem"))
	if err != nil {
		t.Fatal(err)
	}
	pinned, _ := transport.Pinned(transport.Fingerprint(cert))
	for _, args := range [][]string{nil, {"--tls", "--state-dir", state}} {
		server, line := startStdio(t, args...)
		d := transport.Single(line)
		if args != nil {
			d = transport.TLS(d, pinned)
		}
		if err := runOver(t.Context(), d, smallTest); err != nil {
			t.Error(args, err)
		}
		server.wait().expect(exitOK, `^$`)
	}
}

func TestStdioHonoursTheKeyAndTheLimits(t *testing.T) {
	t.Parallel()
	for reason, args := range map[string][]string{"key": {"--key-file", tempFile(t, "key", "secret")}, "limit": {"--max-bytes", "1K"}} {
		server, line := startStdio(t, args...)
		if err := runOver(t.Context(), transport.Single(line), smallTest); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), reason) {
			t.Errorf("%v: %v", args, err)
		}
		server.wait().expect(exitFailed, `^speedtest: .*`+reason+`.*\n$`)
	}
}

func TestStdioEndsWhenItsPeerGoes(t *testing.T) {
	t.Parallel()
	server, line := startStdio(t)
	// Only the server learns that its stdout is closed, and SIGPIPE must not end it.
	line.ReadCloser.Close()
	line.ReadCloser, _ = io.Pipe()
	go runOver(t.Context(), transport.Single(line), smallTest) //nolint:errcheck // it is cancelled
	server.wait().expect(exitFailed, `^speedtest: .*pipe`)
	execute(t, "serve", "--stdio").expect(exitFailed, "EOF")
}

func TestStdioTellsItsClientOfAnInterrupt(t *testing.T) {
	t.Parallel()
	server, line := startStdio(t, "--grace", "0")
	ended := whileRunning(t, transport.Single(line), time.Hour, server.interrupt)
	if !errors.As(ended, new(*speedtest.PeerError)) {
		t.Error(ended)
	}
	server.wait().expect(exitFailed, "interrupted")
}

// whileRunning calls f in the course of a test, and returns that test's error.
func whileRunning(t *testing.T, d transport.Dialer, duration time.Duration, f func()) error {
	running, begun := context.WithCancel(t.Context())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		defer begun()
		ended <- runOver(ctx, d, slowTest(duration, begun))
	}()
	<-running.Done()
	f()
	return <-ended
}

func TestStdioRefusesFlagsThatNeedASocketOrStdout(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--listen=:0", "--ws=:0", "--quic", "--json", "--one-off", "--nagle"} {
		name, _, _ := strings.Cut(flag, "=")
		if out := execute(t, "serve", "--stdio", flag).expect(exitUsage, name+" cannot be used with --stdio"); out.stdout != "" {
			t.Errorf("%s printed %q", flag, out.stdout)
		}
	}
}
