package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/exporter"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/transport"
)

type exporterCmd struct {
	Listen string   `default:"127.0.0.1:9516" placeholder:"ADDR" help:"Where Prometheus scrapes (default 127.0.0.1:9516)."`
	Allow  []string `required:"" placeholder:"TARGET" field:"Allow" help:"A server that may be tested: HOST or CIDR, with :PORT unless it is 9000. Repeatable."`
	Module []string `default:"default=-t 5" sep:"none" placeholder:"NAME=FLAGS" field:"Modules" help:"A named test, in the flags of run. Repeatable. Without any, there is \"default=-t 5\"."`
}

func (*exporterCmd) Help() string {
	return `Each request for /probe?target=HOST&module=NAME runs one test, never while another is running.

Examples:

	speedtest exporter --allow 10.0.0.0/24
	speedtest exporter --allow edge1 --allow edge2:9100 \
	    --module 'default=--bidir -t 5 --latency' \
	    --module 'voice=-u -b 1M -l 200 --dscp EF -t 5' \
	    --module 'jump=--exec "ssh -W %h:%p jump" -t 5'`
}

const (
	// maxExporterConns lets the scrapes of many targets wait their turn.
	maxExporterConns = 128
	// exporterGrace is how long a cancelled test has to tell its server.
	exporterGrace = 3 * time.Second
)

func (c *exporterCmd) Run(interrupt context.Context, con *console) error {
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	service := con.service()
	service.onHangup(service.cannotReload)
	log := newLogger(service.stderr, service.gate(service.stderr, failureQuota))
	options := exporter.Options{Allow: c.Allow, Modules: map[string]exporter.Module{}, Logger: log}
	for _, definition := range c.Module {
		name, flags, ok := strings.Cut(definition, "=")
		if _, taken := options.Modules[name]; !ok || name == "" || strings.Contains(name, "://") || taken {
			return usageError{hideCredentials(fmt.Errorf("--module: %q is not NAME=FLAGS with a name of its own", definition), definition)}
		}
		module, route, err := parseModule(ctx, flags)
		if err != nil {
			return usagef("--module %s: %w", name, err)
		}
		route.noteUnusedProxy(con, "module "+name)
		options.Modules[name] = module
	}
	prober, err := exporter.NewProber(options)
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /probe", prober)
	mux.Handle("GET /metrics", metricsHandler(prober, service.collector()))
	web, address, err := serveHTTP(ctx, c.Listen, maxExporterConns, mux, stop)
	if err != nil {
		return usagef("--listen: %w", err)
	}
	defer web.Close()
	fmt.Fprintf(con.stdout, "Listening on %s (HTTP: /probe and /metrics)\n", address)

	if <-ctx.Done(); interrupt.Err() == nil {
		return context.Cause(ctx)
	}
	grace, cancel := context.WithTimeout(context.Background(), exporterGrace)
	defer cancel()
	_ = web.Shutdown(grace) // Close ends what is left
	return nil
}

// parseModule reads the flags of run that describe a test and its transport, and
// perhaps a WebSocket URL with %h and %p in place of the target's host and port.
func parseModule(ctx context.Context, line string) (module exporter.Module, _ *routeFlags, err error) {
	var flags struct {
		URL string `arg:"" optional:""`
		testFlags
		dialFlags
	}
	args, err := splitWords(line, "")
	if err != nil {
		return module, nil, err
	}
	parsed, err := kong.Must(&flags, durationFlags(), kong.NoDefaultHelp()).Parse(args)
	if err != nil {
		return module, nil, hideCredentials(err, args...)
	}
	if flags.URL != "" && (!isWeb(flags.URL) || !strings.Contains(flags.URL, "%h") || checkNoCredentials(flags.URL) != nil) {
		return module, nil, errors.New("the target comes from each request, so the only address that a module takes is like wss://%h:%p/PATH")
	}
	if flags.endless() {
		return module, nil, errors.New("--time: a module's test needs an end")
	}
	if module.Config, err = flags.config(); err != nil {
		return module, nil, err
	}
	module.Dialer = func(ctx context.Context, target string) (transport.Dialer, error) {
		if colon := strings.LastIndex(target, ":"); flags.URL != "" { // an IPv6 host keeps its brackets
			target = strings.NewReplacer("%h", target[:colon], "%p", target[colon+1:]).Replace(flags.URL)
		}
		return flags.dialer(ctx, target, flags.UDP)
	}

	// Find mistakes now, not at the first scrape. Nothing is dialled.
	dialer, err := module.Dialer(ctx, "localhost:"+hostport.DefaultPort)
	if err = cmp.Or(err, flags.checkWorkload(module.Config.Workload)); err != nil {
		return module, nil, err
	}
	if _, err := speedtest.NewClient(module.Config, dialer); err != nil {
		return module, nil, usagef("%s", explain(err, parsed.Flags()))
	}
	return module, &flags.routeFlags, nil
}
