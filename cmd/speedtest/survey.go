package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
)

type surveyCmd struct {
	Address string `arg:"" optional:"" help:"The server, as for run."`
	portFlag

	Time           *time.Duration `group:"Survey" short:"t" aliases:"duration" placeholder:"TIME" field:"Duration" help:"Length of each of the three loads (default 5)."`
	Parallel       *int           `group:"Survey" short:"P" aliases:"streams" placeholder:"N" field:"Streams" help:"Number of streams in each load (default 8)."`
	MaxBytes       *byteSize      `group:"Survey" short:"n" placeholder:"SIZE" field:"MaxBytes" help:"Use at most this much traffic in all, such as 100M."`
	ConnectTimeout timeout        `group:"Survey" placeholder:"TIME" field:"ConnectTimeout" help:"Limit on each dial and handshake (default 10)."`
	keyFlags       `group:"Survey"`

	JSON bool   `group:"Output" short:"J" help:"Print one JSON result, also on failure."`
	HTML string `group:"Output" placeholder:"FILE" help:"Also write a web page with charts."`

	MinRate         gateRate `group:"Gates" placeholder:"RATE" help:"Fail if the download or the upload is slower, such as 90M."`
	MaxP99          gateTime `group:"Gates" name:"max-p99" placeholder:"TIME" help:"Fail if the 99th percentile of latency under a load is higher, such as 50ms."`
	surveyGateFlags `group:"Gates"`

	dialFlags
}

func (*surveyCmd) Help() string {
	return `In about 30 seconds, it measures idle latency, the largest datagram, download, upload and both with latency under load, and UDP capacity. Then it says what limits the path.

Examples:

	speedtest survey HOST
	speedtest survey HOST --html survey.html
	speedtest survey HOST --max-bytes 100M      # on a metered link
	speedtest survey HOST -J --min-download 90M --max-added 30ms >survey.json`
}

// Validate is called by the parser.
func (c *surveyCmd) Validate() error { return c.needAddress(c.Address != "", c.portFlag) }

// Run gives a program a result whatever goes wrong, as run does.
func (c *surveyCmd) Run(ctx context.Context, con *console) error {
	defer c.awaitCommands()
	ctx = untilHangup(ctx)
	config, err := c.config()
	var html page
	if err == nil {
		html, err = openPage(c.HTML, fileAt(c.KeyFile), fileAt(c.CA), fileAt(c.ProxyCA), fileAt(c.ProxyPasswordFile))
	}
	var path survey.Path
	if err == nil {
		// The dialers outlive an interrupt, so that the client can tell the server.
		path, err = c.path(context.WithoutCancel(ctx), con)
	}
	res := &survey.Result{Schema: survey.Schema, Kind: survey.Kind, Start: time.Now()}
	text := report.NewSurveyText(con.stdout, con.terminalWidth())
	if err == nil {
		if !c.JSON {
			fmt.Fprintln(con.stdout, "Surveying", report.Printable(fmt.Sprint(path.Streams)))
			config.OnStart, config.OnInterval, config.OnStep = text.Start, text.Interval, text.Step
		}
		res, err = survey.Run(ctx, config, path)
	}
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		res.Error = explain(err, con.flags)
	}

	errs, ran := []error{err, c.remedy(err, false)}, len(res.Steps) > 0
	if ran {
		errs = append(errs, c.judge(res, c.MinRate, c.MaxP99))
	}
	if c.JSON {
		errs = append(errs, report.SurveyJSON(con.stdout, res))
	} else if ran {
		errs = append(errs, text.Finish(res))
	}
	if res.Verdict != nil {
		errs = append(errs, html.writeSurvey(res))
	}
	return errors.Join(errs...)
}

// config refuses only the zeros that a Config would take to mean the default.
func (c *surveyCmd) config() (config survey.Config, err error) {
	for flag, zero := range map[string]bool{"--time": isZero(c.Time), "--parallel": isZero(c.Parallel), "--max-bytes": isZero(c.MaxBytes)} {
		if zero {
			return config, usagef("%s: must be greater than 0", flag)
		}
	}
	config = survey.Config{Duration: orZero(c.Time), Streams: orZero(c.Parallel), MaxBytes: int64(orZero(c.MaxBytes)), ConnectTimeout: c.ConnectTimeout.Duration}
	config.Key, err = c.key()
	return config, errors.Join(err, c.ConnectTimeout.check("--connect-timeout", 0), config.Validate())
}

func (c *surveyCmd) path(ctx context.Context, con *console) (path survey.Path, err error) {
	address, err := c.withPort(c.Address)
	if err != nil {
		return path, err
	}
	if !isUnix(address) {
		c.noteUnusedProxy(con, "this survey")
	}
	c.QUICConnections = c.QUICConnections || c.QUIC // streams that share a window do not fill a queue in time
	if path.Streams, err = c.dialer(ctx, address, false); err != nil || c.streamsOnly(address) {
		return path, err
	}
	forUDP := c.dialFlags
	forUDP.Nagle, forUDP.MSS = false, 0
	path.Datagrams, err = forUDP.dialer(ctx, address, true)
	return path, err
}
