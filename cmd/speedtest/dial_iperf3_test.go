package main

import (
	"strings"
	"testing"
)

func TestRunAndServeSpeakIPerf3(t *testing.T) {
	t.Parallel()
	server, own := startServer(t, "--iperf3", "127.0.0.1:0", "--max-rate", "10M")
	address := server.await(`Answering iperf3 on (\S+)`)
	for flags, says := range map[string]string{
		"-b 1M":               `protocol +iperf3`,
		"-u -b 1M --bidir -J": `"source": "iperf3_peer"`,
		"-u -b 1M --csv":      `total,upload`,
	} {
		execute(t, words("run --iperf3 -t 0.3 "+address+" "+flags)...).expect(exitOK, says)
	}
	server.await(`test served.*protocol=iperf3`)
	for line, says := range map[string]string{
		"--iperf3 " + address: `over the server's limit \(iperf3 error 27\)`,
		address:               `(?s)answers as an iperf3 server.*--iperf3`,
		"--iperf3 " + own:     "leave out --iperf3",
	} {
		execute(t, words("run "+line)...).expect(exitFailed, says)
	}
	server.await("the client speaks iperf3")
	for _, flag := range []string{"--verify", "--latency", "--max-p99 1s", "--rr", "--quic", "--tls -u", "-O 0.5"} {
		execute(t, words("run --iperf3 "+address+" "+flag)...).expect(exitUsage, "iperf3")
	}
	execute(t, "serve", "--listen", "127.0.0.1:0", "--iperf3", "127.0.0.1:0", "--key-file", tempFile(t, "key", "k")).expect(exitUsage, "cannot give a key")
}

func TestATestWithNoEndSucceedsWhenItIsStopped(t *testing.T) {
	t.Parallel()
	server, own := startServer(t, "--iperf3", "127.0.0.1:0")
	for _, target := range []string{own, own + " -u -R", "--iperf3 " + server.await(`Answering iperf3 on (\S+)`)} {
		client := start(t, words("run -t 0 -i 0.1 -b 1M --min-rate 1k "+target)...)
		client.await(`0\.500-0\.600`)
		client.interrupt()
		client.wait().expect(exitOK, "Mbit/s|kbit/s")
	}
	if server.await(`(?s)(test served.*){3}`); strings.Contains(server.stdout.String(), "failed") {
		t.Error(server.stdout.String())
	}
}
