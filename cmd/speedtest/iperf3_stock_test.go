package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
)

// An iperf3Program is the stock one, or with no path ours.
type iperf3Program struct{ path string }

var ourIperf3 iperf3Program

func stockIperf3(t *testing.T) iperf3Program {
	t.Helper()
	return iperf3Program{testpeer.Need(t, cmp.Or(os.Getenv("SPEEDTEST_IPERF3"), "iperf3"))}
}

func (p iperf3Program) start(t *testing.T, parts ...string) *process {
	t.Helper()
	cmd := command(t, words("iperf3 "+strings.Join(parts, " "))...)
	if p != ourIperf3 {
		cmd.Path, cmd.Args = p.path, cmd.Args[1:]
	}
	return launch(t, cmd)
}

// call runs a client. It waits for the server to listen, since with -J nothing says when it does.
func (p iperf3Program) call(t *testing.T, port, flags string) outcome {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		out := p.start(t, "-c 127.0.0.1 -p", port, flags).wait()
		if !strings.Contains(out.stdout+out.stderr, "unable to connect to server") || time.Now().After(deadline) {
			return out
		}
	}
}

func freePort(t *testing.T) string { return strconv.Itoa(testpeer.Port(t)) }

// together runs subtests at once, however few the cores: they only wait.
func together(t *testing.T, subtests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, subtest := range subtests {
		running.Go(func() { t.Run(name, subtest) })
	}
	running.Wait()
}

// keysOf returns each path of some JSON values with its type. An event's name is part of its path.
func keysOf(t *testing.T, text string) map[string]bool {
	t.Helper()
	keys := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		keys[fmt.Sprintf("%s: %T", path, value)] = true
		switch value := value.(type) {
		case map[string]any:
			if event, ok := value["event"].(string); ok {
				path += event
			}
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for _, inner := range value {
				walk(path+"[]", inner)
			}
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		if err := decoder.Decode(&value); err == io.EOF && len(keys) > 0 {
			return keys
		} else if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		walk("", value)
	}
}

var variableText = regexp.MustCompile(`(?m)^iperf \d.*\n.*|Time: .*|Cookie: \w+|\[ *\d+\]|[\d.]+ [KMGT]?(Bytes|bits)|\d[\d.e+]*| +`)

// shapesOf returns the kinds of line in a text, in the order of their first use.
func shapesOf(text string) (shapes []string) {
	text = variableText.ReplaceAllStringFunc(text, func(match string) string {
		switch {
		case match[0] == ' ':
			return " "
		case strings.HasSuffix(match, "Bytes"):
			return "SIZE"
		case strings.HasSuffix(match, "bits"):
			return "BITS"
		}
		return "#"
	})
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !slices.Contains(shapes, line) {
			shapes = append(shapes, line)
		}
	}
	return shapes
}

func wantSameShape(t *testing.T, role, format string, ours, stock outcome) {
	t.Helper()
	if format == "" {
		if got, want := shapesOf(ours.stdout), shapesOf(stock.stdout); !slices.Equal(got, want) || len(want) == 0 {
			t.Errorf("our %s printed:\n%s%s\nand iperf3's:\n%s%s", role, ours.stdout, ours.stderr, stock.stdout, stock.stderr)
		}
		return
	}
	got := keysOf(t, ours.stdout)
	for _, key := range slices.Sorted(maps.Keys(keysOf(t, stock.stdout))) {
		if !got[key] {
			t.Errorf("our %s lacks %s", role, key)
		}
	}
}

func stockFormats(t *testing.T, stock iperf3Program) []string {
	if help := stock.start(t, "-h").wait(); strings.Contains(help.stdout+help.stderr, "--json-stream") {
		return []string{"", "-J", "--json-stream"}
	}
	return []string{"", "-J"}
}

func TestIperf3PrintsWhatStockPrints(t *testing.T) {
	t.Parallel()
	stock, subtests := stockIperf3(t), map[string]func(*testing.T){}
	for _, format := range stockFormats(t, stock) {
		for _, flags := range []string{
			"-t1 -M1000 -T title --extra-data x",
			"-t1 -R -O1",
			"-t1 --bidir -P2",
			"-n64K -V",
			"-t1 -P2 --get-server-output",
			"-u -t1 -O1 --get-server-output",
			"-u -k50 -R -P2 -V",
			"-u -t1 --bidir",
		} {
			if format != "" {
				flags = strings.TrimSuffix(flags, " -V") // with which iperf3 spoils its own JSON
			}
			subtests[format+" "+flags] = func(t *testing.T) {
				var clients, servers [3]outcome
				pairings := map[string]func(*testing.T){}
				for i, pair := range [][2]iperf3Program{{stock, stock}, {ourIperf3, stock}, {stock, ourIperf3}} {
					pairings[[]string{"stock", "our client", "our server"}[i]] = func(t *testing.T) {
						port := freePort(t)
						server := pair[1].start(t, "-s -1 -B 127.0.0.1 -p", port, format)
						clients[i] = pair[0].call(t, port, format+" -b500K -l1000 "+flags).expect(exitOK)
						servers[i] = server.wait().expect(exitOK)
					}
				}
				if together(t, pairings); !t.Failed() {
					wantSameShape(t, "client", format, clients[1], clients[0])
					wantSameShape(t, "server", format, servers[2], servers[0])
					wantSameShape(t, "server's client", format, clients[2], clients[0])
				}
			}
		}
	}
	together(t, subtests)
}

func TestIperf3FailsAsStockFails(t *testing.T) {
	t.Parallel()
	stock, subtests := stockIperf3(t), map[string]func(*testing.T){}
	closed, busy := freePort(t), freePort(t)
	server := stock.start(t, "-s --forceflush -B 127.0.0.1 -p", busy)
	server.await("listening")
	stock.start(t, "-c 127.0.0.1 -t100 -b10K -l100 -p", busy)
	server.await(`sec`)
	for _, format := range stockFormats(t, stock) {
		for flags, words := range map[string]string{
			"-c 127.0.0.1 -p" + closed:  "unable to connect to server.*: Connection refused",
			"-c 127.0.0.1 -p" + busy:    `the server is busy running a test\. try again later`,
			"-s -B 127.0.0.1 -p" + busy: "unable to start listener for connections: Address already in use",
		} {
			subtests[format+" "+flags] = func(t *testing.T) {
				if format == "" {
					words = "^iperf3: error - " + words + "\n"
				}
				ours, theirs := ourIperf3.start(t, flags, format).wait().expect(exitFailed, words), stock.start(t, flags, format).wait()
				// A busy server's reset may overtake its answer.
				if !strings.Contains(theirs.stdout+theirs.stderr, "control message") {
					theirs.expect(theirs.code, words) // 3.12 exits with 0 after an error in JSON
				}
				if format != "" {
					wantSameShape(t, "program", format, ours, theirs)
				}
			}
		}
	}
	together(t, subtests)
}

// Each flag in the stock program's help is either taken or refused by name.
func TestIperf3KnowsEveryStockFlag(t *testing.T) {
	t.Parallel()
	help := stockIperf3(t).start(t, "-h").wait()
	flags := regexp.MustCompile(`(?m)^  (-\w)?(?:, )?(--[\w-]+)`).FindAllStringSubmatch(help.stdout+help.stderr, -1)
	if len(flags) < 50 {
		t.Fatalf("only %d flags were found", len(flags))
	}
	options := allIperf3Options()
	for _, flag := range flags {
		o, name, err := findLong(options, flag[2][2:])
		if err != nil || name != flag[2][2:] || flag[1] != "" && o.letter != flag[1][1] {
			t.Errorf("%s is %v: %v", flag[0], o, err)
		}
	}
}
