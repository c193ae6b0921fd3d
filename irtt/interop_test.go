package irtt

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/transport"
)

// startProgramServer runs irtt's server until the test ends, and returns its address.
func startProgramServer(t testing.TB, args string) string {
	cmd := exec.CommandContext(t.Context(), "irtt", strings.Fields("server -b 127.0.0.1:0 "+args)...)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	address, drained := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(drained)
		defer close(address)
		listening := regexp.MustCompile(`listener on (127\.0\.0\.1:\d+)`)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if match := listening.FindStringSubmatch(lines.Text()); match != nil && len(address) == 0 {
				address <- match[1]
			}
		}
	}()
	t.Cleanup(func() {
		<-drained
		_ = cmd.Wait() // it was killed
	})
	select {
	case a := <-address:
		if a != "" {
			return a
		}
	case <-time.After(time.Minute):
	}
	t.Fatal("irtt's server did not start")
	return ""
}

// programResult is the part of irtt's JSON that the tests read.
type programResult struct {
	Config struct {
		Params struct {
			Interval, Duration time.Duration
			Length             int
			StampAt            string `json:"stamp_at"`
		}
	}
	Stats struct {
		Sent           int64 `json:"packets_sent"`
		Received       int64 `json:"packets_received"`
		ServerReceived int64 `json:"server_packets_received"`
		BytesSent      int64 `json:"bytes_sent"`
		BytesReceived  int64 `json:"bytes_received"`
		RTT            programFigure
		SendDelay      programFigure `json:"send_delay"`
		ReceiveDelay   programFigure `json:"receive_delay"`
		ServerTime     programFigure `json:"server_processing_time"`
	}
}

type programFigure struct {
	N        int64
	Min, Max time.Duration
}

// runProgramClient runs irtt's client. That sits out the whole of its wait for
// the last reply, so it gets a long one only if a short one was not enough.
func runProgramClient(ctx context.Context, args, address string) (programResult, error) {
	result, err := runProgramClientOnce(ctx, "--wait=30ms "+args, address)
	if err == nil && result.Stats.Received < result.Stats.Sent {
		return runProgramClientOnce(ctx, "--wait=2s "+args, address)
	}
	return result, err
}

func runProgramClientOnce(ctx context.Context, args, address string) (programResult, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "irtt", strings.Fields("client -Q -o - "+args+" "+address)...)
	cmd.Stderr = &stderr
	var result programResult
	output, err := cmd.Output()
	if err == nil && len(output) > 0 {
		err = json.Unmarshal(output, &result)
	}
	if err != nil {
		err = fmt.Errorf("irtt client %s: %w: %s", args, err, &stderr)
	}
	return result, err
}

// optionMatrix is every combination that changes an echo's layout, and then the
// other options.
func optionMatrix() []string {
	var matrix []string
	for _, stamp := range stampNames {
		for _, clock := range clockNames[1:] {
			for _, stats := range statsNames {
				matrix = append(matrix, fmt.Sprintf("--tstamp=%s --clock=%s --stats=%s", stamp, clock, stats))
			}
		}
	}
	return append(matrix,
		"-l 20", "-l 200", "-l 1472 --fill=rand", "-l 201 --fill=pattern:a1b2c3 --sfill=rand",
		"-l 200 --sfill=pattern:aabb", "-l 200 --sfill=none", "--dscp=0xb8",
		"-l 40 --tstamp=midpoint --clock=monotonic", "-l 100 --tstamp=midpoint --clock=wall")
}

// overMatrix runs the cases a few at a time: each spends its time asleep.
func overMatrix(t *testing.T, start func(t *testing.T, key string) string, run func(t *testing.T, args, address string)) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	for name, key := range map[string]string{"open": "", "keyed": "sesame"} {
		t.Run(name, func(t *testing.T) {
			address, keyFlag := start(t, key), ""
			if key != "" {
				keyFlag = " --hmac=" + key
			}
			var running sync.WaitGroup
			turns := make(chan struct{}, 8)
			for _, options := range optionMatrix() {
				turns <- struct{}{}
				running.Go(func() {
					defer func() { <-turns }()
					t.Run(options, func(t *testing.T) { run(t, "-i 10ms -d 40ms "+options+keyFlag, address) })
				})
			}
			running.Wait()
		})
	}
}

func TestOurClientAgainstTheProgram(t *testing.T) {
	overMatrix(t, func(t *testing.T, key string) string {
		return startProgramServer(t, "-i 0 --allow-fills=* --hmac="+key)
	}, func(t *testing.T, args, address string) {
		config := configOf(args)
		got, err := Ping(t.Context(), config, transport.UDP(address))
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		} else if err != nil {
			t.Fatal(err)
		}
		checkSummary(t, got, config, false)
		// One host has one wall clock, so a misread stamp stands out.
		if d := got.UpstreamDelay; d != nil && (d.Min < -time.Second || d.Max > time.Minute) {
			t.Errorf("upstream delay %+v", d)
		}
	})
}

func TestTheProgramAgainstOurServer(t *testing.T) {
	overMatrix(t, func(t *testing.T, key string) string {
		return serveLoopback(t, &Server{Key: []byte(key)})
	}, func(t *testing.T, args, address string) {
		config := configOf(args)
		if config.DSCP != 0 && !canMark {
			t.Skip("this platform cannot mark one session's replies")
		}
		result, err := runProgramClient(t.Context(), args, address)
		if err != nil {
			t.Fatal(err)
		}
		got, asked := result.Stats, config.params()
		all := func(present bool) int64 {
			if present {
				return got.Sent
			}
			return 0
		}
		oneWay := all(asked.stamp != 0 && asked.clock&clockWall != 0)
		if got.Sent == 0 || got.Received != got.Sent || got.BytesReceived != got.BytesSent ||
			got.ServerReceived != all(asked.stats&statsCount != 0) || got.SendDelay.N != oneWay || got.ReceiveDelay.N != oneWay {
			t.Errorf("%+v", got)
		}
		for _, figure := range []programFigure{got.RTT, got.SendDelay, got.ReceiveDelay, got.ServerTime} {
			if figure.Min < -time.Second || figure.Max > time.Minute {
				t.Errorf("a stamp was misread: %+v", got)
			}
		}
	})
}

func TestNegotiationWithTheProgramsServer(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	dialer := transport.UDP(startProgramServer(t, "-i 20ms -d 60ms -l 100 --tstamp=single --no-dscp"))
	config := Config{Interval: ms, Length: 200, DSCP: 46, ServerFill: "pattern:aabb"}
	const want = `the server changed Duration from endless to 60ms, Interval from 1ms to 20ms, Length from 200 to 100, ` +
		`Timestamps from both to midpoint, DSCP from 46 to 0, ServerFill from "pattern:aabb" to "pattern:69727474"`
	if _, err := Ping(t.Context(), config, dialer); fmt.Sprint(err) != want {
		t.Errorf("strict: %v", err)
	}
	if err := Check(t.Context(), config, dialer); fmt.Sprint(err) != want {
		t.Errorf("strict check: %v", err)
	}
	config.Loose = true
	got, err := Ping(t.Context(), config, dialer)
	if err := errors.Join(err, Check(t.Context(), config, dialer)); err != nil || got.Sent+got.MissedSlots != 3 {
		t.Errorf("loose: %+v, %v", got, err)
	}
	checkSummary(t, got, config, true)
}

func TestEndlessRunAgainstTheProgram(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	ctx, config := untilReplies(t, 3, Config{Interval: 10 * ms})
	got, err := Ping(ctx, config, transport.UDP(startProgramServer(t, "-i 0")))
	if !errors.Is(err, context.Canceled) || got.Received < 3 || got.Lost != 0 {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestNegotiationWithTheProgramsClient(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	server := &Server{MinInterval: 20 * ms, MaxDuration: 60 * ms, MaxLength: 100, SingleTimestamp: true}
	address := serveLoopback(t, server)
	if _, err := runProgramClient(t.Context(), "-n -i 20ms -d 60ms --tstamp=send", address); err != nil || server.Stats().Opened != 0 {
		t.Errorf("no-test: %v, %+v", err, server.Stats())
	}
	const greedy = "-i 1ms -d 10s -l 200"
	if _, err := runProgramClient(t.Context(), greedy, address); err == nil || !strings.Contains(err.Error(), "ServerRestriction") {
		t.Errorf("strict: %v", err)
	}
	got, err := runProgramClient(t.Context(), greedy+" --loose", address)
	if p := got.Config.Params; err != nil || got.Stats.Received == 0 ||
		p.Interval != 20*ms || p.Duration != 60*ms || p.Length != 100 || p.StampAt != "midpoint" {
		t.Errorf("loose: %+v, %v", got, err)
	}
	// Shutdown returns only when the program's close has ended its session.
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		t.Error(err)
	}
}

func TestKeysMustMatchTheProgram(t *testing.T) {
	testpeer.Need(t, "irtt")
	t.Parallel()
	config := Config{Key: []byte("wrong"), ConnectTimeout: 200 * ms}
	if err := Check(t.Context(), config, transport.UDP(startProgramServer(t, "--hmac=sesame"))); !errors.Is(err, ErrNoReply) {
		t.Errorf("our client: %v", err)
	}
	server := &Server{Key: []byte("sesame")}
	if _, err := runProgramClient(t.Context(), "--timeouts=200ms --hmac=wrong", serveLoopback(t, server)); err == nil || server.Stats().Opened != 0 {
		t.Errorf("our server: %v, %+v", err, server.Stats())
	}
}
