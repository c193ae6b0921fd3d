package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

func startIperf3Server(t *testing.T, flags string) (server *process, port string) {
	t.Helper()
	port = freePort(t)
	server = ourIperf3.start(t, "-s -B 127.0.0.1 -p", port, flags)
	server.await("Server listening on " + port)
	return server, port
}

func TestIperf3ByName(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"iperf3", filepath.Join("bin", "iperf3.exe")} {
		cmd := command(t, "-v")
		cmd.Args[0] = name
		launch(t, cmd).wait().expect(exitOK, `^iperf 3\.21 \(speedtest \S+\)\n`)
	}
	help := execute(t, "iperf3", "-h").expect(exitOK, "^Usage: iperf3", "--json-stream").stdout
	if long := regexp.MustCompile(`.{81}`).FindString(help); long != "" {
		t.Errorf("the help is over 80 columns: %s", long)
	}
	execute(t, "iperf3", "-s", "--sctp").expect(exitFailed, "^iperf3: parameter error - --sctp: not supported")
	cmd := command(t, "iperf3", "-s", "-B", "127.0.0.1", "-p", freePort(t))
	cmd.Env = append(cmd.Env, keyVariable+"=secret")
	launch(t, cmd).wait().expect(exitFailed, keyVariable+" is set")
}

func TestIperf3BothEndsAgree(t *testing.T) {
	t.Parallel()
	port, cport, log := freePort(t), freePort(t), tempFile(t, "log", "")
	server := ourIperf3.start(t, "-s -1 -J -B 127.0.0.1 -p", port, "--logfile", log)
	client := ourIperf3.call(t, port, "-J -n 300K -l 1K --cport "+cport).expect(exitOK)
	if out := server.wait().expect(exitOK); out.stdout != "" {
		t.Errorf("the server printed %s", out.stdout)
	}
	for _, text := range []string{client.stdout, readText(t, log)} {
		var got struct {
			Intervals []struct{ Sum struct{ Bytes int } }
			End       struct {
				Sent     struct{ Bytes int } `json:"sum_sent"`
				Received struct{ Bytes int } `json:"sum_received"`
			}
		}
		err, inIntervals := json.Unmarshal([]byte(text), &got), 0
		for _, i := range got.Intervals {
			inIntervals += i.Sum.Bytes
		}
		if err != nil || [3]int{got.End.Sent.Bytes, got.End.Received.Bytes, inIntervals} != [3]int{300 << 10, 300 << 10, 300 << 10} || !strings.Contains(text, "_port\":\t"+cport) {
			t.Errorf("%v:\n%s", err, text)
		}
	}
}

func TestIperf3EndlessTestsAndInterrupts(t *testing.T) {
	t.Parallel()
	server, port := startIperf3Server(t, "-i 0.1")
	endless := func() *process {
		client := ourIperf3.start(t, "-c 127.0.0.1 -t0 -i.1 -b100K -l100 --timestamps=%s: -p", port)
		client.await(`\d{10}:.*sec`)
		return client
	}
	first, second := endless(), endless()
	ourIperf3.call(t, port, "-u -k 5 -l 100").expect(exitOK, `0/5 \(0%\)  receiver`)
	first.interrupt()
	_ = first.cmd.Process.Signal(syscall.SIGTERM) // as timeout(1) repeats its signal, unless the client has ended
	first.wait().expect(exitOK, `[1-9].*Kbits/sec +receiver\n`, "iperf3: interrupt - the client has terminated\n$")
	server.await(`test #3\)(?s:.*)Accepted`)
	server.interrupt()
	second.wait().expect(exitFailed, "iperf3: error - the server has terminated")

	// The three ran at once, and read as if they had taken turns.
	out := server.wait().expect(exitOK, "iperf3: interrupt - the server has terminated")
	steps := regexp.MustCompile(`#\d|Accepted|receiver|Jitter`).FindAllString(out.stdout, -1)
	if got := strings.Join(steps, " "); got != "#1 Accepted receiver #2 Accepted Jitter Jitter receiver #3 Accepted receiver" {
		t.Errorf("the server printed %s:\n%s", got, out.stdout)
	}
}

func TestIperf3WarmUpAloneHasNoTotals(t *testing.T) {
	t.Parallel()
	_, port := startIperf3Server(t, "")
	client := ourIperf3.start(t, "-c 127.0.0.1 -O 100 -i.1 -b100K -l100 -p", port)
	client.await("omitted")
	client.interrupt()
	if out := client.wait().expect(exitOK, "interrupt"); strings.Contains(out.stdout, "sender") {
		t.Error(out.stdout)
	}
}

func TestIperf3ServerLimits(t *testing.T) {
	t.Parallel()
	server, port := startIperf3Server(t, "--server-bitrate-limit 1M --server-max-duration 20 --rcv-timeout 100")
	ourIperf3.call(t, port, "-u -b 600K -P2").expect(exitFailed, "iperf3: error - total required bandwidth is larger than server limit")
	ourIperf3.call(t, port, "-u -b 1K -t 21").expect(exitFailed, "iperf3: error - client's requested duration exceeds")
	ourIperf3.call(t, port, "-u -b 1K -l 1K").expect(exitFailed, "heard nothing")
	server.await("iperf3: error - idle timeout for receiving data")
	ourIperf3.call(t, port, "-u -b 1K -l 1K -R --rcv-timeout 100").expect(exitFailed, "iperf3: error - idle timeout for receiving data")

	server, port = startIperf3Server(t, "-1")
	only := ourIperf3.start(t, "-c 127.0.0.1 -t0 -b10K -l100 -p", port)
	only.await("connected")
	ourIperf3.call(t, port, "").expect(exitFailed, "the server is busy")
	only.interrupt()
	server.wait().expect(exitOK, "receiver")
}

func TestIperf3IdleServerExits(t *testing.T) {
	t.Parallel()
	server, _ := startIperf3Server(t, "-1 --idle-timeout 1")
	server.wait().expect(exitOK)
}

func TestIperf3ServerOutlivesItsReader(t *testing.T) {
	t.Parallel()
	unread, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	defer stdout.Close()
	port := freePort(t)
	cmd := command(t, words("iperf3 -s -J -B 127.0.0.1 -p", port)...)
	cmd.Stdout = stdout
	launch(t, cmd)
	for range 3 { // each prints more than a pipe holds
		ourIperf3.call(t, port, "-P 128 -n 128K -l 1K").expect(exitOK)
	}
}

func TestTurnsAreBounded(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	all := &turns{out: &out, dropped: new(atomic.Int64), between: func() {}}
	live, most := &turn{turns: all}, strings.Repeat("x", maxWaiting)
	fmt.Fprint(live, "first")
	for i := 0; all.hasRoom(); i++ {
		waiting := &turn{turns: all}
		if fmt.Fprint(waiting, most); waiting.hasRoom() || i > maxWaitingInAll/maxWaiting {
			t.Fatal("test " + strconv.Itoa(i) + " may hold more")
		}
		waiting.end()
	}
	if !live.hasRoom() || out.String() != "first" {
		t.Errorf("%d bytes were printed, or the first test is held up", out.Len())
	}
	if live.end(); out.Len() != len("first")+maxWaitingInAll || !all.hasRoom() {
		t.Errorf("%d bytes were printed, and %d are held", out.Len(), all.held)
	}
}
