package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
)

// The cap keeps the loads on loopback short. TLS leaves out the searches by datagram, which take
// longer the busier the machine is.
func TestSurveyIsSavedJudgedAndShownAgain(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--tls", "--max-rate", "50M")
	page := filepath.Join(t.TempDir(), "survey.html")
	out := execute(t, "survey", address, "--tls", "--insecure", "-J", "-t", "1", "--max-bytes", "64M", "--min-download", "1G", "--min-rate", "1k", "--html", page).
		expect(exitFailed, `--min-download: download rate .* is below the minimum of 1 Gbit/s`)
	saved, err := report.ReadAny(strings.NewReader(out.stdout))
	res, _ := saved.(*survey.Result)
	if err != nil || !res.Success || len(res.Gates) != 2 || !res.Gates[1].Met {
		t.Fatalf("%v\n%s", err, out.stdout)
	}
	for _, flow := range res.Both.Flows {
		if runtime.GOOS == "linux" && flow.Path.Congestion != "reno" && flow.Path.Congestion != "cubic" {
			t.Errorf("the %s used %q", flow.Direction, flow.Path.Congestion)
		}
	}
	host, _ := os.Hostname()
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "from "+host+" to "+res.Peer) || !strings.Contains(res.Peer, address) {
		t.Errorf("%v: the page does not name both hosts:\n%s", err, html)
	}

	file := tempFile(t, "survey.json", out.stdout)
	execute(t, "report", file).expect(exitOK, `(?m)^Download +\d`, `MISSED +download rate`, `Verdict\n  - The path downloads`)
	execute(t, "report", file, "--min-upload", "1k", "--html", page).expect(exitOK, `met +upload rate`)
	execute(t, "report", file, "--min-datagram", "1M").expect(exitFailed, `--min-datagram: download datagram size`)
	execute(t, "report", file, "--csv").expect(exitUsage, `is a survey`)
	execute(t, "report", file, file).expect(exitUsage, "only two single tests")
}

func TestSurveyUsesDatagramsWhereItCan(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--max-rate", "10M")
	p := start(t, "survey", address, "--nagle", "-t", "600", "--min-datagram", "1200")
	p.await(`Datagram +\S+`)
	p.interrupt()
	p.wait().expect(exitFailed, `Datagram +[\d,]+ bytes`, `of \d+ probes lost`, `met +upload datagram size`)
}

func TestInterruptedSurveyPrintsWhatItHas(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--tls", "--max-rate", "10M")
	p := start(t, "survey", address, "--tls", "--insecure", "-t", "60")
	p.await(`Datagram +not allowed`)
	p.interrupt()
	p.wait().expect(exitFailed, `Idle +\d`, `Download .*interrupted`, `this route\s+carries\s+streams\s+only`, `speedtest: interrupted`)
}

func TestSurveyThatCannotBegin(t *testing.T) {
	t.Parallel()
	address := closedPort(t)
	execute(t, "survey", address, "--tls", "-J").expect(exitFailed, `"kind": "survey"`, `"success": false`, `refused`)
	for flags, want := range map[string]string{
		"--max-bytes 1M": "--max-bytes: .* needs 4 MiB", "-t 0": "--time: must be", "-t 0.1": "--time: 100ms is not between",
		"-P 70000": "--parallel: 70000", "--max-added 30": "needs a unit", "--min-datagram 0": "greater than 0",
	} {
		execute(t, words("survey "+flags, address)...).expect(exitUsage, want)
	}
}
