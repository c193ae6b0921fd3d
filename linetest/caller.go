package linetest

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// A callerTB gives each message the file and line of the call to [Proxy] or [DatagramProxy].
// Helper would do that only if every function and closure of every rule called it.
type callerTB struct {
	testing.TB
	at string
}

// callerOfCaller returns where the function that calls it was called.
func callerOfCaller() string {
	_, file, line, _ := runtime.Caller(2)
	return fmt.Sprintf("%s:%d", filepath.Base(file), line)
}

func (c callerTB) Logf(format string, args ...any) {
	fmt.Fprintf(c.Output(), "%s: %s\n", c.at, strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n    "))
}

func (c callerTB) Errorf(format string, args ...any) { c.Logf(format, args...); c.Fail() }
func (c callerTB) Fatalf(format string, args ...any) { c.Logf(format, args...); c.FailNow() }
func (c callerTB) Skipf(format string, args ...any)  { c.Logf(format, args...); c.SkipNow() }
