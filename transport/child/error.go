package child

import (
	"fmt"
	"strings"
	"sync"

	"github.com/speedtest/speedtest/internal/inert"
)

// An Error is the failure of a line's process.
type Error struct {
	// Program is the name of the program, without its folder.
	Program string
	// Err is an [*os/exec.ExitError] if the process ran and failed.
	Err error
	// Stderr is the last 1 KiB that it wrote there, as one printable line.
	Stderr string
}

func (e *Error) Error() string {
	text := fmt.Sprintf("the command %s failed: %v", e.Program, e.Err)
	if e.Stderr != "" {
		text += "; it said: " + e.Stderr
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

const maxStderr = 1 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	t.text = t.text[max(len(t.text)-maxStderr, 0):]
	return len(b), nil
}

// String joins the lines, and replaces what could act on a terminal.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.FieldsFunc(string(t.text), func(r rune) bool { return r == '\r' || r == '\n' })
	return inert.Text(strings.Join(lines, " | "))
}
