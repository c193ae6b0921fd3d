package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/proxy"
)

type pingCmd struct {
	Targets []string `arg:"" optional:"" name:"address" sep:"none" help:"The servers, each [LABEL=]HOST[:PORT] or another address of run. The default port is 9000, or 2112 with --irtt."`
	portFlag

	Interval time.Duration `short:"i" default:"1" placeholder:"TIME" field:"Interval" group:"Probes" help:"Time between probes (default 1)."`
	Time     time.Duration `short:"t" aliases:"duration" xor:"end" placeholder:"TIME" field:"Duration" group:"Probes" help:"Send for this long (default: until interrupted)."`
	Count    *uint32       `short:"c" xor:"end" placeholder:"N" group:"Probes" help:"Send for N intervals."`
	Length   byteSize      `short:"l" placeholder:"SIZE" field:"Length" group:"Probes" help:"Size of each probe and reply (default: the smallest)."`
	DSCP     dscp          `placeholder:"CODE" field:"DSCP" group:"Probes" help:"Mark probes and replies: 0 to 63, EF, AF11, CS1..."`
	UDP      bool          `short:"u" xor:"line" group:"Probes" help:"Send datagrams, as is the default if the route has any."`
	TCP      bool          `xor:"line" group:"Probes" help:"Send on a stream: TCP, or QUIC's with --quic."`

	ConnectTimeout timeout `placeholder:"TIME" field:"ConnectTimeout" group:"Probes" help:"Limit on each dial and handshake (default 10)."`
	NoFastPaths    bool    `group:"Probes" help:"Use one ordinary read or write at a time, and no kernel timestamps."`
	keyFlags       `group:"Probes"`

	Quiet     bool   `short:"q" group:"Output" help:"Print only the summaries."`
	JSON      bool   `short:"J" xor:"format" group:"Output" help:"Print a JSON line for each target, also on failure."`
	JSONLines bool   `xor:"format" aliases:"jsonl" group:"Output" help:"Print each probe, then each summary, as a JSON line."`
	CSV       bool   `xor:"format" group:"Output" help:"Print probes and summaries as CSV."`
	HTML      string `placeholder:"FILE" group:"Output" help:"Also write a web page, with each target's latency and loss over time."`

	pingGateFlags `group:"Gates"`

	IRTT            bool `name:"irtt" group:"IRTT" help:"Speak to irtt servers."`
	irttClientFlags `group:"IRTT"`
	dialFlags
}

func (*pingCmd) Help() string {
	return `Times are seconds unless they have a unit (500ms). All targets are probed at once,
and a terminal shows several as a live table.

Examples:

	speedtest ping HOST                               # until Ctrl-C
	speedtest ping HOST -i 10ms -t 30 -q
	speedtest ping home=HOST1 work=HOST2 --csv >latency.csv
	speedtest ping HOST1 HOST2 -t 60 --max-loss 1 --max-p99 50ms --html ping.html
	speedtest ping --irtt HOST -i 20ms -l 172 --dscp EF -t 60`
}

// A pingRun is one target, and what came of it.
type pingRun struct {
	target  report.PingTarget
	dialer  transport.Dialer
	udp     bool
	summary stats.Latency
	err     error

	// A live table reads these while the run goes on.
	mu     sync.Mutex
	probes report.PingRecorder
	ended  bool
}

func (r *pingRun) record(probe stats.Probe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.probes.Add(probe)
}

func (r *pingRun) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
}

func (r *pingRun) row() report.PingRow {
	r.mu.Lock()
	defer r.mu.Unlock()
	row := r.probes.Row(r.target)
	row.Success = !r.ended || r.err == nil
	return row
}

// Validate is called by the parser.
func (c *pingCmd) Validate() error { return c.needAddress(len(c.Targets) > 0, c.portFlag) }

func (c *pingCmd) Run(ctx context.Context, con *console) error {
	defer c.awaitCommands()
	if len(c.Targets) == 0 {
		c.Targets = []string{""}
	}
	cfg, err := c.config()
	if err != nil {
		return err
	}
	runs := make([]*pingRun, len(c.Targets))
	for i, text := range c.Targets {
		// The dialer outlives an interrupt, so that the client can tell the server.
		if runs[i] = c.prepare(context.WithoutCancel(ctx), text); exitCode(runs[i].err) == exitUsage {
			return runs[i].err
		}
		if _, err := c.bounds().JudgePing(stats.Latency{OverStream: !runs[i].udp}, true); err != nil {
			return err
		}
	}
	html, err := openPage(c.HTML, fileAt(c.KeyFile), fileAt(c.CA), fileAt(c.ProxyCA), fileAt(c.ProxyPasswordFile))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(runs, func(run *pingRun) bool { return !isUnix(run.target.Address) }) {
		c.noteUnusedProxy(con, "this ping")
	}

	start, printer := time.Now(), pingPrinter(con.stdout, c.JSON || c.JSONLines, c.CSV)
	// Output that fails ends the run, and still leaves its page.
	printErr := c.probeAll(untilHangup(ctx), con, cfg, printer, runs)
	results, failed := c.results(runs, start)
	if exitCode(failed) == exitUsage {
		return failed
	}
	missed := judgePings(c.bounds(), results)
	// A program gets a result for every target; a person gets none for a lone target that never started.
	started := slices.ContainsFunc(results, func(res report.PingResult) bool { return res.Sent > 0 })
	if printErr == nil && (started || failed != nil && len(runs) > 1 || c.forPrograms()) {
		printErr = printPings(con, printer, c.forPrograms(), slices.DeleteFunc(slices.Clone(results), func(res report.PingResult) bool {
			return res.Sent == 0 && res.Success && !c.forPrograms() // only --no-test
		}))
	}
	if !started {
		return errors.Join(printErr, failed, missed)
	}
	return errors.Join(printErr, html.writePings(results), failed, missed)
}

func (c *pingCmd) forPrograms() bool { return c.JSON || c.JSONLines || c.CSV }

// probeAll runs the targets together, and shows their probes. It returns the printer's error.
func (c *pingCmd) probeAll(ctx context.Context, con *console, cfg speedtest.PingConfig, printer report.PingPrinter, runs []*pingRun) (printErr error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	printsProbes := !c.Quiet && !c.JSON
	if printsProbes && len(runs) > 1 && !c.forPrograms() && !c.NoTest {
		stop := showLiveTable(con, func() (rows []report.PingRow) {
			for _, run := range runs {
				rows = append(rows, run.row())
			}
			return rows
		})
		if stop != nil {
			defer stop()
			printsProbes = false
		}
	}
	var printing sync.Mutex
	var running sync.WaitGroup
	for _, run := range runs {
		cfg := cfg
		cfg.OnProbe = func(probe stats.Probe) {
			if run.record(probe); !printsProbes {
				return
			}
			printing.Lock()
			defer printing.Unlock()
			if err := printer.Probe(run.target, probe); err != nil {
				printErr = err
				abandon()
			}
		}
		running.Go(func() {
			c.probe(ctx, con, cfg, run)
			if run.end(); exitCode(run.err) == exitFailed && len(runs) > 1 { // the others may go on for days
				con.notef("%v: %v", run.target, run.err)
			}
		})
	}
	running.Wait()
	return printErr
}

func (c *pingCmd) config() (cfg speedtest.PingConfig, err error) {
	cfg = speedtest.PingConfig{
		Interval: c.Interval, Duration: c.Time, Length: c.Length.int(), DSCP: int(c.DSCP), ConnectTimeout: c.ConnectTimeout.Duration,
		NoFastPaths: c.NoFastPaths,
	}
	if err := c.ConnectTimeout.check("--connect-timeout", 0); err != nil {
		return cfg, err
	}
	switch {
	case c.Interval == 0:
		return cfg, usagef("--interval: probes cannot be no time apart")
	case isZero(c.Count):
		return cfg, usagef("--count: a run sends at least 1 probe")
	case c.Count != nil && c.Interval > math.MaxInt64/time.Duration(*c.Count):
		return cfg, usagef("--count: %d intervals of %v is too long", *c.Count, c.Interval)
	case c.IRTT && (c.TCP || c.TLS || c.QUIC):
		return cfg, usagef("--irtt runs over plain UDP, so it cannot take --tcp, --tls or --quic")
	case !c.IRTT && c.irttClientFlags != irttClientFlags{}:
		return cfg, usagef("--loose, --no-test, --timestamps, --clocks, --received-stats, --fill and --server-fill need --irtt")
	case c.NoTest && (c.HTML != "" || c.pingGateFlags != pingGateFlags{}):
		return cfg, usagef("--no-test sends no probes, so --html and the gates do not apply")
	case c.Count != nil:
		cfg.Duration = time.Duration(*c.Count) * c.Interval
	}
	if cfg.Key, err = c.key(); err != nil || !c.IRTT {
		return cfg, err
	}
	if cfg.Key, err = irttKey(cfg.Key); err != nil {
		return cfg, err
	}
	if err := c.irttConfig(cfg).Validate(); err != nil {
		return cfg, usageError{err}
	}
	return cfg, nil
}

// prepare reads [LABEL=]ADDRESS and makes its dialer.
func (c *pingCmd) prepare(ctx context.Context, text string) *pingRun {
	run := new(pingRun)
	label, address, labelled := strings.Cut(text, "=")
	if !labelled || isUnix(text) || strings.Contains(label, ":/") {
		label, address = "", text
	}
	if address, run.err = c.withPort(address); run.err != nil {
		return run
	}
	run.udp = !c.TCP && !c.streamsOnly(address)
	run.target = c.target(label, address, run.udp)
	switch {
	case c.IRTT && isUnix(address):
		run.err = usagef("--irtt cannot run over a Unix socket")
		return run
	case c.IRTT && !run.udp:
		run.err = usagef("--irtt needs UDP, and WebSocket, --exec and HTTP CONNECT carry streams only")
		return run
	case c.IRTT:
		address = hostport.WithPort(address, irtt.DefaultPort)
	}
	c.QUICConnections = c.QUICConnections || c.QUIC // or the server would reserve streams for it
	if run.dialer, run.err = c.dialer(ctx, address, run.udp || c.UDP); run.err != nil {
		return run
	}
	// The dialer's name has the route, and none of a URL's secrets.
	if name := fmt.Sprint(run.dialer); isWeb(address) || address == "" {
		run.target.Address = name
	} else if !c.isDirect() {
		run.target.Route = name
	}
	return run
}

func (c *pingCmd) target(label, address string, udp bool) report.PingTarget {
	target := report.PingTarget{Address: address, Label: label, Protocol: "spt1", Settings: report.PingSettings{
		Mode: speedtest.TCP, Interval: c.Interval, Length: c.Length.int(), DSCP: int(c.DSCP),
	}}
	target.Client, _ = os.Hostname() // if that fails, it is unknown
	if udp {
		target.Settings.Mode = speedtest.UDP
	}
	if c.IRTT {
		target.Protocol = "irtt"
	}
	return target
}

// probe runs one target. An interrupt is the usual end of a run, and is a
// failure only if nothing had answered.
func (c *pingCmd) probe(ctx context.Context, con *console, cfg speedtest.PingConfig, run *pingRun) {
	start := time.Now()
	switch {
	case run.err != nil:
		return
	case c.IRTT:
		run.summary, run.err = c.pingIRTT(ctx, con, cfg, run.target, run.dialer)
	default:
		run.summary, run.err = speedtest.Ping(ctx, cfg, run.dialer)
	}
	if run.err != nil && ctx.Err() != nil {
		if run.err = nil; run.summary.Received == 0 {
			run.err = fmt.Errorf("no reply from %s in %v", run.target.Address, time.Since(start).Round(time.Millisecond))
		}
	}
}

// results returns those of the runs, in the order of the command line, and what failed.
func (c *pingCmd) results(runs []*pingRun, start time.Time) (results []report.PingResult, err error) {
	var failures []error
	var remedy error
	for _, run := range runs {
		if exitCode(run.err) == exitUsage {
			return nil, run.err
		}
		res := report.PingResult{PingTarget: run.target, Success: run.err == nil, Latency: run.summary}
		if res.Start, res.Intervals = run.probes.Timeline(); res.Start.IsZero() {
			res.Start = start
		}
		if run.err != nil {
			res.Error, failures = run.err.Error(), append(failures, run.err)
		}
		if run.summary.Sent == 0 {
			remedy = cmp.Or(remedy, c.remedy(run))
		}
		results = append(results, res)
	}
	if len(failures) > 0 && len(runs) > 1 {
		return results, errors.Join(fmt.Errorf("%d of %d targets failed", len(failures), len(runs)), remedy)
	}
	return results, errors.Join(append(failures, remedy)...)
}

// remedy names what may mend a run that never started, or is nil.
func (c *pingCmd) remedy(run *pingRun) error {
	if errors.As(run.err, new(*irtt.RestrictedError)) {
		return errors.New("--loose accepts a server's changes")
	}
	if c.IRTT && sock.IsRefused(run.err) && !errors.As(run.err, new(*proxy.Error)) {
		return errors.New(`start "irtt server" or "speedtest serve --irtt" there, or leave out --irtt`)
	}
	// What is said of UDP concerns the flags of our own server.
	return c.dialFlags.remedy(run.err, run.udp && !c.IRTT)
}
