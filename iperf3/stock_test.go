package iperf3_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/stats"
)

// These tests run against the iperf3 on PATH, or that of $SPEEDTEST_IPERF3.

func stock(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, testpeer.Need(t, cmp.Or(os.Getenv("SPEEDTEST_IPERF3"), "iperf3")), args...)
}

// stockServer returns once it listens.
func stockServer(t *testing.T, args ...string) (*rig, *os.Process) {
	port := testpeer.Port(t)
	server := stock(t, append(args, "-s", "-B", "127.0.0.1", "-p", strconv.Itoa(port), "--forceflush")...)
	var complaints strings.Builder
	server.Stderr = &complaints
	output := bufio.NewReader(must(server.StdoutPipe()))
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	for line := ""; !strings.Contains(line, "listening"); {
		var err error
		if line, err = output.ReadString('\n'); err != nil {
			t.Fatalf("iperf3 ended before it listened: %v: %s", server.Wait(), &complaints)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	return at(testpeer.Loopback(port)), server.Process
}

// all runs subtests at once, since each spends its time waiting.
func all[T any](t *testing.T, cases map[string]T, f func(*testing.T, string, T)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { f(t, name, c) }) })
	}
	running.Wait()
}

func TestAgainstAStockServer(t *testing.T) {
	const udp, down, both = speedtest.UDP, speedtest.Download, speedtest.Bidirectional
	cases := map[string]speedtest.Config{
		"tcp":             {},
		"tcp down":        {Direction: down},
		"tcp both":        {Direction: both, Streams: 3},
		"tcp omit":        {Warmup: time.Second, Direction: both},
		"tcp bytes":       {Bytes: 300_001},
		"tcp bytes down":  {Bytes: 300_000, Direction: down},
		"udp":             {Mode: udp},
		"udp down":        {Mode: udp, Direction: down},
		"udp both":        {Mode: udp, Direction: both, Streams: 3},
		"udp omit":        {Mode: udp, Warmup: time.Second, Direction: both},
		"udp bytes":       {Mode: udp, Bytes: 120_000},
		"udp small":       {Mode: udp, PayloadSize: 16, Rate: mbit / 20},
		"no fast paths":   {NoFastPaths: true, Direction: both},
		"udp, none, down": {NoFastPaths: true, Mode: udp, Direction: both},
	}
	if runtime.GOOS == "linux" {
		cases["options"] = speedtest.Config{Direction: both, Congestion: "reno", SocketBuffer: 100_000, DSCP: 10}
	}
	all(t, cases, func(t *testing.T, _ string, config speedtest.Config) {
		r, _ := stockServer(t)
		if config.Rate = cmp.Or(config.Rate, mbit); config.Bytes == 0 {
			config.Duration = time.Second
		}
		res := r.run(t, config)
		for direction, flow := range res.Flows {
			if flow.Receiver.Bytes == 0 || flow.Sender.Bytes == 0 || flow.Receiver.Lost != 0 || flow.Rate > config.Rate*speedtest.Rate(res.Settings.Streams)*1.001 {
				t.Errorf("%s: %+v", direction, flow)
			}
			if config.Mode == udp && flow.Receiver.Jitter == nil || config.Congestion != "" && flow.Path.Congestion != config.Congestion {
				t.Errorf("%s: %+v, %+v", direction, flow.Receiver, flow.Path)
			}
		}
		if up := res.Upload; up != nil && config.Bytes > 0 && (up.Sender.Bytes != config.Bytes || up.Receiver.Bytes != config.Bytes && runtime.GOOS == "linux") {
			t.Errorf("of %d bytes: %+v", config.Bytes, up)
		}
		if down := res.Download; down != nil && down.Receiver.Bytes < config.Bytes {
			t.Errorf("of %d bytes: %+v", config.Bytes, down)
		}
	})
}

func TestAStockServerSaysNo(t *testing.T) {
	during := func(t *testing.T, r *rig, f func()) error {
		_, err := r.client(speedtest.Config{Rate: mbit, Duration: time.Second, OnStart: f}).Run(t.Context())
		return err
	}
	all(t, map[string]func(*testing.T){
		"busy": func(t *testing.T) {
			r, _ := stockServer(t)
			if err := during(t, r, func() {
				if err := during(t, r, nil); !errors.Is(err, speedtest.ErrBusy) {
					t.Errorf("the second client: %v", err)
				}
			}); err != nil {
				t.Errorf("the first client: %v", err)
			}
		},
		"limit": func(t *testing.T) {
			r, _ := stockServer(t, "--server-bitrate-limit", "100K")
			// Version 3.12 only closes.
			if err := during(t, r, nil); !errors.Is(err, speedtest.ErrRefused) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Error(err)
			}
		},
		"abort": func(t *testing.T) {
			r, server := stockServer(t)
			if err := during(t, r, func() { _ = server.Signal(os.Interrupt) }); !errors.As(err, new(*speedtest.PeerError)) {
				t.Error(err)
			}
		},
		"not our protocol": func(t *testing.T) {
			r, _ := stockServer(t)
			if _, err := must(speedtest.NewClient(speedtest.Config{}, r.tcp)).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "iperf3") {
				t.Error(err)
			}
		},
	}, func(t *testing.T, _ string, f func(*testing.T)) { f(t) })
}

// A printed is what these tests read of a stock client's JSON.
type printed struct {
	Error        string
	ServerOutput string `json:"server_output_text"`
	End          struct {
		Sent            printedSum `json:"sum_sent"`
		Received        printedSum `json:"sum_received"`
		ReverseReceived printedSum `json:"sum_received_bidir_reverse"`
		Congestion      string     `json:"sender_tcp_congestion"`
	}
}

type printedSum struct {
	Bytes, Packets int64
	Lost           int64 `json:"lost_packets"`
}

func (r *rig) stockClient(t *testing.T, flags string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(r.addr)
	return stock(t, append([]string{"-c", host, "-p", port, "-J"}, strings.Fields(flags)...)...)
}

func (r *rig) runStock(t *testing.T, flags string) (p printed) {
	output, _ := r.stockClient(t, flags).Output() // its JSON has any error
	if err := json.Unmarshal(output, &p); err != nil {
		t.Fatalf("%v in %s", err, output)
	}
	return p
}

func TestTwentyStockClientsAtOnce(t *testing.T) {
	r := onLoopback(t, new(speedtest.Server))
	cases := map[string]any{}
	for _, protocol := range []string{"-l 1000", "-u -l 1000"} {
		for _, flags := range []string{"-t 1", "-t 1 -R", "-t 1 --bidir -P 3", "-t 1 -O 1", "-t 1 -O 1 -R", "-n 100K", "-k 100 -R", "-t 1 -R -b 1M/10"} {
			cases["-b 1M "+protocol+" "+flags] = nil
		}
	}
	for _, flags := range []string{"-u --udp-counters-64bit --bidir", "-R -C reno -w 100K -M 1000 -S 41 -N", "-R --fq-rate 1M", "--get-server-output"} {
		cases["-b 1M -l 1000 -t 1 "+flags] = nil
	}
	var mu sync.Mutex
	var uploaded int64
	all(t, cases, func(t *testing.T, flags string, _ any) {
		p := r.runStock(t, flags)
		has := func(flag string) bool { return strings.Contains(flags, flag) }
		if got := p.End.Received; p.Error != "" || got.Bytes == 0 || got.Lost != 0 || has("--bidir") && (p.End.ReverseReceived.Bytes == 0 || p.End.ReverseReceived.Lost != 0) {
			t.Errorf("%+v", p)
		}
		if has("reno") && p.End.Congestion != "reno" || has("output") != strings.Contains(p.ServerOutput, "receiver") {
			t.Errorf("%+v", p)
		}
		if mu.Lock(); !has("-R") {
			uploaded += p.End.Received.Bytes
		}
		mu.Unlock()
	})
	if t.Failed() || uploaded == 0 {
		return
	}
	for range cases {
		if res := <-r.results; !res.Success {
			t.Errorf("at the server: %s", res.Error)
		}
	}
	if counted := r.Stats().BytesReceived; counted != uploaded || len(cases) != 20 {
		t.Errorf("%d clients were told of %d bytes, and the server counted %d", len(cases), uploaded, counted)
	}
}

func TestAStockClientIsToldNo(t *testing.T) {
	busy := func(context.Context, *speedtest.Request) error { return speedtest.ErrBusy }
	all(t, map[string]struct {
		server *speedtest.Server
		flags  string
	}{
		"the server is busy":           {&speedtest.Server{Admit: busy}, ""},
		"total required bandwidth":     {&speedtest.Server{Limits: speedtest.Limits{MaxRate: mbit}}, "-u -b 2M"},
		"initialization failed":        {&speedtest.Server{Limits: speedtest.Limits{MaxLines: 2}}, "-u -P 2"},
		"unable to set TCP_CONGESTION": {new(speedtest.Server), "-C nonesuch"},
	}, func(t *testing.T, want string, c struct {
		server *speedtest.Server
		flags  string
	},
	) {
		if p := onLoopback(t, c.server).runStock(t, c.flags); !strings.Contains(p.Error, want) {
			t.Errorf("%+v", p)
		}
	})
}

func TestAStockClientAborts(t *testing.T) {
	t.Parallel()
	running := make(chan struct{}, 100)
	r := onLoopback(t, &speedtest.Server{Interval: 50 * ms, OnInterval: func(*speedtest.Request, speedtest.Direction, stats.Interval) { running <- struct{}{} }})
	client := r.stockClient(t, "-b 1M -l 1000")
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	<-running
	_ = client.Process.Signal(os.Interrupt)
	_ = client.Wait()
	if res := <-r.results; !strings.Contains(res.Error, "stopped by the peer") || res.Upload.Receiver.Bytes == 0 {
		t.Errorf("%q, with %+v", res.Error, res.Upload)
	}
}
