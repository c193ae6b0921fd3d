package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
)

func TestAFailureToConnectNamesTheRemedy(t *testing.T) {
	t.Parallel()
	_, plain := startServer(t)
	_, secure := startServer(t, "--tls")
	_, wss := startWeb(t, "--tls")
	deaf, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer deaf.Close()
	const brief = "--connect-timeout 100ms "
	for line, says := range map[string]string{
		"run --tls " + plain:                              "does not speak TLS.*\n.*leave out --tls",
		"run " + secure:                                   "give --tls here too",
		"run ws://" + plain:                               "with no ws://",
		"run " + impatientWebPort(t):                      "give its URL",
		"run " + strings.Replace(wss, "wss", "ws", 1):     "must begin with wss://",
		"run -u " + secure:                                "nothing takes UDP.*--tls",
		"ping " + secure:                                  "nothing takes UDP.*--tls",
		"ping --irtt 127.0.0.1:" + freePort(t):            "nothing takes UDP.*\n.*serve --irtt",
		"run -u " + brief + deaf.LocalAddr().String():     "blocking UDP",
		"run --tls --connect-timeout .4 " + silentPort(t): "TLS handshake did not finish.*MTU black hole",
	} {
		execute(t, words(line)...).expect(exitFailed, says)
	}
}

func TestARefusalNamesTheFlagThatWouldFit(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--max-rate", "50M", "--max-time", "20", "--max-bytes", "1M")
	execute(t, "run", address, "-P3").expect(exitFailed, "-b 16666666 is the most")
	execute(t, "run", address, "-P3", "-b", "16666666", "-n3").expect(exitOK)
	execute(t, "run", address, "-b50M", "-t3").expect(exitFailed, "-n 1048576 ends the test")
	execute(t, "run", address, "-b50M", "-t3", "-n", "1048576").expect(exitOK)
	execute(t, "run", address, "--rr").expect(exitFailed, "--per-second")
	execute(t, "run", address, "-b1M", "-t21").expect(exitFailed, "lower --time")
}

func TestThePortFlag(t *testing.T) {
	t.Parallel()
	_, address := startServer(t)
	host, port, _ := strings.Cut(address, ":")
	execute(t, "run", host, "-p", port, "-n1").expect(exitOK)
	execute(t, "run", address, "--port", port, "-n1").expect(exitOK)
	execute(t, "ping", "-p", port, "near="+host, "-c1", "-i10ms").expect(exitOK, `near \(`+address)
	execute(t, "run", address, "-p1").expect(exitUsage, "--port: .* another port")
	execute(t, "ping", "unix:"+t.TempDir(), "-p1").expect(exitUsage, "--port: a Unix socket")
}

func TestIperf3FlagsAreExplained(t *testing.T) {
	t.Parallel()
	for line, says := range map[string]string{
		"selftest -f m":                   "unknown flag -f\n.*-J and --csv",
		"selftest -RS184":                 "unknown flag -S\n.*--dscp 46",
		"selftest --tos=0xb8":             "unknown flag --tos\n.*--dscp 46",
		"selftest -Z":                     "unknown flag -Z\n.*selftest --help",
		"-t 5 -c 127.0.0.1":               "speedtest run HOST.*speedtest iperf3",
		"ping 127.0.0.1 --dscp 0xb8 -c 1": "code point is 46\n.*ping --help",
	} {
		execute(t, words(line)...).expect(exitUsage, says)
	}
}

// impatientWebPort refuses a request before the end of its first line, as nginx does.
func impatientWebPort(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	go func() {
		if conn, err := ln.Accept(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return ln.Addr().String()
}
