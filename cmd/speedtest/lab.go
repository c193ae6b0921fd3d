package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab"
	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/report"
)

type labCmd struct {
	Scenario  []string `placeholder:"NAME" xor:"choice" help:"Run these scenarios."`
	All       bool     `xor:"choice" help:"Run every scenario."`
	List      bool     `xor:"choice" help:"List the scenarios."`
	Backend   string   `enum:"auto,netem,relay" default:"auto" placeholder:"NAME" help:"netem, relay, or auto for netem where the kernel has it."`
	Seed      uint64   `placeholder:"N" help:"Seed of the relay's loss and jitter."`
	NoIperf   bool     `name:"no-iperf3" help:"Do not run iperf3 beside the rate scenarios."`
	OutputDir string   `default:"target/interop-netem" placeholder:"DIR" help:"Where each run gets a folder (default target/interop-netem)."`

	Both          linkFlags `embed:"" group:"Your own link" set:"way=each way"`
	Up            linkFlags `embed:"" group:"Your own link" set:"way=from client to server" prefix:"up-"`
	Down          linkFlags `embed:"" group:"Your own link" set:"way=from server to client" prefix:"down-"`
	ServerCommand string    `group:"Your own link" placeholder:"COMMAND" help:"Shell command to run at 10.10.0.2, until the client ends."`
	ClientCommand string    `group:"Your own link" placeholder:"COMMAND" help:"Shell command to run at 10.10.0.1, once the server listens."`

	Clients    irttFlags      `embed:""`
	Tolerances toleranceFlags `embed:"" group:"Tolerances"`
}

func (*labCmd) Help() string {
	return `Joins two network namespaces by an impaired link, measures it, and judges the figures. Linux only.

Examples:

	speedtest lab --all
	speedtest lab --scenario symmetric-20ms
	speedtest lab --delay 30ms --up-rate 5M --down-loss 1%
	speedtest lab --rate 20M --server-command 'iperf3 -s' --client-command 'iperf3 -c 10.10.0.2'`
}

type linkFlags struct {
	Delay  *time.Duration  `placeholder:"TIME" help:"Delay ${way}, such as 20ms."`
	Jitter *time.Duration  `placeholder:"TIME" help:"Most by which the delay varies, ${way}."`
	Loss   *percentage     `placeholder:"PERCENT" help:"Loss ${way}."`
	Rate   *speedtest.Rate `placeholder:"RATE" help:"Bits per second ${way}, headers included."`
	Queue  *time.Duration  `placeholder:"TIME" help:"Queue at that rate, ${way} (default 50ms)."`
}

// link returns one direction, taking from both what f does not set.
func (f linkFlags) link(both linkFlags) testbed.Link {
	link := testbed.Link{
		Delay: orZero(cmp.Or(f.Delay, both.Delay)), Jitter: orZero(cmp.Or(f.Jitter, both.Jitter)),
		Loss: float64(orZero(cmp.Or(f.Loss, both.Loss))), Rate: orZero(cmp.Or(f.Rate, both.Rate)),
	}
	if link.Rate == speedtest.Unlimited {
		link.Rate = 0
	}
	if link.Rate > 0 {
		link.Queue = *cmp.Or(f.Queue, both.Queue, new(50*time.Millisecond))
	}
	return link
}

type toleranceFlags struct {
	MeanAbs       *uint32     `name:"mean-abs-tolerance-us" placeholder:"MICROSECONDS" help:"The clients' mean RTTs may differ by this (default 2000),"`
	MeanPct       *float64    `name:"mean-pct-tolerance" placeholder:"SHARE" help:"or by this share of the link's RTT (default 0.05)."`
	JitterMeanAbs *uint32     `name:"jitter-mean-abs-tolerance-us" placeholder:"MICROSECONDS" help:"The same with jitter (default 8000),"`
	JitterMeanPct *float64    `name:"jitter-mean-pct-tolerance" placeholder:"SHARE" help:"or this share (default 0.1)."`
	LossWarning   *percentage `name:"loss-rate-warning-pct" placeholder:"PERCENT" help:"Warn if their losses differ by more (default 10)."`
	Loss          *percentage `name:"unexpected-loss-pct" placeholder:"PERCENT" help:"Most loss on a link without any (default 0.5)."`
	Link          *uint32     `name:"link-tolerance-us" placeholder:"MICROSECONDS" help:"A median RTT may exceed the link's by this (default 4000)."`
	Rate          *percentage `name:"rate-tolerance-pct" placeholder:"PERCENT" help:"A rate may fall short of the link's by this (default 5, or 3 in the untuned scenarios)."`
}

func (f toleranceFlags) Validate() error {
	for _, share := range []float64{orZero(f.MeanPct), orZero(f.JitterMeanPct)} {
		if !(share >= 0 && share <= 1) {
			return fmt.Errorf("--mean-pct-tolerance and --jitter-mean-pct-tolerance are shares from 0 to 1, such as 0.08, not %v", share)
		}
	}
	return nil
}

func (f toleranceFlags) policy() lab.Policy {
	p := lab.DefaultPolicy()
	for field, flag := range map[*time.Duration]*uint32{&p.Mean: f.MeanAbs, &p.JitterMean: f.JitterMeanAbs, &p.Link: f.Link} {
		if flag != nil {
			*field = time.Duration(*flag) * time.Microsecond
		}
	}
	for field, flag := range map[*float64]*float64{
		&p.MeanShare: f.MeanPct, &p.JitterMeanShare: f.JitterMeanPct,
		&p.LossWarning: (*float64)(f.LossWarning), &p.UnexpectedLoss: (*float64)(f.Loss),
		&p.RateShare: (*float64)(f.Rate), &p.UntunedRateShare: (*float64)(f.Rate),
	} {
		*field = *cmp.Or(flag, field)
	}
	return p
}

func (c *labCmd) scenarios() ([]lab.Scenario, error) {
	own := cmp.Or(c.Both, c.Up, c.Down) != linkFlags{} || c.ServerCommand+c.ClientCommand != ""
	switch builtIn := c.All || c.List || c.Scenario != nil; {
	case builtIn == own:
		return nil, errors.New(`give either scenarios (--all, --scenario NAME) or your own link (--delay, --loss, --rate...); see "speedtest lab --help"`)
	case builtIn && cmp.Or(c.Clients.Duration, c.Clients.Interval) != nil:
		return nil, errors.New("--duration and --interval are for your own link; each scenario has its own")
	case c.Scenario != nil:
		return lab.Named(c.Scenario)
	case builtIn:
		return lab.Scenarios(), nil
	}
	up, down := c.Up.link(c.Both), c.Down.link(c.Both)
	if err := up.Validate(); err != nil {
		return nil, fmt.Errorf("the link up: %w", err)
	}
	if err := down.Validate(); err != nil {
		return nil, fmt.Errorf("the link down: %w", err)
	}
	switch {
	case cmp.Or(c.Both.Queue, c.Up.Queue, c.Down.Queue) != nil && up.Rate+down.Rate == 0:
		return nil, errors.New("--queue needs a rate")
	case c.ClientCommand != "":
		return []lab.Scenario{lab.Commands(up, down, c.ServerCommand, c.ClientCommand)}, nil
	case c.ServerCommand != "":
		return nil, errors.New("--server-command needs --client-command")
	}
	duration, interval := c.Clients.schedule()
	return lab.OnLink(up, down, duration, interval), nil
}

func (c *labCmd) Run(ctx context.Context, con *console) error {
	scenarios, err := c.scenarios()
	if err != nil {
		return usageError{err}
	}
	if c.List {
		fmt.Fprint(con.stdout, lab.List(scenarios))
		return nil
	}
	ctx, confined := testbed.Confined(ctx)
	if !confined {
		code, err := testbed.Confine(ctx, con.stdout, con.stderr)
		if err != nil {
			return usageError{err}
		}
		os.Exit(code) // the confined copy has printed everything
	}

	l, err := c.prepare(ctx, con, scenarios)
	if err != nil {
		return usageError{err}
	}
	con.notef("back end %s; keeping the output in %s", l.Backend, l.Folder)
	outcome, err := l.Run(ctx, scenarios)
	if err != nil {
		return usageError{err}
	}
	fmt.Fprint(con.stdout, "\n", outcome.Summary())
	return outcome.Err()
}

func (c *labCmd) prepare(ctx context.Context, con *console, scenarios []lab.Scenario) (l *lab.Lab, err error) {
	l = &lab.Lab{Backend: testbed.Backend(c.Backend), Seed: c.Seed, Policy: c.Tolerances.policy(), Output: con.stdout}
	l.OnResult = func(result *lab.Result) {
		fmt.Fprintln(con.stdout, result.Verdict, result.Name)
		for _, check := range result.Checks {
			if check.Verdict != lab.Pass {
				fmt.Fprintf(con.stdout, "     %s %s: %s\n", check.Verdict, check.Rule, report.Printable(check.Detail))
			}
		}
	}
	if slices.ContainsFunc(scenarios, lab.NeedsUpstream) {
		if l.Upstream, err = compare.FindUpstream(ctx, c.Clients.UpstreamIRTT); err != nil {
			return nil, err
		}
	}
	if path, err := exec.LookPath("iperf3"); err == nil && !c.NoIperf {
		l.Iperf = path
	}
	if l.Self, err = os.Executable(); err != nil {
		return nil, err
	}
	if c.Backend == "auto" {
		if l.Backend, err = testbed.Choose(); err != nil {
			return nil, err
		}
	}
	if l.Folder, err = artifact.NewFolder(c.OutputDir); err != nil {
		return nil, fmt.Errorf("--output-dir: %w", err)
	}
	return l, nil
}
