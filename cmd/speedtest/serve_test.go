package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

func TestServeTCPAndUDPOnOnePort(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "-i", "50ms")
	execute(t, words("run -b 1M -t 0.2 --server-summary", address)...).expect(exitOK)
	execute(t, words("run -u -R -n 1000", address)...).expect(exitOK)
	server.await(`msg="test served" client=\S+ mode=udp streams=1 result="download .*\n`)
	server.interrupt()
	server.wait().expect(exitOK, `TCP and UDP, open to all`, `stream=0 seconds=0\.000-0\.050 upload=`, `mode=tcp streams=1 result="upload \S+ \S+ \(.* received in`,
		`\n\{"stream":0,.*"received_bytes":[1-9]`)
}

func TestDefaultPort(t *testing.T) {
	t.Parallel()
	server := start(t, "serve", "--listen", "127.0.0.1")
	if server.await(`127\.0\.0\.1:9000(.)`) != " " { // a colon starts the reason why it cannot listen
		t.Skip("port 9000 is in use")
	}
	execute(t, "run", "127.0.0.1", "-n", "1").expect(exitOK, `127\.0\.0\.1:9000`)
}

func TestServeOnAUnixSocket(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "s")
	server := start(t, "serve", "--listen", "unix:"+path)
	execute(t, "run", server.await(`Listening on (.*) \(Unix`), "-n", "1M").expect(exitOK, "1 MiB received")
	server.interrupt()
	server.wait().expect(exitOK)
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket was left behind: %v", err)
	}
}

func TestServeRefusesATakenPort(t *testing.T) {
	t.Parallel()
	execute(t, "serve", "--listen", silentPort(t)).expect(exitUsage, `listen tcp 127\.0\.0\.1:\d+: bind`)
	execute(t, "serve", "--listen", "127.0.0.1:0", "--metrics", silentPort(t)).expect(exitUsage, "--metrics: ")
}

func TestMadeCertificateCanBePinned(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--tls", "--quic")
	pin := server.await(`Fingerprint (\w+)`)
	for _, layer := range []string{"--tls", "--quic", "--quic -u"} {
		run := "run -n 1000 " + address + " " + layer
		execute(t, words(run, "--pin", pin)...).expect(exitOK)
		execute(t, words(run, "--insecure")...).expect(exitOK)
		execute(t, words(run)...).expect(exitFailed, "certificate", "give --pin")
		execute(t, words(run, "--pin", strings.Repeat("ab", 32))...).expect(exitFailed, "certificate")
	}
	for _, clear := range []string{"", "-u"} {
		execute(t, words("run -n 1 --connect-timeout 0.2 "+clear, address)...).expect(exitFailed)
	}
}

func TestOwnCertificateIsVerified(t *testing.T) {
	t.Parallel()
	cert, err := transport.SelfSigned("speed.example")
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certFile := tempFile(t, "cert.pem", "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})))
	keyFile := tempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	for _, layer := range []string{"--tls", "--quic"} {
		_, address := startServer(t, layer, "--cert", certFile, "--cert-key", keyFile)
		execute(t, "run", address, "-n1", layer, "--ca", certFile, "--sni", "speed.example").expect(exitOK)
		execute(t, "run", address, "-n1", layer, "--ca", certFile).expect(exitFailed, "certificate for 127.0.0.1")
	}
	execute(t, "selftest", "--tls", "--ca", keyFile).expect(exitUsage, "holds no PEM certificate")
}

func TestKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const key = "sésame ouvre"
	server, address := startServer(t, "--key-file", tempFile(t, "key", key))
	server.await("key required")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(key + "\r\n")
	for _, saved := range []string{key + "\n", key + "\r\n", "\ufeff" + key + "\r\n", utf16} {
		execute(t, "run", address, "-n1", "--key-file", tempFile(t, "key", saved)).expect(exitOK)
	}
	withVariable := func(value string) *exec.Cmd {
		cmd := command(t, "run", address, "-n1")
		cmd.Env = append(cmd.Env, keyVariable+"="+value)
		return cmd
	}
	launch(t, withVariable(key)).wait().expect(exitOK)
	launch(t, withVariable(key+" ")).wait().expect(exitFailed, "key")
	launch(t, withVariable("")).wait().expect(exitFailed, "key")
	execute(t, "serve", "--listen", "127.0.0.1:0", "--key-file", tempFile(t, "key", "\ufeff\r\n")).expect(exitUsage, "is empty")
	execute(t, "run", address, "--key-file", tempFile(t, "key", strings.Repeat("k", 1<<20+1))).expect(exitUsage, "larger than 1 MiB")
}

func TestLimitsRefuseWithTheReason(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ limit, within, over, reason string }{
		{"--max-time 5", "-t 0.1 -b 1M", "-t 6", "5s"},
		{"--max-lines 2", "-n 2 -P 2", "-n 3 -P 3", "2"},
		{"--max-lines-per-address 2", "-n 2 -P 2", "-n 3 -P 3", "2"},
		{"--max-rate 2M", "-t 0.1 -b 1M", "-t 0.1 -b 3M", "2 Mbit/s"},
		{"--max-bytes 4000", "-n 4000", "-n 4001", "4000"},
		{"--max-socket-buffers 100K", "-n 1 -w 16K", "-n 1 -w 128K", "buffer"},
	} {
		t.Run(c.limit, func(t *testing.T) {
			t.Parallel()
			_, address := startServer(t, words(c.limit)...)
			execute(t, words("run "+c.within, address)...).expect(exitOK)
			execute(t, words("run "+c.over, address)...).expect(exitFailed, "(refused|busy).*"+c.reason)
		})
	}
}

func TestPlainUDPDownloadNeedsTrust(t *testing.T) {
	t.Parallel()
	const download = "run --plain -u -R -t 0.1 --connect-timeout 5"
	wary, address := startServer(t)
	execute(t, words(download, address)...).expect(exitFailed)
	wary.await(`level=WARN.*(?i:trust)`)
	_, address = startServer(t, "--trust", "192.0.2.0/24,127.0.0.1")
	execute(t, words(download, address)...).expect(exitOK)
}

func TestOneOffServesAWholeTest(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "-u --bidir", "--latency", "--plain", "--plain -u"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			server, address := startServer(t, "--one-off", "--max-time", "5", "-J")
			execute(t, "run", address, "-t", "6").expect(exitFailed, "refused") // which does not use the test up
			execute(t, words("run -P 4 -b 1M -t 0.2 "+flags, address)...).expect(exitOK)
			lines := 4 + strings.Count(flags, "--latency")
			if out := server.wait().expect(exitOK); strings.Count(out.stdout, `"success":true`) != lines {
				t.Errorf("want %d lines served:\n%s", lines, out.stdout)
			}
		})
	}
}

func TestOneOffOutlastsALatencyTestWhoseLoadIsRefused(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--one-off", "--max-rate", "2M", "-J")
	execute(t, words("run --latency -b 5M", address)...).expect(exitFailed, "refused")
	server.await("another line of the test failed")
	execute(t, words("run -b 1M -t 0.2", address)...).expect(exitOK)
	server.wait().expect(exitOK)
}

// startLongTest returns once data is flowing.
func startLongTest(t *testing.T, address, duration string) *process {
	client := start(t, "run", address, "-b", "1M", "-i", "50ms", "-t", duration)
	client.await(`0\.000-0\.050`)
	return client
}

func TestOneOffRefusesASecondTestAndReportsFailure(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--one-off")
	first := startLongTest(t, address, "1000")
	execute(t, "run", address, "-n1").expect(exitFailed, "the server is busy: it serves one test")
	first.interrupt()
	server.wait().expect(exitFailed, "speedtest: the test failed")
}

func TestShutdownLetsTestsFinish(t *testing.T) {
	t.Parallel()
	for _, layer := range []string{"", "-u", "--quic"} {
		t.Run(layer, func(t *testing.T) {
			t.Parallel()
			var serverFlags []string
			if layer == "--quic" {
				serverFlags, layer = words(layer), layer+" --insecure"
			}
			server, address := startServer(t, serverFlags...)
			client := start(t, words("run -b 1M -i 50ms -t 1 "+layer, address)...)
			client.await(`0\.000-0\.050`)
			server.interrupt()
			client.wait().expect(exitOK)
			server.wait().expect(exitOK)
		})
	}
}

func TestShutdownHasLimits(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--grace", "100ms")
	client := startLongTest(t, address, "1000")
	server.interrupt()
	server.wait().expect(exitOK, "waiting up to 100ms", "ending the tests")
	client.wait().expect(exitFailed, "FAILED")

	server, address = startServer(t, "--grace", "1h")
	startLongTest(t, address, "1000")
	server.interrupt()
	server.await("interrupt again")
	server.interrupt()
	server.wait().expect(exitFailed)
}

// get returns the status and the body of a reply.
func get(t *testing.T, url string) (int, string) {
	t.Helper()
	reply, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(body)
}

func TestServerMetrics(t *testing.T) {
	t.Parallel()
	server, address := startServer(t, "--metrics", "127.0.0.1:0", "--max-time", "5")
	execute(t, "run", address, "-t", "6").expect(exitFailed)
	execute(t, "run", address, "-n", "3000", "-P", "2", "--bidir").expect(exitOK)
	url := server.await(`Metrics at (\S+)`)
	eventually(t, func() (string, bool) {
		_, body := get(t, url)
		return body, containsAll(body, `speedtest_server_lines_total{outcome="served"} 2`+"\n", `{outcome="refused"} 1`+"\n", `{outcome="failed"} 0`,
			"speedtest_server_active_lines 0", "speedtest_server_received_bytes_total 3000\n", "speedtest_server_sent_bytes_total 3000\n")
	})
}

// startRefuser runs a server that turns every client away with this reason.
func startRefuser(t *testing.T, reason string) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := &speedtest.Server{Admit: func(context.Context, *speedtest.Request) error { return errors.New(reason) }}
	go server.Serve(ln) //nolint:errcheck // it ends with ErrServerClosed
	t.Cleanup(func() { server.Close() })
	return ln.Addr().String()
}

func TestPeersReasonStaysText(t *testing.T) {
	t.Parallel()
	address := startRefuser(t, "no\x1b[2J\nspeedtest: forged <script>")
	page := filepath.Join(t.TempDir(), "page.html")
	out := execute(t, "run", address, "--csv").expect(exitFailed, "forged")
	saved := execute(t, "run", address, "-J").stdout // a test that never began writes no page itself
	execute(t, "report", tempFile(t, "refused.json", saved), "--html", page).expect(exitOK)
	html, _ := os.ReadFile(page)
	if all := out.stdout + out.stderr + string(html); strings.Contains(all, "\x1b") || strings.Contains(all, "\nspeedtest: forged") ||
		!strings.Contains(string(html), "forged &lt;script&gt;") {
		t.Errorf("%q", all)
	}
}
