package main

import (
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
	return `Runs the file's clients and servers. See docs/waterwall.md for the nodes and their settings.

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
	_, err = list.Run(ctx, options)
	if errors.As(err, new(*waterwall.Error)) {
		return usageError{err}
	}
	return err
}
