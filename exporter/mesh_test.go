package exporter

import (
	"os/exec"
	"testing"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func TestTheMeshPassesPromtool(t *testing.T) {
	promtool := testpeer.Need(t, "promtool")
	for _, args := range [][]string{{"check", "config", "mesh/prometheus.yml"}, {"test", "rules", "mesh/rules_test.yml"}} {
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}
