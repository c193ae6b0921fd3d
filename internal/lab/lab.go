// Package lab measures links whose truth is known, with our command and with
// upstream's irtt, and judges the figures. docs/lab.md gives the rules.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/internal/measure"
)

// A Lab runs scenarios, each on a testbed of its own.
type Lab struct {
	Backend testbed.Backend
	Seed    uint64
	Policy  Policy

	// Self is the path of the speedtest command, and Iperf that of iperf3, if it
	// is to run. Upstream is needed if [NeedsUpstream] says so.
	Self, Iperf string
	Upstream    compare.Upstream

	// Folder, which must exist, gets the artifacts.
	Folder string
	// Output gets what a user's client command prints.
	Output io.Writer
	// OnResult is called as each scenario ends.
	OnResult func(*Result)
}

// NeedsUpstream reports whether a scenario runs irtt.
func NeedsUpstream(s Scenario) bool {
	_, needs := s.work.(irttProbes)
	return needs
}

// Run runs the scenarios in turn, until ctx ends or one cannot be set up, which
// is its only error. It saves and returns a report of those that finished.
func (l *Lab) Run(ctx context.Context, scenarios []Scenario) (*Report, error) {
	report := &Report{Backend: l.Backend, Seed: l.Seed, Policy: l.Policy, UpstreamVersion: l.Upstream.Version, Planned: len(scenarios)}
	var failure error
	for _, scenario := range scenarios {
		result, err := l.run(ctx, scenario)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			failure = fmt.Errorf("setting up %s: %w", scenario.Name, err)
			break
		}
		report.Results = append(report.Results, result)
		l.OnResult(result)
	}
	return report, errors.Join(failure, artifact.Save(l.Folder, "netem-summary.json", report, report.Summary()))
}

func (l *Lab) run(ctx context.Context, s Scenario) (*Result, error) {
	t := &trial{Lab: l, Scenario: s, folder: filepath.Join(l.Folder, s.Name)}
	t.result = &Result{Name: s.Name, Work: s.String(), Backend: l.Backend, Up: s.Up, Down: s.Down}
	if err := os.Mkdir(t.folder, 0o777); err != nil {
		return nil, err
	}
	var err error
	if t.bed, err = testbed.New(testbed.Config{Backend: l.Backend, Up: s.Up, Down: s.Down, Seed: l.Seed}); err != nil {
		return nil, err
	}
	defer t.close()
	if err := s.work.measure(ctx, t); err != nil {
		return nil, err
	}
	t.result.Verdict = t.result.Checks.verdict()
	return t.result, artifact.Save(t.folder, "netem-summary.json", t.result, t.result.Summary())
}

// Work is what a scenario runs. It fills in the trial's result.
type work interface {
	fmt.Stringer
	measure(context.Context, *trial) error
}

// A trial is one scenario being run.
type trial struct {
	*Lab
	Scenario
	folder  string
	bed     *testbed.Testbed
	servers []*program.Process
	result  *Result
}

func (t *trial) close() {
	for _, server := range t.servers {
		server.Stop()
	}
	t.bed.Close()
}

func (t *trial) log(name string) string { return filepath.Join(t.folder, name) }

// The servers' usual ports.
const irttPort, nativePort, iperfPort = 2112, 9000, 5201

func serverAddress(port int) string { return net.JoinHostPort(testbed.ServerIP, strconv.Itoa(port)) }

// serve starts a server for the rest of the trial, and waits until it listens on
// the port, or on any if that is 0.
func (t *trial) serve(ctx context.Context, log string, port int, args ...string) error {
	server, err := program.Start(ctx, program.Spec{Args: args, Log: log, Enter: t.bed.Server.Enter})
	if err != nil {
		return err
	}
	t.servers = append(t.servers, server)
	return server.Await(func() bool { return ctx.Err() != nil || t.bed.Server.Listening(port) })
}

func (t *trial) serveOurs(ctx context.Context, port int, flags ...string) error {
	args := append([]string{t.Self, "serve", "--listen", serverAddress(nativePort)}, flags...)
	return t.serve(ctx, t.log("server"), port, args...)
}

// count lets the link empty, and then takes its counts.
func (t *trial) count(ctx context.Context) (err error) {
	_ = measure.Sleep(ctx, t.longestRTT()+100*ms)
	t.result.Link, err = t.bed.Counts()
	return err
}
