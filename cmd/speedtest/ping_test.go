package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/report"
)

// startPingServer serves both wire formats, and returns the address of each.
func startPingServer(t *testing.T, args ...string) (server *process, native, irtt string) {
	server, native = startServer(t, words("--irtt 127.0.0.1:0", args...)...)
	return server, native, server.await(`Answering irtt on (\S+)`)
}

// muteAddress returns a UDP address that answers nothing, and a function that
// waits until something has been sent to it.
func muteAddress(t *testing.T) (string, func()) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String(), func() {
		_ = conn.SetDeadline(time.Now().Add(patience)) // ReadFrom reports a bad socket
		if _, _, err := conn.ReadFrom(make([]byte, 1500)); err != nil {
			t.Fatal(err)
		}
	}
}

func pingResults(o outcome) (results []report.PingResult) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		if strings.HasPrefix(line, `{"event":"probe"`) {
			continue
		}
		var res report.PingResult
		if err := json.Unmarshal([]byte(line), &res); err != nil {
			o.t.Fatalf("%q: %v", line, err)
		}
		results = append(results, res)
	}
	return results
}

func TestPingOverEachLine(t *testing.T) {
	t.Parallel()
	_, native, irtt := startPingServer(t)
	_, encrypted, _ := startPingServer(t, "--tls", "--quic")
	for _, args := range []string{
		native, native + " --tcp", native + " -l 500", "--irtt " + irtt, "--irtt -l 500 --fill rand --tstamp midpoint " + irtt,
		encrypted + " --tls --insecure", encrypted + " --quic --insecure", encrypted + " --quic --tcp --insecure",
	} {
		results := pingResults(execute(t, strings.Fields("ping -J -i 10ms -c 5 "+args)...).expect(exitOK, `^{"event":"result"[^\n]+\n$`))
		if r := results[0]; len(results) != 1 || !r.Success || r.Sent+r.MissedSlots != 5 || r.Received != r.Sent || r.RTT == nil || !strings.Contains(args, r.Address) {
			t.Errorf("%s: %+v", args, results)
		}
	}
}

func TestPingFormats(t *testing.T) {
	t.Parallel()
	_, _, irtt := startPingServer(t)
	ping := func(args ...string) outcome {
		return execute(t, append([]string{"ping", "--irtt", "-c", "1", "home=" + irtt}, args...)...)
	}
	ping().expect(exitOK, `^home  seq 0 +rtt \d`, `\nhome \(127`, `1 sent, 1 received`, `\n  RTT +\d`)
	ping("-q").expect(exitOK, `^home \(127`)
	ping("--jsonl").expect(exitOK, `^{"event":"probe","target":"127[^\n]+"label":"home","client":"[^"]*","protocol":"irtt","settings":{"mode":"udp","interval_s":1},"sequence":0,[^\n]+\n{"event":"result",[^\n]+\n$`)
	ping("-n").expect(exitOK, `^speedtest: home \S+ would run the test\n$`)
	rows, err := csv.NewReader(strings.NewReader(ping("--csv").expect(exitOK).stdout)).ReadAll()
	if err != nil || len(rows) != 3 || rows[1][0] != "probe" || rows[2][0] != "result" || rows[2][2] != "home" {
		t.Errorf("%q, %v", rows, err)
	}
}

func TestPingInterruptPrintsTheSummary(t *testing.T) {
	t.Parallel()
	_, native, irtt := startPingServer(t)
	for args, lost := range map[string]string{native: `0 \(0%\)`, native + " --tcp": "not measured on a stream", "--irtt " + irtt: `0 \(0%\)`} {
		ping := start(t, strings.Fields("ping -i 10ms "+args)...)
		ping.await(`seq 2 `)
		ping.interrupt()
		ping.wait().expect(exitOK, `\d+ sent, \d+ received`, "lost +"+lost)
	}
}

func TestPingReportsEachTarget(t *testing.T) {
	t.Parallel()
	_, native, irtt := startPingServer(t)
	for flag, good := range map[string]string{"--udp": native, "--irtt": irtt} {
		mute, heard := muteAddress(t)
		ping := start(t, "ping", flag, "--json-lines", "-i", "10ms", "bad="+mute, "good="+good)
		ping.await(`"sequence":1,`)
		heard()
		ping.interrupt()
		results := pingResults(ping.wait().expect(exitFailed, `1 of 2 targets failed`))
		bad, fine := results[0], results[1]
		if bad.Label != "bad" || bad.Success || !strings.Contains(bad.Error, "no reply from "+mute+" in ") || !fine.Success || fine.Received < 2 {
			t.Errorf("%s: %+v and %+v", flag, bad, fine)
		}
	}
}

func TestPingWithNoReplySaysWhomAndHowLong(t *testing.T) {
	t.Parallel()
	mute, _ := muteAddress(t)
	for _, flag := range []string{"--udp", "--irtt"} {
		execute(t, "ping", flag, mute, "--connect-timeout", "200ms").expect(exitFailed, regexp.QuoteMeta(mute), `\dm?s`)
	}
}

func TestPingRestrictions(t *testing.T) {
	t.Parallel()
	_, _, irtt := startPingServer(t, "--irtt-min-interval", "20ms", "--irtt-max-length", "100", "--irtt-max-duration", "40ms")
	args := []string{"ping", "--irtt", irtt, "-i", "1ms", "-l", "200"}
	execute(t, args...).expect(exitFailed, `Duration from endless to 40ms, Interval from 1ms to 20ms, Length from 200 to 100`, `--loose`)
	execute(t, append(args, "--loose")...).expect(exitOK, `changed Interval from 1ms to 20ms`, `[12] sent`)
}

func TestPingKeys(t *testing.T) {
	t.Parallel()
	key := tempFile(t, "key", "sesame\n")
	server, native, irtt := startPingServer(t, "--key-file", key)
	execute(t, "ping", "-c", "1", "--key-file", key, native).expect(exitOK)
	execute(t, "ping", "-c", "1", native).expect(exitFailed)
	execute(t, "ping", "-c", "1", "--key-file", key, "--irtt", irtt).expect(exitOK)
	execute(t, "ping", "-c", "1", "--key-file", tempFile(t, "hex", "0x736573616d65"), "--irtt", irtt).expect(exitOK)
	server.interrupt()
	server.wait().expect(exitOK, `"irtt totals" sessions=2 refused=0 answered=2 `)
}

func TestServeAnswersTheIRTTProgram(t *testing.T) {
	t.Parallel()
	testpeer.Need(t, "irtt")
	_, _, irtt := startPingServer(t, "--key-file", tempFile(t, "key", "0xc0ffee"))
	launch(t, exec.CommandContext(t.Context(), "irtt", "client", "-n", "--hmac=0xc0ffee", irtt)).wait().expect(exitOK)
}

func TestPingUsage(t *testing.T) {
	t.Parallel()
	mute, _ := muteAddress(t)
	for args, message := range map[string]string{
		"ping":                                   `<address>`,
		"ping ADDR -i 0":                         `--interval`,
		"ping ADDR -c 0":                         `--count`,
		"ping ADDR -c 4000000000 -i 100h":        `--count.*too long`,
		"ping ADDR -c 1 -t 1":                    `can't be used together`,
		"ping ADDR -J --csv":                     `can't be used together`,
		"ping ADDR -l 1G":                        `--length`,
		"ping ADDR --loose":                      `need --irtt`,
		"ping ADDR label=":                       `not HOST or HOST:PORT`,
		"ping --irtt ADDR --tls":                 `plain UDP`,
		"ping --irtt ADDR -l 64K":                `--length: 65536 is not between`,
		"ping --irtt ADDR --clocks sun":          `--clocks: "sun" is not one of`,
		"ping --irtt ADDR --fill pattern:x":      `--fill: `,
		"serve --listen 127.0.0.1:0 --irtt ADDR": `--irtt: .*(in use|one usage)`,
		"serve --listen 127.0.0.1:0 --irtt ADDR --irtt-max-length 1M": `--irtt-max-length: 1048576 is over`,
		"serve --listen 127.0.0.1:0 --irtt-max-clients 1":             `need --irtt`,
	} {
		execute(t, strings.Fields(strings.ReplaceAll(args, "ADDR", mute))...).expect(exitUsage, message)
	}
}

func TestPingGatesJudgeEachTarget(t *testing.T) {
	t.Parallel()
	_, native, irtt := startPingServer(t)
	for flag, good := range map[string]string{"--udp": native, "--irtt": irtt} {
		mute, _ := muteAddress(t)
		ping := func(args string) outcome {
			return execute(t, strings.Fields("ping -i 10ms -c 3 "+flag+" good="+good+" "+args)...)
		}
		ping("--max-loss 50 --max-p99 1m").expect(exitOK, `met +loss 0% meets`, `met +p99 latency`)
		ping("--max-p99 1ns --csv").expect(exitFailed, `,gates_met\n`, `,false\n`, `--max-p99: p99 latency \S+ is above`)
		results := pingResults(ping("bad="+mute+" -J --max-loss 50 --connect-timeout 1s").expect(exitFailed, `--max-loss: bad \S+ loss was not measured`))
		if !results[0].Gates[0].Met || results[1].Gates[0].Met {
			t.Errorf("%+v", results)
		}
	}
	execute(t, "ping", native, "--tcp", "--max-loss", "1").expect(exitUsage, `--max-loss: a stream line`)
}

func TestReportReadsWhatPingSaved(t *testing.T) {
	t.Parallel()
	_, native, irtt := startPingServer(t)
	for _, args := range []string{"-J a=" + native + " b=" + native, "--json-lines --irtt a=" + irtt + " b=" + irtt} {
		live, again := tempFile(t, "live.html", ""), tempFile(t, "again.html", "")
		saved := tempFile(t, "saved", execute(t, append(strings.Fields("ping -i 20ms -c 10 "+args), "--html", live)...).expect(exitOK).stdout)
		execute(t, "report", saved, "--html", again).expect(exitOK, `(?m)^a \(127`, `(?m)^b +\d+ +0% .* ok$`)
		livePage, _ := os.ReadFile(live)
		if page, err := os.ReadFile(again); err != nil || !bytes.Equal(page, livePage) || !bytes.Contains(page, []byte("b: round-trip time")) {
			t.Errorf("%s: %v\n%s\n%s", args, err, page, livePage)
		}
		execute(t, "report", saved, "--max-loss", "50").expect(exitOK)
		execute(t, "report", saved, "--max-p99", "1ns").expect(exitFailed, `(?m)^b .* MISSED$`, `--max-p99: b \(`)
		execute(t, "report", saved, "--min-rate", "1M").expect(exitUsage, `--min-rate: .*a ping`)
	}
}

func TestASavedPingSaysHowItProbed(t *testing.T) {
	t.Parallel()
	_, native, _ := startPingServer(t)
	ping := func(args string) (whole, probes string) {
		whole = execute(t, strings.Fields("ping --json-lines -c 3 "+native+" "+args)...).expect(exitOK).stdout
		probes, _, _ = strings.Cut(whole, `{"event":"result"`)
		return whole, probes
	}
	read := func(log, args string) outcome {
		return execute(t, append([]string{"report", tempFile(t, "log", log)}, strings.Fields(args)...)...)
	}
	stream, streamProbes := ping("-i 10ms --tcp")
	datagrams, datagramProbes := ping("-i 10ms")
	larger, _ := ping("-i 20ms -l 200")
	read(streamProbes, "").expect(exitOK, `lost +not measured on a stream`)
	read(datagramProbes, "").expect(exitOK, `lost +0 \(0%\)`)
	two, _ := ping("b=" + native + " -i 10ms")
	if table := read(datagrams+two, "").expect(exitOK).stdout; len(regexp.MustCompile(`(?m) ok$`).FindAllString(table, -1)) != 2 {
		t.Errorf("a row for each target's last run:\n%s", table)
	}
	read(stream+datagrams+larger+datagramProbes, "--trend").expect(exitOK, `^4 results in 3 series`, `ping, every 20 ms, 200-byte probes`)

	// Release 0.1.0 saved neither key.
	old := regexp.MustCompile(`"settings":{[^}]*},|"over_stream":true,`).ReplaceAllString(stream, "")
	read(old, "--max-loss 1").expect(exitFailed, `lost +unknown`, `--max-loss: the file does not say`)
}

func TestLiveTableLeavesTheCursorAtItsTop(t *testing.T) {
	t.Parallel()
	var screen strings.Builder
	table := liveTable{screen: &screen, stderr: &screen}
	table.draw([]string{"one", "two"})
	table.draw([]string{"one", "two"})
	fmt.Fprintln(&table, "a note")
	table.draw([]string{"one", "two"})
	const frame = "\r\x1b[?7lone\x1b[K\r\ntwo\x1b[J\x1b[?7h\r\x1b[A"
	if screen.String() != frame+"\r\x1b[Ja note\n"+frame {
		t.Errorf("%q", screen.String())
	}
}

func TestRunShowsLatencyInItsRows(t *testing.T) {
	t.Parallel()
	const rows = `Window +RTT\n +0.000-0.\d+ +upload .* [\d.]+ [µm]?s\n`
	args := strings.Fields("selftest -t 0.4 -i 0.4 -b 1M --idle-time 20ms")
	execute(t, args...).expect(exitOK, rows)
	saved := tempFile(t, "saved", execute(t, append(args, "-J")...).expect(exitOK).stdout)
	execute(t, "report", saved, "--intervals").expect(exitOK, rows)
}
