package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/waterwall"
)

const (
	chainListening = `Listening on \w+ 127\.0\.0\.1:(\d+)`
	chainBrief     = `SpeedTestClient "duration-ms": 100, "start-delay-ms": 0, "json-summary": true`
	chainVerified  = chainBrief + `, "direction": "both", "verify-payload": true, "target-megabits-per-sec": 20`
	chainPassword  = ` "password": "example", "kdf-iterations": 10`
)

// chainNodes writes the nodes of one chain, named prefix0, prefix1 and so on.
// Each is given as its type and then the inside of its settings. An empty one
// is left out.
func chainNodes(prefix string, nodes ...string) string {
	var objects []string
	for _, node := range nodes {
		if node == "" {
			continue
		}
		name := fmt.Sprint(prefix, len(objects))
		if len(objects) > 0 {
			objects[len(objects)-1] += fmt.Sprintf(`, "next": %q`, name)
		}
		typeName, settings, _ := strings.Cut(node, " ")
		objects = append(objects, fmt.Sprintf(`{"name": %q, "type": %q, "settings": {%s}`, name, typeName, settings))
	}
	return strings.Join(objects, "},\n") + "}"
}

func chainFile(t *testing.T, nodes ...string) string {
	return tempFile(t, "nodes.json", "["+chainNodes("n", nodes...)+"]")
}

func onLoopback(typeName string, port any) string {
	return fmt.Sprintf(`%s "address": "127.0.0.1", "port": %v`, typeName, port)
}

// tlsServerNode returns a TlsServer for example.test, and its certificate's file.
func tlsServerNode(t *testing.T) (node, certFile string) {
	cert, err := transport.SelfSigned("example.test")
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certFile = tempFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})))
	keyFile := tempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return fmt.Sprintf(`TlsServer "cert-file": %q, "key-file": %q, "sni": "example.test"`, certFile, keyFile), certFile
}

// chainSummaries decodes the JSON summaries whose first key is given.
func chainSummaries[T any](t *testing.T, output, firstKey string) []T {
	t.Helper()
	var all []T
	for _, line := range regexp.MustCompile(`(?m)\{"`+firstKey+`":.*\}`).FindAllString(output, -1) {
		all = append(all, *new(T))
		if err := json.Unmarshal([]byte(line), &all[len(all)-1]); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
	return all
}

// A clientSummary is the JSON line of a SpeedTestClient.
type clientSummary struct {
	Success         bool
	Streams, Failed int
	waterwall.Totals
	Verified bool `json:"verification_enabled"`
}

// expectAgreement checks that a test succeeded, and that each end received what
// the other sent. It returns the client's summary.
func expectAgreement(t *testing.T, clientOutput string, server *process) clientSummary {
	t.Helper()
	clients := chainSummaries[clientSummary](t, clientOutput, "success")
	if len(clients) != 1 {
		t.Fatalf("want one summary in:\n%s", clientOutput)
	}
	client := clients[0]
	server.await(fmt.Sprintf(`(?s)(\{"stream":[^}]*\}.*){%d}`, client.Streams))
	var mirrored waterwall.Totals
	for _, stream := range chainSummaries[waterwall.ServerSummary](t, server.stdout.String()+server.stderr.String(), "stream") {
		mirrored.SentBytes += stream.ReceivedBytes
		mirrored.ReceivedBytes += stream.SentBytes
	}
	if !client.Success || client.Failed != 0 || client.Totals != mirrored || client.SentBytes+client.ReceivedBytes == 0 {
		t.Fatalf("the client has %+v, and by the server's count should have %+v:\n%s\n%s", client, mirrored, clientOutput, &server.stdout)
	}
	return client
}

// The examples of WaterWall's manual, on loopback, with another port and
// shorter times.
func TestChainExamples(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"tcp", "udp"} {
		example := func(role, port string) string {
			text, err := os.ReadFile("../../waterwall/testdata/" + protocol + "-" + role + ".json")
			if err != nil {
				t.Fatal(err)
			}
			return tempFile(t, role+".json", strings.NewReplacer(": 9000", ": "+port, ": 9001", ": "+port,
				`-ms": 10000`, `-ms": 200`, `-ms": 1000`, `-ms": 50`).Replace(string(text)))
		}
		server := start(t, "chain", example("server", "0"))
		client := execute(t, "chain", example("client", server.await(chainListening)))
		client.expect(exitOK, `(?m)^ *0\.000-0\.\d+ +upload .*bit/s`, `(?m)^ +0 +upload .*bit/s`, `Upload`)
		server.await(`stream 0: upload .*bit/s`)
		server.interrupt()
		served := server.wait().expect(exitOK)
		summaries := chainSummaries[waterwall.ServerSummary](t, served.stdout, "stream")
		if want := map[string]int{"tcp": 4, "udp": 0}[protocol]; len(summaries) != want || strings.Contains(client.stdout, "{") {
			t.Errorf("want %d summaries, all from the server:\n%s%s", want, served.stdout, client.stdout)
		}
	}
}

// A placement is what stands between a client and a server.
type placement struct{ name, protocol, clientLayer, serverLayer string }

func placements(t *testing.T) []placement {
	tlsServer, _ := tlsServerNode(t)
	const aes = chainPassword + `, "algorithm": "aes-gcm"`
	return []placement{
		{"tcp", "Tcp", "", ""},
		{"udp", "Udp", "", ""},
		{"tls", "Tcp", `TlsClient "sni": "example.test", "verify": false`, tlsServer},
		{"chacha", "Tcp", "EncryptionClient" + chainPassword, "EncryptionServer" + chainPassword},
		{"aes", "Tcp", "EncryptionClient" + aes, "EncryptionServer" + aes},
		{"chacha-udp", "Udp", "EncryptionClient" + chainPassword, "EncryptionServer" + chainPassword},
	}
}

func (p placement) client(node string, port any) []string {
	return []string{fmt.Sprintf(`%s, "mode": %q`, node, strings.ToLower(p.protocol)), p.clientLayer, onLoopback(p.protocol+"Connector", port)}
}

func (p placement) server(port any) []string {
	return []string{onLoopback(p.protocol+"Listener", port), p.serverLayer, "SpeedTestServer"}
}

func TestChainPlacements(t *testing.T) {
	t.Parallel()
	const node = chainVerified + `, "connection-count": 2`
	for _, p := range placements(t) {
		t.Run(p.name+"/two files", func(t *testing.T) {
			server := start(t, "chain", chainFile(t, p.server(0)...))
			client := execute(t, "chain", chainFile(t, p.client(node, server.await(chainListening))...)).expect(exitOK)
			if got := expectAgreement(t, client.stdout, server); !got.Verified || got.Streams != 2 || got.SentBytes == 0 || got.ReceivedBytes == 0 {
				t.Errorf("got %+v", got)
			}
		})
		t.Run(p.name+"/direct", func(t *testing.T) {
			both := start(t, "chain", chainFile(t, p.client(node, 0)[0], p.clientLayer, p.serverLayer, "SpeedTestServer"))
			expectAgreement(t, both.wait().expect(exitOK, `(?m)^\[n0\] Upload`).stdout, both)
		})
	}
}

func TestChainClientAndServerInOneFile(t *testing.T) {
	t.Parallel()
	p := placement{protocol: "Udp"}
	both := start(t, "chain", tempFile(t, "both.json", fmt.Sprintf("\ufeff{\"nodes\": [%s,\r\n%s,], \"variables\": {\"port\": %d}} // end",
		chainNodes("c", p.client(chainVerified, "$port$")...), chainNodes("s", p.server("$port$")...), testpeer.Port(t))))
	expectAgreement(t, both.wait().expect(exitOK).stdout, both)
}

func TestChainQuietServer(t *testing.T) {
	t.Parallel()
	out := execute(t, "chain", "../../waterwall/testdata/pair.json").expect(exitOK, `(?m)^\{"success":true,"streams":2,"failed":0,`)
	if strings.Contains(out.stdout, "stream 0") || strings.Contains(out.stdout, `{"stream"`) || out.stderr != "" {
		t.Errorf("a quiet server printed:\n%s%s", out.stdout, out.stderr)
	}
}

func TestChainFailedTests(t *testing.T) {
	t.Parallel()
	tlsServer, _ := tlsServerNode(t)
	for _, c := range []struct {
		says  string
		nodes []string
	}{
		{"refused", []string{chainBrief, onLoopback("TcpConnector", strings.TrimPrefix(closedPort(t), "127.0.0.1:"))}},
		{"certificate", []string{chainBrief, `TlsClient "sni": "example.test"`, tlsServer, "SpeedTestServer"}},
		{"TLS handshake", []string{chainBrief, `TlsClient "sni": "other.test", "verify": false`, tlsServer, "SpeedTestServer"}},
		{"password", []string{chainBrief, `EncryptionClient "password": "other"`, "EncryptionServer" + chainPassword, "SpeedTestServer"}},
	} {
		execute(t, "chain", chainFile(t, c.nodes...)).expect(exitFailed, c.says, `node "n0"`, `(?m)^\{"success":false,"streams":1,"failed":1,`)
	}
}

func TestChainVerifiesTLS(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE does not set the roots on this system")
	}
	tlsServer, certFile := tlsServerNode(t)
	cmd := command(t, "chain", chainFile(t, chainBrief, `TlsClient "sni": "example.test"`, tlsServer, "SpeedTestServer"))
	cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+certFile)
	launch(t, cmd).wait().expect(exitOK, `"success":true`)
}

func TestChainInterrupt(t *testing.T) {
	t.Parallel()
	staying := start(t, "chain", chainFile(t, chainVerified+`, "terminate-on-complete": false`, "SpeedTestServer"))
	staying.await(`"success":true`)

	cut := start(t, "chain", chainFile(t,
		`SpeedTestClient "duration-ms": 600000, "report-interval-ms": 50, "target-megabits-per-sec": 50, "json-summary": true`, "SpeedTestServer"))
	cut.await(`0\.150-0\.200 +upload`)
	cut.interrupt()
	cut.wait().expect(exitFailed, `"success":false,"streams":1,"failed":1,"sent_bytes":[1-9]`)

	select {
	case <-staying.done:
		t.Fatal("the command ended without terminate-on-complete")
	default:
	}
	staying.interrupt()
	staying.wait().expect(exitOK)
}

func TestChainTrust(t *testing.T) {
	t.Parallel()
	file := chainFile(t, placement{protocol: "Udp"}.server(0)...)
	download := func(server *process) outcome {
		return execute(t, "run", "127.0.0.1:"+server.await(chainListening), "--plain", "-u", "-R", "-t", "100ms")
	}
	wary := start(t, "chain", file)
	download(wary).expect(exitFailed)
	wary.await(`(?i)trust`)
	download(start(t, "chain", file, "--trust", "127.0.0.0/8")).expect(exitOK)
}

func TestChainMistakes(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	busy := chainFile(t, placement{protocol: "Tcp"}.server(taken.Addr().(*net.TCPAddr).Port)...)
	execute(t, "chain", busy, "--check").expect(exitOK, `^$`)

	for file, says := range map[string]string{
		busy:           `node "n0": listen`,
		"missing.json": `missing\.json`,
		tempFile(t, "large.json", strings.Repeat(" ", 1<<20+1)):                           `1 MiB`,
		tempFile(t, "escape.json", `[{"name": "\u001b[2J", "type": "x"}]`):                `node "\\x1b\[2J": key "type"`,
		chainFile(t, `SpeedTestClient "mode": "x", "duration-ms": 0`, "SpeedTestServer"):  `(?m)^speedtest: node "n0": key "mode".*\nspeedtest: node "n0": key "duration-ms"`,
		chainFile(t, onLoopback("TcpListener", 0)+`, "blacklist": []`, "SpeedTestServer"): `node "n0": key "blacklist"`,
	} {
		if out := execute(t, "chain", file).expect(exitUsage, says); out.stdout != "" {
			t.Errorf("something started:\n%s", out.stdout)
		}
	}
}

func TestChainLimits(t *testing.T) {
	t.Parallel()
	execute(t, "chain", chainFile(t, chainBrief, "SpeedTestServer"), "--max-time", "50ms").expect(exitFailed, `refused.*50ms`)
	long := start(t, "chain", "--max-time", "3h", chainFile(t,
		`SpeedTestClient "duration-ms": 7200000, "report-interval-ms": 50, "target-megabits-per-sec": 1`, "SpeedTestServer"))
	long.await(`0\.000-0\.050 +upload`)
}
