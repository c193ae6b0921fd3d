package main

import (
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/speedtest/speedtest"
)

func TestVersion(t *testing.T) {
	t.Parallel()
	execute(t, "--version").expect(exitOK, `^speedtest \S+\n$`)
}

func TestBadUsageNamesTheCause(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{
		"":                                          "--help",
		"-c 127.0.0.1 -t 5":                         "speedtest run HOST",
		"-s":                                        "speedtest serve",
		"serve --listen 127.0.0.1:0 -p 5201":        "has another port",
		"run":                                       `<address>(?s:.*)speedtest run --help`,
		"run 5201":                                  "not HOST or HOST:PORT",
		"run 127.0.0.1:70000":                       "1 to 65535",
		"run unix:":                                 "no path",
		"selftest -P 0":                             "--parallel: 0 is not between 1 and 65535",
		"selftest -P 65536":                         "--parallel: 65536 is not between 1 and 65535",
		"selftest --time=-1":                        "--time: .*not a length of time",
		"selftest -t NaN":                           "--time: ",
		"selftest -t 1,5":                           "--time: ",
		"selftest -t 9999h":                         "--time: ",
		"selftest -i 1us":                           "--interval: ",
		"selftest -t 5 --timeout 4":                 "--timeout: ",
		"selftest -n 0":                             "--bytes: ",
		"selftest -n 1.5":                           "--bytes: .*whole",
		"selftest -n 99999999T":                     "--bytes: .*too large",
		"selftest -l 0":                             "--length: ",
		"selftest -l 17M":                           "--length: ",
		"selftest -l 4097M":                         "--length: ",
		"selftest -u -l 64953":                      "--length: .*64952",
		"selftest --quic -u -l 9000":                "--length: ",
		"selftest -b 10MB/s":                        "--bitrate: .*bytes",
		"selftest --dscp 64":                        "--dscp: ",
		"selftest --max-loss 101":                   "--max-loss: ",
		"selftest --max-p99 0":                      "--max-p99: ",
		"selftest --rr --crr":                       "--rr and --crr",
		"selftest --reply 5":                        "add --rr or --crr",
		"selftest --rr -R":                          "-l and --reply",
		"selftest --crr -b 1M":                      "--per-second",
		"selftest --rr --latency":                   "--latency: ",
		"selftest --rr --per-second NaN":            "--per-second: ",
		"selftest --rr -u --quic --reply 9000":      "--reply: ",
		"selftest --rr --min-rate 1M":               "--min-rate: ",
		"selftest --rr --min-per-second 0":          "--min-per-second: ",
		"selftest --min-per-second 5":               "--min-per-second: ",
		"selftest -R --bidir":                       "--reverse and --bidir",
		"selftest -J --csv":                         "--json and --csv",
		"selftest -4 -6":                            "--ipv4 and --ipv6",
		"selftest --tls --quic":                     "--tls and --quic",
		"selftest --insecure":                       "need --tls or --quic",
		"selftest --tls --pin abc":                  "--pin: ",
		"selftest --unix --quic":                    "--quic cannot",
		"selftest --unix --mark 1":                  "cannot be applied",
		"selftest -u -M 500":                        "--set-mss needs TCP",
		"selftest -M 87":                            "--set-mss: 87 is not between",
		"selftest --quic --cport 20000":             "--cport is not supported",
		"selftest -u --nagle":                       "--nagle needs TCP",
		"selftest --key secret":                     "unknown flag --key",
		"serve --listen 127.0.0.1:0 --trust x":      "--trust: ",
		"serve --listen 127.0.0.1:0 --max-lines 0":  "--max-lines: ",
		"serve --listen :x --max-memory 1K":         "--max-memory: .*1M",
		"serve --listen 127.0.0.1:0 --tls --cert c": "--cert and --cert-key",
		"serve --listen 127.0.0.1:0 --cert c --cert-key k": "--cert needs",
		"exporter":                                         "--allow",
		"exporter --allow 127.0.0.0/33":                    "--allow: ",
		"exporter --allow 127.0.0.1 --module x":            "NAME=FLAGS",
		"exporter --allow 127.0.0.1 --module x=-J":         "--module x: unknown flag -J",
		"exporter --allow 127.0.0.1 --module x=-P99999":    "--module x: --parallel: ",
		"exporter --allow 127.0.0.1 --module x=--insecure": "--module x: .*need --tls",
	} {
		if out := execute(t, words(line)...).expect(exitUsage, cause); strings.Contains(out.stdout, "Upload") {
			t.Errorf("%s ran a test", line)
		}
	}
	execute(t, "selftest", "--html", filepath.Join(t.TempDir(), "no", "page.html")).expect(exitUsage, "--html: ")
}

func TestHelpHasExamplesAndTheManualHasEveryFlag(t *testing.T) {
	t.Parallel()
	manual := readText(t, "../../docs/command.md") + readText(t, "../../docs/prometheus.md") + readText(t, "../../docs/latency.md") + readText(t, "../../docs/survey.md")
	for _, subcommand := range []string{"", "run", "selftest", "serve", "report", "exporter", "survey"} {
		help := execute(t, words(subcommand, "--help")...).expect(exitOK, `Examples:\s+speedtest `).stdout
		if long := regexp.MustCompile(`.{81}`).FindString(help); long != "" {
			t.Errorf("%s --help is over 80 columns: %s", subcommand, long)
		}
		for _, flag := range regexp.MustCompile(`--[a-z][\w-]+`).FindAllString(help, -1) {
			if !regexp.MustCompile(flag + "[` ]").MatchString(manual) {
				t.Errorf("the manual lacks %s %s", subcommand, flag)
			}
		}
	}
}

func TestManualHasEveryKeyAndColumn(t *testing.T) {
	t.Parallel()
	manual := readText(t, "../../docs/output.md")
	header, _, _ := strings.Cut(execute(t, "report", savedResult, "--csv").stdout, "\n")
	names := strings.Split(header, ",")
	var collect func(reflect.Type)
	collect = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			collect(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
					names = append(names, key)
					collect(field.Type)
				}
			}
		}
	}
	collect(reflect.TypeFor[speedtest.Result]())
	for _, name := range names {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
}
