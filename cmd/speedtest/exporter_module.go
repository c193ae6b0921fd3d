package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/speedtest/speedtest/exporter"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/transport"
)

// trialTarget stands in for a request's target while a module is checked. It is never dialled.
const trialTarget = "localhost:" + hostport.DefaultPort

var errModuleAddress = errors.New("the target comes from each request, so the only address that a module takes is like wss://%h:%p/PATH")

// moduleFlags describe one kind of the exporter's modules.
type moduleFlags interface {
	// module finds mistakes now, not at the first scrape.
	module(ctx context.Context, parsed *kong.Context) (exporter.Module, *routeFlags, error)
}

// parseModule reads the flags of run, or "ping" and its flags, that describe a test and its
// transport. They may include a WebSocket URL with %h and %p in place of the target.
func parseModule(ctx context.Context, line string) (exporter.Module, *routeFlags, error) {
	args, err := splitWords(line, "")
	if err != nil {
		return exporter.Module{}, nil, err
	}
	var flags moduleFlags = new(runModuleFlags)
	if len(args) > 0 && args[0] == "ping" {
		flags, args = new(pingModuleFlags), args[1:]
	}
	parsed, err := kong.Must(flags, durationFlags(), kong.NoDefaultHelp()).Parse(args)
	if err != nil {
		return exporter.Module{}, nil, hideCredentials(err, args...)
	}
	module, route, err := flags.module(ctx, parsed)
	if err != nil {
		return module, nil, err
	}
	if err := module.Validate(); err != nil {
		return module, nil, errors.New(explain(err, parsed.Flags()))
	}
	return module, route, nil
}

// A moduleURL is empty, or a WebSocket URL that lacks its host and port.
type moduleURL string

func (u moduleURL) check() error {
	if url := string(u); url != "" && (!isWeb(url) || !strings.Contains(url, "%h") || checkNoCredentials(url) != nil) {
		return errModuleAddress
	}
	return nil
}

// address returns what to dial for a "host:port". An IPv6 host keeps its brackets.
func (u moduleURL) address(target string) string {
	if u == "" {
		return target
	}
	colon := strings.LastIndex(target, ":")
	return strings.NewReplacer("%h", target[:colon], "%p", target[colon+1:]).Replace(string(u))
}

type runModuleFlags struct {
	URL    moduleURL `arg:"" optional:""`
	IPerf3 bool      `name:"iperf3"`
	testFlags
	dialFlags
}

func (f *runModuleFlags) module(ctx context.Context, _ *kong.Context) (module exporter.Module, _ *routeFlags, err error) {
	if err := f.URL.check(); err != nil {
		return module, nil, err
	}
	if f.endless() {
		return module, nil, errors.New("--time: a module's test needs an end")
	}
	if module.Config, err = f.config(); err != nil {
		return module, nil, err
	}
	module.IPerf3, f.iperf3 = f.IPerf3, f.IPerf3
	module.Dialer = f.dialerOf(false)
	if f.IPerf3 {
		module.DataDialer = f.dialerOf(true)
	}
	_, err = module.Dialer(ctx, trialTarget)
	return module, &f.routeFlags, cmp.Or(err, f.checkWorkload(module.Config.Workload))
}

// dialerOf takes one of iperf3's two dialers, or the only one of another test.
func (f *runModuleFlags) dialerOf(data bool) func(context.Context, string) (transport.Dialer, error) {
	return func(ctx context.Context, target string) (transport.Dialer, error) {
		dialer, err := f.dialer(ctx, f.URL.address(target), f.UDP)
		switch both, isIPerf3 := dialer.(*iperf.Client); {
		case isIPerf3 && data:
			return both.Data, err
		case isIPerf3:
			return both.Control, err
		}
		return dialer, err
	}
}

type pingModuleFlags struct{ pingCmd }

// Validate takes the place of the subcommand's, which wants an address.
func (*pingModuleFlags) Validate() error { return nil }

func (f *pingModuleFlags) module(ctx context.Context, parsed *kong.Context) (module exporter.Module, _ *routeFlags, err error) {
	for _, given := range parsed.Path {
		if flag := given.Flag; flag != nil && (flag.Name == "no-test" || flag.Group == nil ||
			!slices.Contains([]string{"Probes", "IRTT", "Encryption", "Socket", "Route"}, flag.Group.Key)) {
			return module, nil, fmt.Errorf("--%s is for the ping subcommand, and does not apply to a module", flag.Name)
		}
	}
	url := moduleURL(strings.Join(f.Targets, ""))
	if len(f.Targets) > 1 || url.check() != nil {
		return module, nil, errModuleAddress
	}
	config, err := f.config()
	switch {
	case err != nil:
		return module, nil, err
	case config.Duration == 0:
		return module, nil, errors.New("a module's ping needs an end: give -t or -c")
	case f.IRTT:
		module.IRTT = new(f.irttConfig(config))
	default:
		module.Ping = &config
	}
	module.Dialer = func(ctx context.Context, target string) (transport.Dialer, error) {
		own := f.pingCmd // pings run at once, and prepare writes to its flags
		run := own.prepare(ctx, url.address(target))
		return run.dialer, run.err
	}
	return module, &f.routeFlags, f.prepare(ctx, url.address(trialTarget)).err
}
