package waterwall

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

const (
	loopback = ` "address": "127.0.0.1", "port": 9000`
	password = ` "password": "p", "kdf-iterations": 1`
)

func clientOf(t *testing.T, text string) *client {
	t.Helper()
	return mustParse(t, text, nil).chains[0].head().node.(*client)
}

func TestClientSettings(t *testing.T) {
	type config = speedtest.Config
	udp := func(c *config) { c.Mode, c.PayloadSize, c.Rate = speedtest.UDP, 3800, 10e6 }
	for settings, change := range map[string]func(*config){
		``:                                         func(*config) {},
		`"mode": null`:                             func(*config) {},
		`"mode": "TCP"`:                            func(*config) {},
		`"mode": "UDP"`:                            udp,
		`"direction": "send"`:                      func(*config) {},
		`"direction": "UPLOAD"`:                    func(*config) {},
		`"direction": "receive"`:                   func(c *config) { c.Direction = speedtest.Download },
		`"direction": "Download"`:                  func(c *config) { c.Direction = speedtest.Download },
		`"direction": "BOTH"`:                      func(c *config) { c.Direction = speedtest.Bidirectional },
		`"direction": "bidirectional"`:             func(c *config) { c.Direction = speedtest.Bidirectional },
		`"duration-ms": 2.5e3`:                     func(c *config) { c.Duration = 2500 * time.Millisecond },
		`"warmup-ms": 7`:                           func(c *config) { c.Warmup = 7 * time.Millisecond },
		`"report-interval-ms": 1`:                  func(c *config) { c.Interval = time.Millisecond },
		`"start-delay-ms": 0`:                      func(c *config) { c.StartDelay = 0 },
		`"timeout-ms": 10001`:                      func(c *config) { c.Timeout = 10001 * time.Millisecond },
		`"connection-count": 64`:                   func(c *config) { c.Streams = 64 },
		`"payload-size": 16777216`:                 func(c *config) { c.PayloadSize = 16 << 20 },
		`"target-bits-per-sec": 8000`:              func(c *config) { c.Rate = 8000 },
		`"udp-target-bits-per-sec": 9000`:          func(c *config) { c.Rate = 9000 },
		`"target-megabits-per-sec": 0.5`:           func(c *config) { c.Rate = 500_000 },
		`"target-bits-per-sec": 1.8e19`:            func(c *config) { c.Rate = 1.8e19 },
		`"verify-payload": true`:                   func(c *config) { c.Verify = true },
		`"json-summary": true`:                     func(c *config) { c.ServerSummary = true },
		`"mode":"udp","payload-size":64952`:        func(c *config) { udp(c); c.PayloadSize = 64952 },
		`"mode":"udp","udp-target-bits-per-sec":0`: func(c *config) { udp(c); c.Rate = speedtest.Unlimited },
		`"duration-ms":2147483646,"timeout-ms":2147483647`: func(c *config) {
			c.Duration, c.Timeout = 2147483646*time.Millisecond, 2147483647*time.Millisecond
		},
	} {
		want := config{
			Mode: speedtest.TCP, Direction: speedtest.Upload, Streams: 1, Duration: 10 * time.Second, Interval: time.Second,
			StartDelay: 50 * time.Millisecond, PayloadSize: 131072, Rate: speedtest.Unlimited,
		}
		change(&want)
		if got := clientOf(t, direct(settings)); !reflect.DeepEqual(got.config, want) || !got.terminate {
			t.Errorf("%s:\n got %+v\nwant %+v", settings, got, want)
		}
	}
}

func TestSocketSettings(t *testing.T) {
	got := readConnector(settingsOf(t, `"address": "::1", "port": 80, "source-ip": "::1", "interface": "lo",
		"fwmark": 4294967295, "large-send-buffer": true, "large-recv-buffer": 65536, "nodelay": false`), "tcp")
	want := endpoint{network: "tcp", addr: "[::1]:80", largeSend: true, socket: transport.Socket{
		Source: netip.IPv6Loopback(), Interface: "lo", Mark: 1<<32 - 1, ReceiveBuffer: 65536, Delay: true,
	}}
	if *got != want {
		t.Errorf("got %+v, want %+v", *got, want)
	}
	got = readEndpoint(settingsOf(t, loopback+`, "fwmark": -1, "large-send-buffer": false`), "udp", 0)
	want = endpoint{network: "udp", addr: "127.0.0.1:9000", largeReceive: true, socket: transport.Socket{Family: transport.IPv4}}
	if *got != want {
		t.Errorf("got %+v, want %+v", *got, want)
	}
}

func TestMistakesNameNodeAndKey(t *testing.T) {
	const client, server, udpClient = "SpeedTestClient", "SpeedTestServer", `SpeedTestClient "mode": "udp"`
	connector := func(settings string) string { return chainOf(client, "TcpConnector "+settings) }
	sealed := func(settings string) string { return chainOf(client, "EncryptionClient "+settings, server) }
	for _, c := range []struct{ text, node, key, says string }{
		{direct(`"mode": "sctp"`), "n0", "mode", "not one of tcp, udp"},
		{direct(`"direction": 1`), "n0", "direction", "want a string, found number"},
		{direct(`"duration-ms": 0`), "n0", "duration-ms", "from 1 to"},
		{direct(`"duration-ms": 1.5`), "n0", "duration-ms", "whole number"},
		{direct(`"duration-ms": 1e999`), "n0", "duration-ms", "1e999"},
		{direct(`"duration-ms": "10"`), "n0", "duration-ms", "want a number"},
		{direct(`"duration-ms": 1, "duration-ms": 2`), "n0", "duration-ms", "twice"},
		{direct(`"duration": 1`), "n0", "duration", "duration-ms"},
		{direct(`"duration-ms": 2147483647`), "n0", "timeout-ms", "default"},
		{direct(`"warmup-ms": -1`), "n0", "warmup-ms", "from 0 to"},
		{direct(`"start-delay-ms": -1`), "n0", "start-delay-ms", "from 0 to"},
		{direct(`"report-interval-ms": 0`), "n0", "report-interval-ms", "from 1 to"},
		{direct(`"timeout-ms": 0`), "n0", "timeout-ms", "from 1 to"},
		{direct(`"timeout-ms": 2147483648`), "n0", "timeout-ms", "to 2147483647"},
		{direct(`"warmup-ms": 5, "timeout-ms": 10005`), "n0", "timeout-ms", "greater than"},
		{direct(`"connection-count": 0`), "n0", "connection-count", "from 1 to"},
		{direct(`"payload-size": 16777217`), "n0", "payload-size", "to 16777216"},
		{direct(`"mode": "udp", "payload-size": 64953`), "n0", "payload-size", "to 64952"},
		{direct(`"target-bits-per-sec": -1`), "n0", "target-bits-per-sec", "neither"},
		{direct(`"target-megabits-per-sec": 2e13`), "n0", "target-megabits-per-sec", "2^64"},
		{direct(`"target-bits-per-sec": 0, "target-megabits-per-sec": 1`), "n0", "target-megabits-per-sec", "together"},
		{direct(`"verify-payload": "yes"`), "n0", "verify-payload", "true or false"},

		{connector(`"port": 1`), "n1", "address", "required"},
		{connector(`"address": "localhost:1", "port": 1`), "n1", "address", "neither"},
		{connector(`"address": "localhost"`), "n1", "port", "required"},
		{connector(`"address": "localhost", "port": 0`), "n1", "port", "from 1 to 65535"},
		{connector(loopback + `, "source-ip": "me"`), "n1", "source-ip", "me"},
		{connector(loopback + `, "large-send-buffer": 0`), "n1", "large-send-buffer", "from 1 to"},
		{chainOf(udpClient, "UdpConnector"+loopback+`, "nodelay": true`), "n1", "nodelay", "not supported"},
		{chainOf("TcpListener"+loopback+`, "whitelist": ["127.0.0.1/32"]`, server), "n0", "whitelist", "not supported"},
		{chainOf(client, "TlsClient", server), "n1", "sni", "required"},
		{chainOf(client, `TlsClient "sni": "a", "alpns": [""]`, server), "n1", "alpns", "1 to 255"},
		{chainOf(client, `TlsServer "cert-file": "testdata/none", "key-file": "doc.go"`, server), "n1", "cert-file", "testdata/none"},
		{chainOf(client, `TlsServer "cert-file": "doc.go", "key-file": "doc.go"`, server), "n1", "cert-file", "PEM"},
		{sealed(``), "n1", "password", "required"},
		{sealed(`"password": ""`), "n1", "password", "empty"},
		{sealed("\"password\": \"caf\xe9\""), "n1", "password", "UTF-8"},
		{sealed(`"password": "` + strings.Repeat("é", 17) + `"`), "n1", "password", "32 bytes"},
		{sealed(password + `, "salt": "` + strings.Repeat("s", 33) + `"`), "n1", "salt", "32 bytes"},
		{sealed(`"password": "p", "kdf-iterations": 1000001`), "n1", "kdf-iterations", "to 1000000"},
		{sealed(password + `, "method": "rot13"`), "n1", "method", "aes-gcm"},
		{sealed(password + `, "method": "chacha", "algorithm": "chacha"`), "n1", "method", "together"},
		{sealed(password + `, "max-frame-size": 16357`), "n1", "max-frame-size", "to 16356"},

		{chainOf(client, "MuxClient", server), "n1", "type", "not one of"},
		{chainOf(client), "n0", "next", "required"},
		{chainOf(server), "n0", "name", "no chain reaches"},
		{chainOf(client, server, server), "n1", "next", "ends a chain"},
		{chainOf("TcpListener"+loopback, client, server), "n0", "next", `"n1" is a SpeedTestClient, which must be the first`},
		{chainOf("TcpListener"+loopback, "TcpConnector"+loopback), "n0", "next", "only a server's layers"},
		{chainOf(client, "UdpConnector"+loopback), "n0", "mode", "datagrams"},
		{chainOf(udpClient, `TlsClient "sni": "a"`, "UdpConnector"+loopback), "n1", "next", "needs a stream"},
		{chainOf(udpClient+`, "payload-size": 3800`, "EncryptionClient"+password+`, "max-frame-size": 1000`, "UdpConnector"+loopback), "n0", "payload-size", "952"},
		{chainOf(udpClient, "EncryptionClient"+password+`, "max-frame-size": 48`, "UdpConnector"+loopback), "n0", "payload-size", "the 0 that fit"},
		{chainOf("UdpListener"+loopback, "StreamOnly", server), "n1", "type", "datagrams"},
		{strings.Replace(direct(``), `"next": "n1"`, `"next": "gone"`, 1), "n0", "next", `no node is named "gone"`},
		{strings.Replace(direct(``), `"next"`, `"nxt"`, 1), "n0", "nxt", "next"},
		{strings.Replace(direct(``), `{}`, `[]`, 1), "n0", "settings", "object"},
		{strings.Replace(direct(``), `"name": "n1",`, ``, 1), "#2", "name", "required"},
		{strings.Replace(direct(``), `"name": "n1"`, `"name": "n0"`, 1), "n0", "name", "another node"},
		{strings.Replace(chainOf(client, `TlsClient "sni":"a"`, `TlsClient "sni":"a"`, server), `"next": "n3"`, `"next": "n1"`, 1), "n2", "next", "cycle"},
		{`[1]`, "#1", "", "object"},
		{`{"name": "x"}`, "", "nodes", "array"},
		{`{"nodes": [], "encrypted": true}`, "", "encrypted", "not supported"},
		{`{"nodes": [], "variables": []}`, "", "variables", "object"},
		{`{"nodes": [], "log": {}}`, "", "log", "not supported"},
	} {
		_, err := Parse(strings.NewReader(c.text), Types{"StreamOnly": func(*Settings) Node { return ServerLayer{Stream: keepListener} }})
		if got, ok := errors.AsType[*Error](err); !ok || got.Node != c.node || got.Key != c.key || !strings.Contains(got.Error(), c.says) {
			t.Errorf("%s\n got %v\nwant node %q, key %q and %q", c.text, err, c.node, c.key, c.says)
		}
	}
}

func TestAllMistakesComeAtOnce(t *testing.T) {
	_, err := Parse(strings.NewReader(chainOf(`SpeedTestClient "mode": 1, "x": 1`, `EncryptionClient "password": 31337`, `TcpConnector`)), nil)
	if got := strings.Count(fmt.Sprint(err), "\n") + 1; got != 5 || strings.Contains(err.Error(), "31337") {
		t.Errorf("want 5 mistakes and no password, got:\n%v", err)
	}
}

func TestBadDocuments(t *testing.T) {
	big := `"` + strings.Repeat("x", maxFileSize/4) + `"`
	for _, c := range []struct{ text, says string }{
		{``, "empty"},
		{`[]`, "no nodes"},
		{"[\n\n  {]", "line 3, column 4"},
		{"[\n$port$]", `line 2: variable "port" is not defined`},
		{`{"variables": {"a": 1}, "nodes": [1$a$]}`, "not JSON"},
		{`{"variables": {"a": [$a$]}, "nodes": $a$}`, "cannot be used inside"},
		{`{"variables": $a$}`, "variables"},
		{`{"variables": {"a": ` + big + `}, "nodes": [` + strings.Repeat("$a$,", 100) + `]}`, "limit of 1 MiB"},
		{strings.Repeat("[", 100_000), "nested"},
		{strings.Repeat("/* ", 50_000), "not JSON"},
		{"[" + strings.Repeat("{},", maxNodes+1) + "]", "limit of 1024"},
		{direct(``) + strings.Repeat(" ", maxFileSize+1-len(direct(``))), "limit of 1 MiB"},
	} {
		if _, err := Parse(strings.NewReader(c.text), nil); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.80q: got %v, want %q", c.text, err, c.says)
		}
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	clean := direct(`"mode": "udp", "duration-ms": 123`)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	withVariable := strings.Replace(clean, "123", "$t$", 1)
	want := clientOf(t, clean)
	for name, text := range map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(clean, "\n", " // note\r\n"),
		"comments":        "/* \"$x$ [ */ // caf\xe9 $y$\n" + clean + "// no line break",
		"trailing commas": strings.NewReplacer("123}", "123,}", "}]", "},]").Replace(clean),
		"letter case":     strings.NewReplacer("udp", "Udp", "SpeedTest", "SPEEDTEST", `"next": "n1"`, `"next": "N1"`).Replace(clean),
		"1 MiB":           clean + strings.Repeat(" ", maxFileSize-len(clean)),
		"object":          `{"name": "a \" $b$ // c", "author": "d", "config-version": 1, "encrypted": false, "nodes": ` + clean + `}`,
		"variable":        `{"variables": {"t": 123 /* ms */,}, "nodes": ` + withVariable + `}`,
		"variable below":  `{"name": [[1,],], "nodes": ` + withVariable + `, "variables": {"t": 123}}`,
		"all in variable": `{"variables": {"all": ` + clean + `}, "nodes": $all$}`,
	} {
		if got := clientOf(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	samples, _ := filepath.Glob("testdata/*.json")
	for _, path := range samples {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		mustParse(f, string(text), nil)
		f.Add(string(text))
	}
	// The real TlsServer would open whatever file the fuzzer named.
	types := Types{"TlsServer": func(*Settings) Node { return ServerLayer{Stream: keepListener} }}
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Parse(strings.NewReader(text), types)
		if err != nil {
			if list != nil || len(err.Error()) > 32<<10 {
				t.Fatalf("list %v, with an error of %d bytes", list, len(err.Error()))
			}
			return
		}
		if len(list.chains) == 0 {
			t.Fatal("accepted a list with nothing to run")
		}
		for _, c := range list.chains {
			if !c.head().node.role().isHead() || !c.end().node.role().isEnd() {
				t.Fatalf("accepted a chain from %s to %s", c.head().typeName, c.end().typeName)
			}
		}
	})
}

func TestVariableAsAKey(t *testing.T) {
	for _, value := range []string{`{}`, `[]`, `1`, `null`} {
		text := `{"variables": {"x": ` + value + `}, "nodes": [{$x$: 1}]}`
		if _, err := Parse(strings.NewReader(text), nil); err == nil || !strings.Contains(err.Error(), `variable "x" stands for a key`) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
