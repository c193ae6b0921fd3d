package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// Real results of schema 1. Never regenerate them: they stand for the files that
// users have kept.
const (
	savedResult    = "testdata/schema1.json" // UDP both ways, with latency
	savedTCPResult = "testdata/schema1-tcp.json"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestSchema1OpensWhole(t *testing.T) {
	t.Parallel()
	for _, path := range []string{savedResult, savedTCPResult} {
		var saved, reopened any
		if err := json.Unmarshal([]byte(readText(t, path)), &saved); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(execute(t, "report", "-J", path).expect(exitOK).stdout), &reopened); err != nil {
			t.Fatal(err)
		}
		wantKept(t, path+": ", saved, reopened)
	}
}

func TestAReleasedResultIsKnownToHaveSentZeros(t *testing.T) {
	t.Parallel()
	execute(t, "report", savedResult, "-J").expect(exitOK, `"protocol": "spt1"`, `"zeros": true`)
	today := strings.Replace(readText(t, savedResult), `"schema": 1,`, `"schema": 1, "protocol": "spt1",`, 1)
	execute(t, "report", savedResult, tempFile(t, "today.json", today)).expect(exitOK, "(?i)settings differ")
}

// wantKept checks that every value in saved is in reopened, which may have more keys.
func wantKept(t *testing.T, path string, saved, reopened any) {
	switch saved := saved.(type) {
	case map[string]any:
		object, _ := reopened.(map[string]any)
		for key, value := range saved {
			wantKept(t, path+"."+key, value, object[key])
		}
	case []any:
		list, _ := reopened.([]any)
		if len(list) != len(saved) {
			t.Fatalf("%s has %d elements, and had %d", path, len(list), len(saved))
		}
		for i, value := range saved {
			wantKept(t, path+"[]", value, list[i])
		}
	default:
		if !reflect.DeepEqual(saved, reopened) {
			t.Errorf("%s is %v, and was %v", path, reopened, saved)
		}
	}
}

func TestReportShowsWhatTheRunShowed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	live, later := filepath.Join(dir, "live.html"), filepath.Join(dir, "later.html")
	lines := execute(t, words("selftest --json-lines -u --bidir -t 0.2 -i 50ms --html", live)...).expect(exitOK).stdout
	powerShell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(lines, "\n", "\r\n"))
	text := execute(t, "report", tempFile(t, "saved.jsonl", powerShell), "--html", later).expect(exitOK, `^Upload +[\d.]+ [kM]bit/s`).stdout
	if readText(t, live) != readText(t, later) {
		t.Error("the saved result gives another page")
	}
	piped := command(t, "report", "-")
	piped.Stdin = strings.NewReader(lines)
	if got := launch(t, piped).wait().expect(exitOK).stdout; got != text {
		t.Errorf("from stdin:\n%s\nfrom the file:\n%s", got, text)
	}
}

func TestReportFormatsAndGates(t *testing.T) {
	t.Parallel()
	execute(t, "report", savedResult, "--intervals", "--per-stream").expect(exitOK, `0\.000-0\.500 +download`, `\nStream +Direction`, `\nLatency +\+`)
	execute(t, "report", savedResult, "--csv").expect(exitOK, `\ninterval,upload,0,0\.5,`, `\nlatency_loaded,`)
	execute(t, "report", savedResult, "--min-rate", "1M", "--max-p99", "10s").expect(exitOK)
	execute(t, "report", savedResult, "--min-rate", "1G").expect(exitFailed, "--min-rate: upload")
	page := filepath.Join(t.TempDir(), "page.html")
	gated := execute(t, "report", savedResult, "--min-rate", "1G", "--max-p99", "10s", "-J", "--html", page).expect(exitFailed, `"met": false`, `"met": true`)
	if !strings.Contains(readText(t, page), `>MISSED</dt><dd>upload rate`) {
		t.Error("the page does not show the miss")
	}
	saved := tempFile(t, "gated.json", gated.stdout)
	execute(t, "report", saved).expect(exitOK, `\nGates\n  MISSED +upload rate .*\n(.*\n)*  met +p99`)
	execute(t, "report", saved, "--csv").expect(exitOK, `\ngate,upload,,+false,"?upload rate .*,min_rate,1000000000,\d+`, `\ngate,,+true,,max_p99,10000000,\d+.*\nresult`)
	execute(t, "report", "testdata/schema1-tcp.json", "--max-loss", "1").expect(exitUsage, "--max-loss: a stream line")
	overTLS := strings.Replace(readText(t, "testdata/schema1-tcp.json"), `"mode": "tcp"`, `"mode": "udp"`, 1)
	execute(t, "report", tempFile(t, "tls.json", overTLS), "--max-loss", "1").expect(exitUsage, "--max-loss: a stream line")
	failed := tempFile(t, "failed.json", strings.Replace(readText(t, savedResult), `"success": true`, `"success": false, "error": "cut"`, 1))
	execute(t, "report", failed).expect(exitOK, "^FAILED +cut")
	execute(t, "report", failed, "--min-rate", "1M").expect(exitFailed, "the test failed: cut")
}

func TestReportComparesTwo(t *testing.T) {
	t.Parallel()
	result := func(name, rate string) string {
		return tempFile(t, name, `{"schema":1,"success":true,"settings":{"mode":"tcp","streams":1,"interval_s":1,"verify":false},
			"upload":{"timing":"arrivals","seconds":1,"bits_per_second":`+rate+`,"receiver":{"source":"peer",
			"bytes":1,"packets":1,"valid_packets":0,"lost_packets":0,"duplicate_packets":0,"out_of_order_packets":0,"validation_errors":0}}}`)
	}
	execute(t, "report", result("a.json", "2e8"), result("b.json", "2.5e8")).
		expect(exitOK, `A is .*a\.json\nB is .*b\.json`, `Upload rate +200 Mbit/s +250 Mbit/s +\+25\.0%`)
}

func TestReportNamesTheBadFile(t *testing.T) {
	t.Parallel()
	execute(t, "report", savedResult, tempFile(t, "new.json", `{"schema": 2}`)).expect(exitUsage, `new\.json: it has schema 2`)
	execute(t, "report", tempFile(t, "other.json", `{"end": {}}`)).expect(exitUsage, `other\.json: it is not a speedtest result`)
	execute(t, "report", filepath.Join(t.TempDir(), "missing.json")).expect(exitUsage, `missing\.json`)
	execute(t, "report", savedResult, savedResult, "-J").expect(exitUsage, "not to a comparison")
}
