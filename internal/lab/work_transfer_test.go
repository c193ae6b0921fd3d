package lab

import (
	"strings"
	"testing"
)

func TestUntunedScenariosPassNoTuningFlags(t *testing.T) {
	for name, want := range map[string]string{
		"udp-within-rate":     "-J -t 5 -u -b 10000000",
		"udp-overload":        "-J -t 5 -R -u -b 15000000",
		"udp-overload-upload": "-J -t 5 -u -b 100000000",
		"udp-loss":            "-J -t 5 -u -b 20000000",
		"udp-no-fragments":    "-J -t 5 -u -b 40000000",
		"tcp-compressed":      "-J -t 5",
	} {
		w := scenario(t, name).work.(transfer)
		if got := strings.Join(w.flags(), " "); got != want || !w.untuned {
			t.Errorf("%s has the flags %q, want %q; untuned is %v", name, got, want, w.untuned)
		}
	}
}
