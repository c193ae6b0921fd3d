package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

// A transfer is a speed test of one direction, followed by iperf3's.
type transfer struct {
	duration time.Duration
	offered  stats.Rate // of UDP; zero means TCP
	download bool
	latency  bool
	// untuned leaves both programs their defaults, and holds the rate to the
	// policy's closer bound.
	untuned bool
	// compressed sends TCP through a compressing relay.
	compressed bool
}

func (w transfer) String() string {
	text := "TCP " + string(w.direction())
	if w.offered > 0 {
		text = fmt.Sprintf("UDP %s at %v", w.direction(), w.offered)
	}
	if w.latency {
		text += " with probes"
	}
	if w.compressed {
		text += " through a compressing relay"
	}
	return fmt.Sprintf("%s for %v", text, w.duration)
}

func (w transfer) direction() speedtest.Direction {
	if w.download {
		return speedtest.Download
	}
	return speedtest.Upload
}

// along picks what belongs to the transfer's direction.
func along[T any](w transfer, up, down T) T {
	if w.download {
		return down
	}
	return up
}

// client returns a run of a program with the flags that ours and iperf3 share.
func (w transfer) client(t *trial, log string, args ...string) program.Spec {
	return program.Spec{
		Args: append(args, w.flags()...), Log: t.log(log), Enter: t.bed.Client.Enter,
		Limit: w.duration + 10*t.longestRTT() + time.Minute,
	}
}

func (w transfer) flags() []string {
	flags := []string{"-J", "-t", fmt.Sprint(w.duration.Seconds())}
	if w.download {
		flags = append(flags, "-R")
	}
	if w.offered > 0 {
		flags = append(flags, "-u", "-b", fmt.Sprintf("%.0f", float64(w.offered)))
	} else if !w.untuned {
		// Every kernel has Reno, and it fills a queue at once. BBR avoids doing so.
		flags = append(flags, "-C", "reno")
	}
	return flags
}

// route returns the address that a client dials to reach a server's port, and a
// function to call when the client is done.
func (w transfer) route(t *trial, port int) (address *net.TCPAddr, done func(), err error) {
	if w.compressed {
		return t.bed.Compress(serverAddress(port))
	}
	return &net.TCPAddr{IP: net.ParseIP(testbed.ServerIP), Port: port}, func() {}, nil
}

func (w transfer) measure(ctx context.Context, t *trial) error {
	if err := t.serveOurs(ctx, nativePort); err != nil {
		return err
	}
	address, done, err := w.route(t, nativePort)
	if err != nil {
		return err
	}
	defer done()
	got := w.runOurs(ctx, t, "ours", address.String())
	if err := t.count(ctx); err != nil {
		return err
	}
	if w.compressed {
		brief := w
		brief.duration = time.Second
		got.Zeros = brief.runOurs(ctx, t, "ours-zeros", address.String(), "--zeros")
	}
	if t.Iperf != "" {
		got.Iperf = &IperfRun{}
		got.Iperf.Error = message(w.runIperf(ctx, t, got.Iperf))
	}
	t.result.Transfer = got
	t.result.Checks = t.Policy.judgeTransfer(t.Scenario, w, got, t.result.Link)
	return nil
}

func (w transfer) runOurs(ctx context.Context, t *trial, log string, args ...string) *Transfer {
	args = append([]string{t.Self, "run"}, args...)
	if w.latency {
		args = append(args, "--latency")
	}
	stdout, _, runErr := program.Run(ctx, w.client(t, log, args...))
	var result speedtest.Result
	parseErr := json.Unmarshal(stdout, &result)
	size := result.Settings.PayloadSize
	got := &Transfer{
		Expected: w.expectedRate(t.Scenario, t.Backend, size, frame.HeaderSize),
		Latency:  result.Latency, Error: message(cmp.Or(runErr, parseErr)),
	}
	if flow := along(w, result.Upload, result.Download); flow == nil {
		got.Error = cmp.Or(got.Error, "the result has no "+string(w.direction()))
	} else if got.Rate = flow.Rate; w.offered > 0 {
		got.Datagrams = &Datagrams{Size: frame.HeaderSize + size, Sent: flow.Sender.Packets, Received: flow.Receiver.Packets, Lost: flow.Receiver.Lost}
	}
	return got
}

// runIperf fills in the figures of run, unless it fails.
func (w transfer) runIperf(ctx context.Context, t *trial, run *IperfRun) error {
	if err := t.serve(ctx, t.log("iperf3-server"), iperfPort, t.Iperf, "-s", "-B", testbed.ServerIP); err != nil {
		return err
	}
	address, done, err := w.route(t, iperfPort)
	if err != nil {
		return err
	}
	defer done()
	stdout, _, err := program.Run(ctx, w.client(t, "iperf3", t.Iperf, "-c", address.IP.String(), "-p", strconv.Itoa(address.Port)))
	size, rate, err := parseIperf(stdout, err)
	if err == nil {
		run.Expected, run.Rate = w.expectedRate(t.Scenario, t.Backend, size, 0), rate
	}
	return err
}

// parseIperf returns iperf3's block size and received rate. Its own account of a failure
// comes before runErr.
func parseIperf(stdout []byte, runErr error) (size int, rate stats.Rate, err error) {
	var output struct {
		Error string
		Start struct {
			Test struct {
				Size int `json:"blksize"`
			} `json:"test_start"`
		}
		End struct {
			Received struct {
				Rate stats.Rate `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	if err = cmp.Or(runErr, json.Unmarshal(stdout, &output)); output.Error != "" {
		err = errors.New(output.Error)
	}
	if size, rate = output.Start.Test.Size, output.End.Received.Rate; err == nil && rate < 0 {
		err = fmt.Errorf("iperf3's JSON has a rate of %v", rate)
	}
	return size, rate, err
}
