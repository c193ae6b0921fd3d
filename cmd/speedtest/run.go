package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/transport"
)

type runCmd struct {
	Address string `arg:"" optional:"" help:"The server: HOST, HOST:PORT, unix:PATH, ws://... or wss://... The default port is 9000. --exec may need none."`
	portFlag
	IPerf3 bool `name:"iperf3" help:"Speak iperf3's protocol, to port 5201 by default."`
	clientFlags
	versusFlags `group:"Comparison"`
}

func (*runCmd) Help() string {
	return `Times are seconds unless they have a unit (500ms). Sizes take K, M and G as powers of 1,024, and rates as powers of 1,000.

Examples:

	speedtest run HOST -R -P 4 -t 30         # download on four streams
	speedtest run HOST -u -b 100M            # UDP loss and jitter
	speedtest run HOST --rr -P 16            # requests a second, and latency
	speedtest run HOST --latency --html report.html
	speedtest run HOST --iperf3              # against "iperf3 -s"
	speedtest run HOST --tls --pin SHA256    # as "serve --tls" printed it
	speedtest run HOST --proxy socks5h://127.0.0.1:1080
	speedtest run HOST --proxy socks5h://127.0.0.1:1080 --versus direct
	speedtest run --exec 'ssh HOST speedtest serve --stdio'
	speedtest run HOST -J --min-rate 500M >result.json`
}

// Validate is called by the parser.
func (c *runCmd) Validate() error { return c.needAddress(c.Address != "", c.portFlag) }

func (c *runCmd) Run(ctx context.Context, con *console) error {
	if c.iperf3 = c.IPerf3; c.comparing() {
		return c.compare(ctx, con)
	}
	return c.test(ctx, con, c.streamsOnly(c.Address), func(ctx context.Context, _ speedtest.Config) (transport.Dialer, error) {
		address, err := c.withPort(c.Address)
		if err != nil {
			return nil, err
		}
		if !isUnix(address) {
			c.noteUnusedProxy(con, "this test")
		}
		return c.dialer(ctx, address, c.UDP)
	})
}

// clientFlags are the flags that run and selftest share.
type clientFlags struct {
	testFlags     `group:"Test"`
	outputFlags   `group:"Output"`
	Debug         bool `group:"Output" help:"Log each step on stderr."`
	gateFlags     `group:"Gates"`
	baselineFlags `group:"Gates"`
	dialFlags
}

// A setUp provides the dialer for a test.
type setUp func(context.Context, speedtest.Config) (transport.Dialer, error)

// test runs the test, prints it and applies the gates. A program gets a result
// whatever goes wrong; a person gets one only if the test started.
func (f *clientFlags) test(ctx context.Context, con *console, streamsOnly bool, dial setUp) error {
	defer f.awaitCommands()
	ctx = untilHangup(ctx)
	cfg, err := f.config()
	if err == nil && f.iperf3 && f.MaxP99 != 0 {
		err = usagef("--max-p99: iperf3's protocol has no probes, since its server echoes nothing")
	}
	cfg.Latency = cfg.Latency || f.MaxP99 != 0 && cfg.Workload == speedtest.Bulk
	plan := speedtest.Settings{
		Workload: cfg.Workload, PayloadSize: cfg.PayloadSize, Mode: cfg.Mode, OverStream: f.UDP && streamsOnly,
		Direction: cfg.Direction, Duration: cfg.Duration, Bytes: cfg.Bytes, Warmup: cfg.Warmup,
	}
	if f.endless() {
		plan.Duration = 0
	}
	if err == nil {
		err = cmp.Or(f.bounds().Validate(plan), f.checkWorkload(cfg.Workload))
	}
	printer := f.printer(con.stdout, report.TextOptions{Plan: plan, Latency: cfg.Latency, Offered: f.iperf3 || cfg.Plain, TerminalWidth: con.terminalWidth()})
	started := false
	cfg.OnStart = func() {
		started = true
		printer.Start()
	}
	if !isZero(f.Interval) {
		cfg.OnInterval, cfg.OnExchanges = printer.Interval, report.OnExchanges(printer)
	}
	if f.Debug {
		cfg.Logger = con.logger(slog.LevelDebug)
	}
	var baseline *report.Trend
	if err == nil {
		baseline, err = f.readBaseline(con)
	}
	var html page
	if err == nil {
		html, err = openPage(f.HTML, fileAt(f.KeyFile), fileAt(f.CA), fileAt(f.ProxyCA), fileAt(f.ProxyPasswordFile), fileAt(f.Baseline))
	}
	var client *speedtest.Client
	if err == nil {
		client, err = f.client(ctx, con, cfg, dial)
	}

	res := &speedtest.Result{Schema: speedtest.Schema, Start: time.Now()}
	if err == nil {
		res, err = client.Run(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		res.Error = explain(err, con.flags)
	}

	errs := []error{err}
	if !started {
		errs = append(errs, f.remedy(err, f.UDP && !streamsOnly), fitToLimit(err, cfg, con.flags))
	}
	if exitCode(err) != exitUsage {
		errs = append(errs, f.judge(res), f.judgeAgainst(baseline, res))
	}
	if started || f.forPrograms() {
		errs = append(errs, printer.Finish(res))
	}
	if started {
		errs = append(errs, html.write(res))
	}
	return errors.Join(errs...)
}

func (f *clientFlags) client(ctx context.Context, con *console, cfg speedtest.Config, dial setUp) (*speedtest.Client, error) {
	// The dialer outlives an interrupt, so that the client can tell the server.
	dialer, err := dial(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, err
	}
	client, err := speedtest.NewClient(cfg, dialer)
	if err != nil {
		return nil, err
	}
	if !f.forPrograms() {
		fmt.Fprintln(con.stdout, "Testing", report.Printable(fmt.Sprint(dialer)))
	}
	return client, nil
}
