package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/speedtest/speedtest/waterwall"
)

type chainCmd struct {
	File  string    `arg:"" help:"A WaterWall node list, in JSON."`
	Trust []network `placeholder:"CIDR" help:"Networks to which a WaterWall client's UDP download may go."`
	Check bool      `help:"Check the file, and start nothing."`

	limitFlags `group:"Limits of each SpeedTestServer"`
}

func (*chainCmd) Help() string {
	return `Runs the file's clients and servers. See docs/waterwall-nodes.md for the nodes and their settings.

Examples:

	speedtest chain client.json
	speedtest chain server.json --trust 192.0.2.0/24
	speedtest chain server.json --check`
}

func (c *chainCmd) Run(ctx context.Context, con *console) error {
	file, err := os.Open(c.File)
	if err != nil {
		return usageError{err}
	}
	list, err := waterwall.Parse(file, nil)
	file.Close()
	if err != nil {
		return usageError{err}
	}
	if c.Check {
		return nil
	}
	options := waterwall.Options{Output: con.stdout, Logger: con.logger(slog.LevelWarn), Limits: c.limits(), Trusted: prefixes(c.Trust)}
	if list.Listens() {
		service := con.service()
		service.onHangup(service.cannotReload)
		defer service.deliver(ctx) // the list's own clients may end the run
		options.Output, options.Logger = newChainOutput(service), service.log
		tendMemory(c.memory(), nil)
	} else {
		ctx = untilHangup(ctx)
	}
	_, err = list.Run(ctx, options)
	if errors.As(err, new(*waterwall.Error)) {
		return usageError{err}
	}
	return err
}

// A chainOutput bounds what a list that listens prints. Its JSON summaries have a
// gate of their own, so that intervals cannot crowd them out.
type chainOutput struct {
	out             *spool
	text, summaries func() bool
}

func newChainOutput(s *service) chainOutput {
	return chainOutput{s.stdout, s.gate(s.stdout, progressQuota), s.gate(s.stdout, progressQuota)}
}

func (o chainOutput) Write(lines []byte) (int, error) {
	for line := range bytes.Lines(lines) {
		if isSummary := line[0] == '{'; isSummary && o.summaries() || !isSummary && o.text() {
			_, _ = o.out.Write(line) // a spool does not fail
		}
	}
	return len(lines), nil
}
