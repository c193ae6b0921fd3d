// Package testpeer is for tests on real sockets: it finds their peers and ports, and what they leave running.
package testpeer

import (
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of a program. Without it, the test is skipped, or fails if CI
// is set: there it should have been installed.
func Need(tb testing.TB, program string) string {
	tb.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "" {
		tb.Fatal(err)
	} else if err != nil {
		tb.Skip(err)
	}
	return path
}
