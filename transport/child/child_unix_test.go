//go:build unix

package child_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/child"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func dial(t *testing.T, addr, program string, args ...string) transport.Line {
	line := must(must(must(child.New(program, args...)).Dialer(addr)).Dial(t.Context()))
	t.Cleanup(func() { line.Close() })
	return line
}

func TestArgumentsGetTheAddress(t *testing.T) {
	got := must(io.ReadAll(dial(t, "[::1]:22", "echo", "%h", "%p", "%h:%p", "%%h", "%r", "$HOME")))
	if want := "::1 22 [::1]:22 %h %r $HOME\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAHostIsNeverSyntax(t *testing.T) {
	command := must(child.New("echo", "%h"))
	for _, addr := range []string{"", "-v:1", "a;b:1", "a b:1", "[::1%`id`]:1", "host:$(id)"} {
		if _, err := command.Dialer(addr); err == nil {
			t.Errorf("%q was taken", addr)
		}
	}
}

func TestAFailureHasTheEndOfStderr(t *testing.T) {
	_, err := io.ReadAll(dial(t, "", "sh", "-c", `printf '%05000d\r\nlast \033[2J\n' 0 >&2; exit 3`))
	failure, ok := errors.AsType[*child.Error](err)
	if !ok || !errors.As(err, new(*exec.ExitError)) || len(failure.Stderr) > 1100 || !strings.HasSuffix(err.Error(), "0 | last \uFFFD[2J") {
		t.Errorf("got %q", err)
	}
}

func TestCloseLetsTheProcessFinish(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kept")
	line := dial(t, "", "sh", "-c", `echo; read -r text; read -r end; echo "$text" >"$0"`, path)
	must(line.Read(make([]byte, 1)))
	must(io.WriteString(line, "tail\n"))
	line.Close()
	if got, err := os.ReadFile(path); string(got) != "tail\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADialAfterItsContextStartsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := must(must(child.New("true")).Dialer("")).Dial(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestAProcessThatTakesNoInputIsNamed(t *testing.T) {
	c, err := child.New("true")
	if err != nil {
		t.Fatal(err)
	}
	d, err := c.Dialer("")
	if err != nil {
		t.Fatal(err)
	}
	line, err := d.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer line.Close()
	c.Wait()
	if _, err := line.Write([]byte("hello")); !errors.As(err, new(*child.Error)) {
		t.Errorf("got %v", err)
	}
}
