package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
)

// irttFlags are shared by compare and lab.
type irttFlags struct {
	UpstreamIRTT string         `name:"upstream-irtt" default:"irtt" placeholder:"PATH" help:"The irtt program, 0.9.0 to 0.9.2 (default irtt)."`
	Duration     *time.Duration `short:"t" aliases:"time" placeholder:"TIME" help:"Send for this long (default 5)."`
	Interval     *time.Duration `short:"i" placeholder:"TIME" help:"Time between probes (default 100ms)."`
}

func (f irttFlags) schedule() (duration, interval time.Duration) {
	return *cmp.Or(f.Duration, new(5*time.Second)), *cmp.Or(f.Interval, new(100*time.Millisecond))
}

func (f irttFlags) Validate() error {
	if duration, interval := f.schedule(); interval < time.Millisecond || duration < interval || duration/interval > 100_000 {
		return errors.New("--interval must be at least 1ms, and --duration must hold from 1 to 100,000 of them")
	}
	return nil
}

type compareCmd struct {
	Targets   []string  `arg:"" optional:"" name:"addr" help:"IRTT servers, as HOST or HOST:PORT. With none, it starts one on loopback."`
	Target    []string  `placeholder:"ADDR" help:"The same as an argument."`
	Clients   irttFlags `embed:""`
	OutputDir string    `default:"target/interop-comparisons" placeholder:"DIR" help:"Where each run gets a folder (default target/interop-comparisons)."`
}

func (*compareCmd) Help() string {
	return `Examples:

	speedtest compare                         # against a local irtt server
	speedtest compare HOST -t 15 -i 250ms     # against your own`
}

func (c *compareCmd) Run(ctx context.Context, con *console) (err error) {
	targets := slices.Concat(c.Targets, c.Target)
	for _, target := range targets {
		if target == "" || strings.HasPrefix(target, "-") {
			return usagef("%q is not an address", target)
		}
	}
	var options compare.Options
	options.Duration, options.Interval = c.Clients.schedule()
	if options.Upstream, err = compare.FindUpstream(ctx, c.Clients.UpstreamIRTT); err != nil {
		return usageError{err}
	}
	if options.Self, err = os.Executable(); err != nil {
		return usageError{err}
	}
	folder, err := artifact.NewFolder(c.OutputDir)
	if err != nil {
		return usagef("--output-dir: %w", err)
	}
	ctx = untilHangup(ctx)
	outliveReaders()
	con.notef("keeping the output in %s", folder)

	var failures []error
	err = options.Cases(ctx, targets, folder, func(comparison *compare.Comparison) {
		fmt.Fprintln(con.stdout, comparison.Summary())
		failures = append(failures, comparison.Err())
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return usageError{err}
	}
	return errors.Join(failures...)
}
