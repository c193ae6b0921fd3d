package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

// versusDirect is the baseline that is the same server without --proxy or --exec.
const versusDirect = "direct"

// versusFlags turn run into a comparison of two paths.
type versusFlags struct {
	Versus routeText `placeholder:"ADDRESS" help:"Compare with another server, or with \"direct\": this one without --proxy or --exec."`
	Rounds *int      `placeholder:"N" field:"Rounds" help:"Runs on each path, which share -t and -n (default 12)."`
}

// comparing reports whether a flag asks for a comparison.
func (f versusFlags) comparing() bool { return f != versusFlags{} }

// compare runs a comparison and prints it. As with a test, a program gets a result
// whatever goes wrong, and a person gets one only if a round was run.
func (c *runCmd) compare(ctx context.Context, con *console) error {
	defer c.awaitCommands()
	ctx = untilHangup(ctx)
	var baseline, candidate transport.Dialer
	config, err := c.compareConfig(con)
	if err == nil {
		// The dialers outlive an interrupt, so that the client can tell the server.
		baseline, candidate, err = c.comparedDialers(context.WithoutCancel(ctx), con)
	}
	if err == nil && !c.JSON {
		fmt.Fprintf(con.stdout, "Comparing %s\nwith the baseline %s\n", report.Printable(fmt.Sprint(candidate)), report.Printable(fmt.Sprint(baseline)))
		config.OnRound = func(sofar *survey.Comparison) { _ = report.ComparisonRound(con.stdout, sofar) } // the last write gives any error
	}

	res := &survey.Comparison{Schema: speedtest.Schema, Kind: survey.ComparisonKind, Start: time.Now()}
	if err == nil {
		res, err = survey.Compare(ctx, config, baseline, candidate)
	}
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	errs := []error{err}
	if err != nil {
		res.Error = explain(err, con.flags)
	}
	if len(res.Rounds) == 0 {
		errs = append(errs, c.remedy(err, c.UDP && !c.streamsOnly(c.Address)))
	} else if !c.JSON {
		fmt.Fprintln(con.stdout)
	}
	if len(res.Rounds) > 0 || c.JSON {
		errs = append(errs, c.printComparison(con.stdout, res))
	}
	return errors.Join(errs...)
}

func (c *runCmd) compareConfig(con *console) (config survey.CompareConfig, err error) {
	switch {
	case c.Versus == "":
		return config, usagef("--rounds needs --versus")
	case isZero(c.Rounds):
		return config, usagef("--rounds: 0 is not between %d and %d", survey.MinCompareRounds, survey.MaxCompareRounds)
	case c.endless():
		return config, usagef("--time: a comparison needs an end")
	case c.IPerf3:
		return config, usagef("--iperf3: a comparison needs speedtest's own protocol at both servers")
	case c.baselineFlags != baselineFlags{}:
		return config, usagef("--baseline and --max-regression judge one test against saved ones, and not a comparison")
	case c.Interval != nil:
		return config, usagef("--interval does not apply to a comparison, which reports each round")
	}
	if err := checkComparisonFlags(c.outputFlags, c.gateFlags); err != nil {
		return config, err
	}
	// --timeout is for one run, so the comparison checks it against that run's length.
	flags := c.testFlags
	if flags.Time == nil && flags.Bytes == nil {
		flags.Time = new(time.Second)
	} else if flags.Time != nil && *flags.Time > 0 {
		flags.Time = new(max(*flags.Time/time.Duration(max(cmp.Or(orZero(c.Rounds), survey.DefaultCompareRounds), 1)), 1))
	}
	if config.Test, err = flags.config(); err != nil {
		return config, err
	}
	config.Test.Duration, config.Rounds = orZero(c.Time), orZero(c.Rounds)
	if c.Debug {
		config.Test.Logger = con.logger(slog.LevelDebug)
	}
	return config, cmp.Or(c.checkWorkload(config.Test.Workload), config.Validate())
}

// checkComparisonFlags refuses, by name, each flag that is for a single test's result.
func checkComparisonFlags(output outputFlags, gates gateFlags) error {
	const (
		forOutput = "a comparison prints text, or JSON with -J"
		forGates  = "a comparison's short runs without fast paths are not what a bound should judge; test the one path by itself"
	)
	for _, flag := range []struct {
		given        bool
		name, reason string
	}{
		{output.JSONLines, "--json-lines", forOutput},
		{output.CSV, "--csv", forOutput},
		{output.PerStream, "--per-stream", forOutput},
		{output.HTML != "", "--html", forOutput},
		{gates.MinRate != 0, "--min-rate", forGates},
		{gates.MinPerSecond != nil, "--min-per-second", forGates},
		{gates.MaxLoss != nil, "--max-loss", forGates},
		{gates.MaxP99 != 0, "--max-p99", forGates},
	} {
		if flag.given {
			return usagef("%s: %s", flag.name, flag.reason)
		}
	}
	return nil
}

// comparedDialers gives both paths every flag, but for the route of a direct baseline.
func (c *runCmd) comparedDialers(ctx context.Context, con *console) (baseline, candidate transport.Dialer, err error) {
	switch {
	case c.Address == "":
		return nil, nil, usagef("--versus needs the server's address, even with --exec")
	case c.Versus == versusDirect && c.isDirect():
		return nil, nil, usagef("--versus direct needs --proxy or --exec, or both paths would be direct")
	}
	address, err := c.withPort(c.Address)
	if err != nil {
		return nil, nil, err
	}
	if candidate, err = c.dialer(ctx, address, c.UDP); err != nil {
		return nil, nil, err
	}
	if !isUnix(address) {
		c.noteUnusedProxy(con, "this comparison")
	}
	flags := c.dialFlags
	if c.Versus == versusDirect {
		flags.routeFlags = routeFlags{}
	} else {
		address, err = c.withPort(string(c.Versus))
	}
	if err == nil {
		baseline, err = flags.dialer(ctx, address, c.UDP)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("--versus: %w", err)
	}
	return baseline, candidate, nil
}

func (f outputFlags) printComparison(w io.Writer, res *survey.Comparison) error {
	if !f.JSON {
		return report.Comparison(w, res)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(res)
}

// showComparison prints one that was saved.
func (c *reportCmd) showComparison(con *console, res *survey.Comparison) error {
	if c.Intervals {
		return usagef("--intervals: a comparison has rounds, which -J lists")
	}
	if err := checkComparisonFlags(c.outputFlags, c.gateFlags); err != nil {
		return err
	}
	return c.printComparison(con.stdout, res)
}
