package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	program := testpeer.Need(t, "systemd-analyze")
	unit := strings.ReplaceAll(readText(t, "../../contrib/systemd/speedtest.service"), "/usr/local/bin/speedtest", binary)
	// A misspelt setting is only a warning.
	out, err := exec.CommandContext(t.Context(), program, "verify", tempFile(t, "speedtest.service", unit)).CombinedOutput()
	if err != nil || strings.Contains(string(out), "speedtest.service") {
		t.Errorf("%v\n%s", err, out)
	}
}
