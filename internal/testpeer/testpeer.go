// Package testpeer finds the programs that tests run against, and ports for them.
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
