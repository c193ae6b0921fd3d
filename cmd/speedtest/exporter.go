package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/speedtest/speedtest/exporter"
)

type exporterCmd struct {
	Listen string   `default:"127.0.0.1:9516" placeholder:"ADDR" help:"Where Prometheus scrapes (default 127.0.0.1:9516)."`
	Allow  []string `required:"" placeholder:"TARGET" field:"Allow" help:"A server that may be tested: HOST or CIDR, with :PORT unless it is the protocol's usual one. Repeatable."`
	Module []string `sep:"none" placeholder:"NAME=FLAGS" field:"Modules" help:"A named test: the flags of run, or the word ping and its flags. Repeatable. Without any, there are \"default=-t 5\" and \"ping=ping -t 2 -i 20ms\"."`
}

func (*exporterCmd) Help() string {
	return `Each request for /probe?target=HOST&module=NAME runs one test. Tests that send load take turns, and pings do not wait.

Examples:

	speedtest exporter --allow 10.0.0.0/24
	speedtest exporter --allow edge1 --allow edge2:9100 \
	    --module 'default=--bidir -t 5 --latency' \
	    --module 'voice=ping -t 5 -i 20ms -l 172 --dscp EF' \
	    --module 'iperf3=--iperf3 -R -t 5' \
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
	if c.Module == nil {
		c.Module = []string{"default=-t 5", "ping=ping -t 2 -i 20ms"}
	}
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
