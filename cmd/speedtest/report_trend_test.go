package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestReportShowsATrend(t *testing.T) {
	t.Parallel()
	one := readText(t, savedResult)
	log, page := tempFile(t, "log", one+one[:len(one)/2]+one), filepath.Join(t.TempDir(), "trend.html")
	execute(t, "report", log, "--html", page).expect(exitOK, `^2 results in 1 series`, `left out: .*log, line \d+: it is cut off`)
	if !strings.Contains(readText(t, page), "it is cut off") {
		t.Error("the page does not say what was left out")
	}
	piped := command(t, "report", "-")
	piped.Stdin = strings.NewReader(one + one + one)
	launch(t, piped).wait().expect(exitOK, `^3 results in 1 series`)

	empty := tempFile(t, "empty", "")
	execute(t, "report", savedResult, savedTCPResult, savedResult, empty).expect(exitOK, `^3 results in 2 series`, "empty, line 1: it is empty")
	execute(t, "report", savedResult, savedResult, "--trend").expect(exitOK, `^2 results in 1 series`)
	execute(t, "report", savedResult, log).expect(exitOK, `^3 results`)
	execute(t, "report", log, empty).expect(exitUsage, "empty: it is empty")
	execute(t, "report", log, "--since", "1s").expect(exitFailed, "no result is from the last 1s")
	execute(t, "report", log, "--html", log).expect(exitUsage, "is an input")
	execute(t, "report", log, "-J").expect(exitUsage, "apply to one result")
	execute(t, "report", log, "--min-rate", "1M").expect(exitUsage, "the gate for a trend is --max-regression")
	execute(t, "report", log, "--max-regression", "10").expect(exitOK, `\n  met `)
	execute(t, "report", log, "--max-regression", "10", "--baseline", savedTCPResult).expect(exitFailed, "--max-regression: .*same settings")
}

func TestALongPipeIsNotKept(t *testing.T) {
	t.Parallel()
	file, chunk := savedFile{path: "-"}, make([]byte, maxReplay/2+1)
	for range 2 {
		_, _ = file.taken.Write(chunk) // it cannot fail
	}
	if err := file.read(true, nil); file.taken.kept.Cap() > 0 || err == nil || !strings.Contains(err.Error(), "add --trend") {
		t.Errorf("%d bytes are kept: %v", file.taken.kept.Cap(), err)
	}
}

func TestTheBaselineGate(t *testing.T) {
	t.Parallel()
	const test = "selftest -t 0.1 -b 1M -l 1000 -J --max-regression 99 --baseline"
	first := execute(t, words(test, tempFile(t, "empty", ""))...).expect(exitFailed, "this first result has nothing", "--max-regression: there is no successful result").stdout
	baseline := tempFile(t, "baseline", first)
	execute(t, words(test, baseline)...).expect(exitOK, `"name": "max_regression"`, `"met": true`)
	execute(t, words(test, baseline, "-P", "2")...).expect(exitFailed, "--max-regression: .*2 streams")
	execute(t, "report", baseline, "--baseline", baseline, "--max-regression", "0").expect(exitOK, `Gates\n  met +upload rate`)
	execute(t, "report", savedResult, "--baseline", baseline, "--max-regression", "10").expect(exitFailed, `MISSED +the baseline has no`)

	// A test that cannot reach its server still belongs to the series that has latency.
	closed := closedPort(t)
	refused := execute(t, "run", closed, "--latency", "-J").expect(exitFailed).stdout
	execute(t, "report", tempFile(t, "refused", refused), "--trend").expect(exitOK, `with\s+latency`)

	execute(t, words(test, baseline+".missing")...).expect(exitUsage, "--baseline: ")
	execute(t, words(test, baseline, "--html", baseline)...).expect(exitUsage, "is an input")
	execute(t, "selftest", "--baseline", baseline).expect(exitUsage, "needs --max-regression")
	execute(t, "selftest", "--max-regression", "10").expect(exitUsage, "needs --baseline")
	execute(t, "selftest", "--baseline", baseline, "--max-regression", "100").expect(exitUsage, "--max-regression: 100% is not")
	execute(t, "run", closed, "--versus", closed, "--baseline", baseline, "--max-regression", "10").expect(exitUsage, "not a comparison")
}
