package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// startServer runs "speedtest serve" on a free loopback port, and returns its address.
func startServer(t *testing.T, args ...string) (*process, string) {
	t.Helper()
	p := start(t, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	return p, p.await(`Listening on (\S+) `)
}

// words splits a command line that has no quoting, and appends arguments that may need it.
func words(line string, more ...string) []string { return append(strings.Fields(line), more...) }

// result decodes what a run with -J or --json-lines printed.
func (o outcome) result() *speedtest.Result {
	o.t.Helper()
	res, err := report.Read(strings.NewReader(o.stdout))
	if err != nil {
		o.t.Fatalf("%q: %v\n%s%s", o.args, err, o.stdout, o.stderr)
	}
	return res
}

// closedPort returns a loopback address on which nothing accepts. It is the near
// end of a connection, so nothing else can come to listen there meanwhile.
func closedPort(t *testing.T) string {
	conn, err := net.Dial("tcp", silentPort(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

// silentPort returns a loopback address that takes connections and says nothing.
func silentPort(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln.Addr().String()
}

func TestSelftestOverEveryTransport(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{
		"", "-u", "--tls", "--tls -u", "--quic", "--quic --quic-connections", "--quic -u", "--quic -4 -B 127.0.0.1",
		"--unix", "--unix --tls", "--no-fast-paths --incompressible", "--nagle", "-N -4",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			res := execute(t, words("selftest -J --bidir -P 2 -n 64K -l 1000 --verify "+flags)...).expect(exitOK).result()
			for direction, flow := range res.Flows {
				got := flow.Receiver
				if flow.Sender.Bytes != 64<<10 || got.Packets+got.Lost != flow.Sender.Packets || got.Valid != got.Packets || flow.Rate <= 0 {
					t.Errorf("%s: %+v", direction, flow)
				}
			}
			if udp := slices.Contains(words(flags), "-u"); res.Upload == nil || res.Download == nil || udp != (res.Settings.Mode == speedtest.UDP) {
				t.Errorf("%+v", res)
			}
			if path := res.Upload.Path; strings.Contains(flags, "--quic") != (path != nil && path.Protocol == "quic") {
				t.Errorf("first hop: %+v", path)
			}
		})
	}
}

func TestExchangeFlagsAndGates(t *testing.T) {
	t.Parallel()
	for flag, workload := range map[string]speedtest.Workload{"--rr": speedtest.RequestResponse, "--crr": speedtest.Connections} {
		res := execute(t, words("selftest -J -P 2 -t 0.2 -l 10 --reply 1K --per-second 50 --max-loss 0 --max-p99 1m "+flag)...).expect(exitOK).result()
		if s := res.Settings; s.Workload != workload || s.PayloadSize != 10 || s.ReplySize != 1024 || res.Exchanges.Count != 20 || len(res.Gates) != 2 {
			t.Errorf("%s: %+v, %+v", flag, s, res.Exchanges)
		}
	}
	execute(t, words("selftest --rr -t 0.1 --per-second 100 --min-per-second 101")...).expect(exitFailed, `Seconds +Answered`, `--min-per-second: .* is below the minimum of 101`)
}

func TestFlagsReachTheTest(t *testing.T) {
	t.Parallel()
	want := speedtest.Settings{
		Mode: speedtest.UDP, Direction: speedtest.Download, Streams: 3, Duration: 200 * time.Millisecond, Bytes: 3 << 19,
		Warmup: 50 * time.Millisecond, Interval: 100 * time.Millisecond, Rate: 1.5e6, PayloadSize: 1024,
	}
	for _, flags := range []string{
		"-u -R -P 3 -t 0.2 -n 1.5M -O 50ms -i .1 -b 1.5M -l 1K -J",
		"--udp --reverse --parallel=3 --time 200ms --bytes 1536KiB --omit 0.05 --interval 100ms --bitrate 1500kbit/s --length 1024 --json",
	} {
		if got := execute(t, words("selftest "+flags)...).expect(exitOK).result().Settings; got != want {
			t.Errorf("%s:\ngot  %+v\nwant %+v", flags, got, want)
		}
	}
	if got := execute(t, words("selftest -J -u -b 0 -n 8K")...).expect(exitOK).result().Settings; got.Rate != 0 {
		t.Errorf("-b 0 has a target of %v", got.Rate)
	}
	if res := execute(t, words("selftest -J --plain -u -R -t 0.1")...).expect(exitOK).result(); !res.PlainPeer {
		t.Error("--plain used the extension")
	}
	began := time.Now()
	if execute(t, words("selftest -n 1 --start-delay 0.3")...).expect(exitOK); time.Since(began) < 300*time.Millisecond {
		t.Error("--start-delay did not wait")
	}
}

func TestSocketOptions(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("these options need Linux")
	}
	res := execute(t, words("selftest -J -n 1M -C reno -w 64K --dscp af41 --dont-fragment --interface lo")...).expect(exitOK).result()
	if s := res.Settings; res.Upload.Path.Congestion != "reno" || s.SocketBuffer != 64<<10 || s.DSCP != 34 {
		t.Errorf("%+v %+v", s, res.Upload.Path)
	}
	server, address := startServer(t)
	execute(t, "run", address, "-n", "1", "--source", "127.0.0.2").expect(exitOK)
	server.await(`client=127\.0\.0\.2:\d+ .*result="upload`)
	execute(t, "run", address, "-6").expect(exitFailed, "no suitable address")
	execute(t, "run", address, "-C", "nonesuch").expect(exitUsage, "--congestion: .*nonesuch")
	execute(t, "run", address, "--interface", "nonesuch").expect(exitUsage, "nonesuch")
}

func TestTextOutput(t *testing.T) {
	t.Parallel()
	execute(t, words("selftest --plain --bidir -b 1M -t 0.1")...).expect(exitOK, `Direction +Transfer`)
	out := execute(t, words("selftest -u --bidir -P 64 -b 200k -t 0.3 -i 0.1 --per-stream")...).expect(exitOK,
		`Seconds +Direction +Received +Rate +Lost +Jitter\n`, `0\.000-0\.100 +upload `, `stream 63 `, `\n +63 +download `,
		`\n\nUpload +[\d.]+ [kM]bit/s`, `streams +64, each from`)
	if long := regexp.MustCompile(`.{81}|[\r\x1b]`).FindString(out.stdout); long != "" || out.stderr != "" {
		t.Errorf("unfit for a pipe: %q %q", long, out.stderr)
	}
	if out := execute(t, words("selftest -b 1M -t 0.1 -i 0")...).expect(exitOK, `Upload +[\d.]+`); strings.Contains(out.stdout, "Seconds") {
		t.Errorf("-i 0 printed intervals:\n%s", out.stdout)
	}
}

func TestJSONLinesComeAsTheyHappen(t *testing.T) {
	t.Parallel()
	p := start(t, words("selftest --json-lines -b 1M -t 1000 -i 50ms")...)
	p.await(`(?s)^\{"event":"start".*("event":"interval","direction":"upload".*){2}`)
	p.interrupt()
	out := p.wait().expect(exitFailed, "speedtest: interrupted\n")
	var streamed int64
	for line := range strings.Lines(out.stdout) {
		var event struct{ Bytes int64 }
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatal(err)
		}
		streamed += event.Bytes
	}
	if res := out.result(); res.Success || res.Error != "interrupted" || streamed == 0 || streamed != res.Upload.Receiver.Bytes {
		t.Errorf("%d bytes in intervals, and %+v %+v", streamed, res, res.Upload)
	}
}

func TestCSVOutput(t *testing.T) {
	t.Parallel()
	rows, err := csv.NewReader(strings.NewReader(execute(t, words("selftest --csv -R -n 1000")...).expect(exitOK).stdout)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, row := range rows {
		got = append(got, fmt.Sprint(row[0], " ", row[1], " ", row[4]))
	}
	if want := []string{"record direction bytes", "interval download 1000", "total download 1000", "result  "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInterruptPrintsThePartialResult(t *testing.T) {
	t.Parallel()
	page := filepath.Join(t.TempDir(), "page.html")
	p := start(t, words("selftest -R -b 1M -t 1000 -i 50ms --html", page)...)
	p.await(`0\.150-0\.200`) // a rate needs 100 ms of arrivals
	p.interrupt()
	p.wait().expect(exitFailed, `FAILED +interrupted`, `Download +[\d.]+ [kM]bit/s`)
	if html, _ := os.ReadFile(page); !strings.Contains(string(html), "The test failed") || !strings.Contains(string(html), "<h2>Throughput") {
		t.Errorf("the page:\n%s", html)
	}
}

func TestFailureStillGivesOneResult(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args  []string
		code  int
		cause string
	}{
		{words("run -J", closedPort(t)), exitFailed, "refused"},
		{words("run -J --connect-timeout 100ms", silentPort(t)), exitFailed, "100ms"},
		{words("selftest -J -u -l 1M"), exitUsage, "--length: "},
		{words("selftest -J --key-file", t.TempDir()), exitUsage, "--key-file: "},
	} {
		out := execute(t, c.args...).expect(c.code)
		if res := out.result(); res.Success || !strings.Contains(res.Error, c.cause) || !strings.Contains(out.stderr, c.cause) {
			t.Errorf("%q: %+v\n%s", c.args, res, out.stderr)
		}
	}
}

func TestGates(t *testing.T) {
	t.Parallel()
	for flags, missed := range map[string]string{
		"--min-rate 1k --max-loss 0 --max-p99 1h -u": "",
		"--min-rate 2M":               "--min-rate: upload rate .* is below the minimum rate of 2 Mbit/s",
		"--max-p99 1ns":               "--max-p99: p99 latency under load .* is above",
		"--min-rate 2M --bidir":       "--min-rate: upload .*\nspeedtest: --min-rate: download",
		"--min-rate 2M --max-p99 1us": "--min-rate: .*\nspeedtest: --max-p99: ",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			code := exitFailed
			if missed == "" {
				code = exitOK
			}
			res := execute(t, words("selftest -J -b 1M -t 0.3 "+flags)...).expect(code, missed).result()
			if !res.Success || len(res.Gates) == 0 || res.Gates[0].Met != (missed == "") {
				t.Errorf("success is %v, with the gates %+v", res.Success, res.Gates)
			}
		})
	}
	execute(t, words("run -u --max-loss 99", closedPort(t))...).expect(exitFailed, "--max-loss: upload loss was not measured")
}

func TestGatesAndTimeoutsThatMisleadAreRefused(t *testing.T) {
	t.Parallel()
	for flags, says := range map[string]string{
		"--max-loss 0.1":           "--max-loss: a stream line",
		"--max-loss 0.1 --quic":    "--max-loss: a stream line",
		"--max-loss 0.1 -u --tls":  "--max-loss: a stream line",
		"--max-loss 0.1 -u --unix": "--max-loss: a stream line",
		"--max-loss 100 -u":        "--max-loss: 100% is not",
		"--max-p99 50":             "needs a unit, such as 50ms",
		"--max-p99 0ms":            "--max-p99: must be greater than 0",
		"--min-rate 90":            "needs a unit, such as 90M",
		"--min-rate 0M":            "--min-rate: must be greater than 0",
		"--connect-timeout 5000":   "--connect-timeout: 5000 would be seconds.*5000ms",
		"--timeout 15000":          "--timeout: 15000 would be seconds",
	} {
		execute(t, words("selftest "+flags)...).expect(exitUsage, says)
	}
	execute(t, words("ping --connect-timeout 500", closedPort(t))...).expect(exitUsage, "500ms")
	for _, flags := range []string{"--connect-timeout 5000s --timeout 300", "--connect-timeout 120 --timeout 4000 -t 3600"} {
		execute(t, words("selftest -n 1 "+flags)...).expect(exitOK)
	}
}

func TestAStreamLineShowsNoLossAndNoPackets(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "-u --tls"} {
		text := execute(t, words("selftest -t 0.2 -b 1M --latency "+flags)...).expect(exitOK, `received .* in \d+ frames`, "probes +on a stream line").stdout
		if strings.Contains(text, "0%") || strings.Contains(text, "packets") || strings.Contains(text, "server 0.") {
			t.Errorf("%s:\n%s", flags, text)
		}
	}
}

func TestMaxLossOnALossyLink(t *testing.T) {
	t.Parallel()
	// A relay that drops every tenth datagram of data on its way to the server.
	_, address := startServer(t)
	far, err := net.Dial("udp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	near, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	go func() {
		buffer := make([]byte, 2000)
		for packets, data := 0, 0; ; packets++ {
			n, client, err := near.ReadFrom(buffer)
			if err != nil {
				return
			}
			if packets == 0 {
				go func() {
					reply := make([]byte, 2000)
					for n, err := far.Read(reply); err == nil; n, err = far.Read(reply) {
						_, _ = near.WriteTo(reply[:n], client)
					}
				}()
			}
			if n == 1048 {
				if data++; data%10 == 5 {
					continue
				}
			}
			_, _ = far.Write(buffer[:n])
		}
	}()
	execute(t, words("run -u -l 1000 -n 40000 --max-loss 9.5%", near.LocalAddr().String())...).
		expect(exitFailed, `lost +4 \(10%\)`, "--max-loss: upload loss 10% is above the maximum loss of 9.5%")
}
