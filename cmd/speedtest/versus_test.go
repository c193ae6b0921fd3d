package main

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/survey"
)

const briefComparison = "--rr --per-second 1000 -t 90ms --rounds 9"

func (o outcome) comparison() (c survey.Comparison) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &c); err != nil || c.Kind != survey.ComparisonKind {
		o.t.Fatalf("%v: %v:\n%s", o.args, err, o.stdout)
	}
	return c
}

func TestVersusComparesTwoServersAndReportReadsIt(t *testing.T) {
	t.Parallel()
	_, a := startServer(t)
	_, b := startServer(t)
	execute(t, words("run "+briefComparison, a, "--versus", b)...).
		expect(exitOK, `\n9 of 9 +exchange rate +\S+ +\S+\n`, `\nLatency p50 .* to .*\n`, `Baseline\n +peer +tcp `+b, `Candidate\n +peer +tcp `+a)

	out := execute(t, words("run -J "+briefComparison, a, "--versus", b)...).expect(exitOK)
	if c := out.comparison(); !c.Success || len(c.Rounds) != 9 || c.Baseline.Peer != "tcp "+b {
		t.Errorf("it saved %s", out.stdout)
	}
	saved := tempFile(t, "saved.json", out.stdout)
	execute(t, "report", saved).expect(exitOK, `95% interval\nExchange rate `)
	if again := execute(t, "report", saved, "-J").expect(exitOK); again.stdout != out.stdout {
		t.Errorf("report changed it to %s", again.stdout)
	}
	execute(t, "report", saved, "--csv").expect(exitUsage, "--csv: ")
	execute(t, "report", saved, "--intervals").expect(exitUsage, "--intervals: ")
	execute(t, "report", saved, saved).expect(exitUsage, "only two single tests")
	damaged := regexp.MustCompile(`"estimate": [^,]+,`).ReplaceAllString(out.stdout, "")
	execute(t, "report", tempFile(t, "damaged.json", damaged)).expect(exitUsage, `changes\[0\]\.estimate`)
}

func TestVersusDirectLeavesOutTheRoute(t *testing.T) {
	t.Parallel()
	_, address := startServer(t)
	c := execute(t, words("run -J --versus direct "+briefComparison, address, "--proxy", "socks5://"+closedPort(t))...).expect(exitFailed, "candidate: the proxy").comparison()
	if c.Success || c.Baseline.Peer != "tcp "+address || !strings.Contains(c.Candidate.Peer, "via socks5://") {
		t.Errorf("the paths are %+v", c)
	}
}

func TestAnInterruptedComparisonShowsItsRounds(t *testing.T) {
	t.Parallel()
	_, address := startServer(t)
	p := start(t, words("run --rr --per-second 100 -t 20 --rounds 200", address, "--versus", address)...)
	p.await(`\n1 of 200`)
	p.interrupt()
	p.wait().expect(exitFailed, `FAILED +interrupted\n +It completed \d+ of 200 rounds`, `Exchange rate`)
}

func TestVersusRefusesWhatItWouldIgnore(t *testing.T) {
	t.Parallel()
	address := closedPort(t)
	for flags, cause := range map[string]string{
		"--rounds 12":                       "--rounds needs --versus",
		"--versus direct":                   "needs --proxy or --exec",
		"--versus=":                         "--versus: it is empty",
		"--versus 5201":                     "--versus: .*not HOST",
		"--versus B --rounds 0":             "--rounds: 0 ",
		"--versus B --rounds 8":             "--rounds: 8 is not between 9 and 200",
		"--versus B -t 5ms":                 "--time: ",
		"--versus B -t 60 --timeout 4":      "--timeout: ",
		"--versus B -i 1":                   "--interval ",
		"--versus B --iperf3":               "--iperf3: a comparison",
		"--versus B --csv":                  "--csv: ",
		"--versus B --json-lines":           "--json-lines: ",
		"--versus B --per-stream":           "--per-stream: ",
		"--versus B --html no/page.html":    "--html: a comparison",
		"--versus B --min-rate 1M":          "--min-rate: ",
		"--versus B --min-per-second 1":     "--min-per-second: ",
		"--versus B --max-loss 1":           "--max-loss: ",
		"--versus B --max-p99 1s":           "--max-p99: ",
		"--versus user:secret@127.0.0.1:70": "--versus: ",
	} {
		execute(t, words("run "+strings.Replace(flags, " B ", " "+address+" ", 1), address)...).expect(exitUsage, cause).lacks("secret")
	}
	if c := execute(t, "run", address, "--versus", "direct", "-J").expect(exitUsage).comparison(); c.Success || c.Error == "" {
		t.Errorf("bad usage gives %+v", c)
	}
}
