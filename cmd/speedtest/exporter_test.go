package main

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
)

func startExporter(t *testing.T, args ...string) (*process, string) {
	t.Helper()
	p := start(t, append([]string{"exporter", "--listen", "127.0.0.1:0"}, args...)...)
	return p, p.await(`Listening on (\S+) `)
}

func containsAll(text string, parts ...string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

// eventually tries until try reports true. If it never does, the test ends with what it last saw.
func eventually(t *testing.T, try func() (saw string, ok bool)) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if saw, ok := try(); ok {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("still:\n%s", saw)
		}
	}
}

func TestExporterRunsModules(t *testing.T) {
	t.Parallel()
	key := tempFile(t, "key", "secret")
	if strings.Contains(key, " ") {
		t.Skip("a module's flags cannot hold a path with a space")
	}
	_, plain := startServer(t)
	secure, encrypted := startServer(t, "--quic", "--key-file", key)
	refuser := startRefuser(t, "no\"}\nforged 1")
	exporter, address := startExporter(t, "--allow", plain, "--allow", encrypted+","+refuser,
		"--module", "default=-n 3000", "--module", "udp=-u -R -n 2000",
		"--module", "quic=--quic -4 -n 1000 --key-file "+key+" --pin "+secure.await(`Fingerprint (\w+)`))
	for query, want := range map[string][]string{
		"target=" + plain:                 {"probe_success 1", `speedtest_received_bytes{direction="upload"} 3000`, "speedtest_bytes_per_second{"},
		"module=udp&target=" + plain:      {`speedtest_loss_ratio{direction="download"} 0`},
		"module=quic&target=" + encrypted: {`speedtest_received_bytes{direction="upload"} 1000`},
		"target=" + refuser:               {"probe_success 0", `speedtest_failure{reason="refused"} 1`},
	} {
		if status, body := get(t, "http://"+address+"/probe?"+query); status != http.StatusOK || !containsAll(body, want...) || strings.Contains(body, "forged") {
			t.Errorf("%s: %d\n%s", query, status, body)
		}
	}
	if status, body := get(t, "http://"+address+"/probe?target="+silentPort(t)); status != http.StatusForbidden {
		t.Errorf("a target that was not allowed: %d\n%s", status, body)
	}
	if _, body := get(t, "http://"+address+"/metrics"); !containsAll(body, `probes_total{outcome="success"} 3`, `probes_total{outcome="refused"} 1`, `probes_total{outcome="other"} 0`) {
		t.Error(body)
	}
	exporter.interrupt()
	exporter.wait().expect(exitOK, `level=WARN msg="probe failed".*forged`)
}

func TestExporterListensOnLoopbackByDefault(t *testing.T) {
	t.Parallel()
	// The message names the address whether or not the port is free.
	start(t, "exporter", "--allow", "127.0.0.1").await(`127\.0\.0\.1:9516`)
}

// Prometheus scrapes with the configuration that is shipped, changed only in
// its addresses and its pace.
func TestPrometheusScrapes(t *testing.T) {
	t.Parallel()
	program := testpeer.Need(t, "prometheus")
	shipped, err := os.ReadFile("../../exporter/prometheus.yml")
	if err != nil {
		t.Fatal(err)
	}
	server, good := startServer(t, "--metrics", "127.0.0.1:0")
	dead := closedPort(t)
	_, exporter := startExporter(t, "--allow", good, "--allow", dead, "--module", "default=-n 5000")
	config := string(shipped)
	for old, replacement := range map[string]string{
		"edge1.example.net:9000": good, "edge2.example.net:9000": dead, "127.0.0.1:9516": exporter,
		"edge1.example.net:9001": server.await(`Metrics at http://(\S+)/`),
		"scrape_interval: 15m":   "scrape_interval: 1s", "scrape_interval: 1m": "scrape_interval: 1s", "scrape_timeout: 60s": "scrape_timeout: 1s",
	} {
		if !strings.Contains(config, old) {
			t.Fatalf("the configuration no longer has %q", old)
		}
		config = strings.ReplaceAll(config, old, replacement)
	}
	if strings.Contains(config, "example.net") {
		t.Fatalf("a target is not on loopback:\n%s", config)
	}
	web := launch(t, exec.Command(program, "--config.file", tempFile(t, "prometheus.yml", config),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", "127.0.0.1:0")).await(`Listening on.* address=(127\.0\.0\.1:[1-9]\d*)`)

	for _, query := range []string{
		`speedtest_received_bytes{instance="` + good + `",direction="upload"} == 5000 and on(instance) speedtest_bytes_per_second > 0`,
		`probe_success{instance="` + dead + `"} == 0 unless on(instance) speedtest_bytes_per_second`,
		`last_over_time(speedtest_bytes_per_second{direction="upload"}[20m]) and on(job, instance) last_over_time(probe_success[20m]) == 1`,
		`speedtest_server_lines_total{outcome="served"} > 0`,
		`speedtest_exporter_probes_total{outcome="refused"} > 0`,
	} {
		eventually(t, func() (string, bool) {
			_, body := get(t, "http://"+web+"/api/v1/query?query="+url.QueryEscape(query))
			return query + "\n" + body, strings.Contains(body, `"value"`)
		})
	}
}

func TestExporterTriesSocketOptionsAtTheStart(t *testing.T) {
	t.Parallel()
	for flags, says := range map[string]string{"-u --nagle": "--nagle needs TCP", "--interface nonesuch": "cannot be applied"} {
		execute(t, words("exporter --listen 127.0.0.1:0 --allow 127.0.0.1 --module", "x="+flags)...).expect(exitUsage, "--module x: .*"+says)
	}
}

// expectProbes asks for each module, and wants some text in its answer.
func expectProbes(t *testing.T, exporter string, wants map[string]string) {
	t.Helper()
	for query, want := range wants {
		if _, body := get(t, "http://"+exporter+"/probe?module="+query); !containsAll(body, "probe_success 1", want) {
			t.Errorf("%s: no %s in:\n%s", query, want, body)
		}
	}
}

func TestExporterPings(t *testing.T) {
	t.Parallel()
	server, native, irtt := startPingServer(t, "--ws", "127.0.0.1:0")
	web := server.await(`WebSocket on ws://([\d.:]+)`)
	const loss, rtt = `speedtest_rtt_loss_ratio{phase="ping"} 0`, `speedtest_rtt_seconds{phase="ping"`
	_, exporter := startExporter(t, "--allow", native, "--allow", irtt, "--allow", web,
		"--module", "udp=ping -c 3 -i 10ms", "--module", "irtt=ping --irtt -c 3 -i 10ms", "--module", "web=ping ws://%h:%p/ -c 3 -i 10ms")
	expectProbes(t, exporter, map[string]string{"udp&target=" + native: loss, "irtt&target=" + irtt: loss, "web&target=" + web: rtt})

	_, exporter = startExporter(t, "--allow", native)
	expectProbes(t, exporter, map[string]string{"ping&target=" + native: loss})
}

func TestExporterTestsAStockIperf3Server(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{"-R": `speedtest_received_bytes{direction="download"}`, "-u": `speedtest_loss_ratio{direction="upload"}`} {
		port := freePort(t)
		stockIperf3(t).start(t, "-s --forceflush -B 127.0.0.1 -p", port).await("Server listening")
		_, exporter := startExporter(t, "--allow", "127.0.0.1:"+port, "--module", "x=--iperf3 -b 1M -t 300ms "+flags)
		expectProbes(t, exporter, map[string]string{"x&target=127.0.0.1:" + port: want})
	}
}

func TestExporterRefusesBadModulesOfEachKind(t *testing.T) {
	t.Parallel()
	for flags, says := range map[string]string{
		"ping":                   "needs an end: give -t or -c",
		"ping -c 1 127.0.0.1":    "the target comes from each request",
		"ping -c 1 --csv":        "--csv is for the ping subcommand",
		"ping -c 1 -p 9100":      "--port is for the ping subcommand",
		"ping -c 1 --irtt -n":    "--no-test is for the ping subcommand",
		"ping -c 1 -l 5":         "--length: 5 is not between",
		"ping -c 1 --irtt --tls": "--irtt runs over plain UDP",
		"ping -c 1 --nagle":      "--nagle needs TCP",
		"--iperf3 --latency":     "--latency: iperf3's protocol has no probes",
		"--iperf3 -u --tls":      "-u needs real UDP",
	} {
		execute(t, words("exporter --listen 127.0.0.1:0 --allow 127.0.0.1 --module", "x="+flags)...).expect(exitUsage, "--module x: .*"+says)
	}
}
