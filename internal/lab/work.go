package lab

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/speedtest/speedtest/internal/lab/artifact"
	"github.com/speedtest/speedtest/internal/lab/compare"
	"github.com/speedtest/speedtest/internal/lab/program"
)

// A schedule says when probes are sent.
type schedule struct{ duration, interval time.Duration }

func (s schedule) String() string { return fmt.Sprintf("every %v for %v", s.interval, s.duration) }

func (s schedule) clients(t *trial) compare.Options {
	return compare.Options{
		Upstream: t.Upstream, Self: t.Self, Enter: t.bed.Client.Enter,
		Duration: s.duration, Interval: s.interval, LongestRTT: t.longestRTT(),
	}
}

// irttProbes runs both IRTT clients at once.
type irttProbes struct {
	schedule
	ourServer bool
}

func (w irttProbes) String() string {
	if w.ourServer {
		return fmt.Sprintf("both IRTT clients, our server, %v", w.schedule)
	}
	return fmt.Sprintf("both IRTT clients, irtt's server, %v", w.schedule)
}

func (w irttProbes) measure(ctx context.Context, t *trial) (err error) {
	address := serverAddress(irttPort)
	if w.ourServer {
		err = t.serveOurs(ctx, irttPort, "--irtt", address)
	} else {
		err = t.serve(ctx, filepath.Join(t.Folder, "server"), irttPort, t.Upstream.ServerArgs(address)...)
	}
	if err != nil {
		return err
	}
	folder, err := artifact.NewFolder(t.log("comparison"))
	if err != nil {
		return err
	}
	c, err := w.clients(t).Case(ctx, address, folder)
	if err := errors.Join(err, t.count(ctx)); err != nil {
		return err
	}
	t.result.Comparison = c
	t.result.Checks = t.Policy.judgeComparison(t.Scenario, c, t.result.Link)
	return nil
}

// nativeProbes runs our own protocol's probes, over UDP.
type nativeProbes struct{ schedule }

func (w nativeProbes) String() string { return fmt.Sprintf("native UDP probes %v", w.schedule) }

func (w nativeProbes) measure(ctx context.Context, t *trial) error {
	if err := t.serveOurs(ctx, nativePort); err != nil {
		return err
	}
	run := w.clients(t).Ping(ctx, serverAddress(nativePort), t.log("ours"), "-u")
	if err := t.count(ctx); err != nil {
		return err
	}
	t.result.Probes = &run
	t.result.Checks = t.Policy.judgeProbes(t.Scenario, t.result.Link, run)
	return nil
}

// commands are a user's own.
type commands struct{ server, client string }

func (w commands) String() string { return w.client }

func (w commands) measure(ctx context.Context, t *trial) error {
	if w.server != "" {
		if err := t.serve(ctx, t.log("server"), 0, "sh", "-c", w.server); err != nil {
			return err
		}
	}
	client, err := program.Start(ctx, program.Spec{Args: []string{"sh", "-c", w.client}, Log: t.log("client"), Enter: t.bed.Client.Enter, Echo: t.Output})
	if err != nil {
		return err
	}
	code, _ := client.Wait() // its output has been shown
	t.result.Checks.require(code == 0, "exit", "the client command exited with %d", code)
	return t.count(ctx)
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
