package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/exporter"
)

type serveCmd struct {
	Listen  string    `default:":9000" placeholder:"ADDR" help:"HOST:PORT, :PORT, HOST or unix:PATH (default :9000). Port 0 picks a free one."`
	Metrics string    `placeholder:"ADDR" help:"Serve Prometheus metrics at http://ADDR/metrics."`
	Trust   []network `placeholder:"CIDR" field:"Trusted" help:"Networks to which a plain client's UDP download may go."`
	keyFlags
	OneOff      bool          `short:"1" help:"Serve one test, then exit with its outcome."`
	Grace       time.Duration `default:"30s" placeholder:"TIME" help:"After an interrupt, let tests run for this long (default 30)."`
	NoFastPaths bool          `help:"Use only ordinary reads and writes."`

	limitFlags      `group:"Limits"`
	irttServerFlags `group:"IRTT"`

	JSON     bool          `short:"J" xor:"log" aliases:"json-lines" group:"Output" help:"Print each line's result as a JSON line."`
	Quiet    bool          `short:"q" xor:"log" group:"Output" help:"Print no results."`
	Interval time.Duration `short:"i" xor:"log" placeholder:"TIME" field:"Interval" group:"Output" help:"Also print each line's progress, this often."`

	listenFlags
}

// limitFlags are nil for the server's default.
type limitFlags struct {
	MaxTime            *time.Duration  `aliases:"max-duration" placeholder:"TIME" field:"MaxDuration" help:"Longest test (default 1h)."`
	MaxTests           *int            `placeholder:"N" field:"MaxTests" help:"Tests at once; with 1, other clients are told that it is busy (default none)."`
	MaxLines           *int            `placeholder:"N" field:"MaxLines" help:"Lines at once; each stream is one (default 4096)."`
	MaxLinesPerAddress *int            `placeholder:"N" field:"MaxLinesPerAddress" help:"Lines at once from one address (default 1024)."`
	MaxSocketBuffers   *byteSize       `placeholder:"SIZE" field:"MaxSocketBuffers" help:"Total of the socket buffers that clients ask for (default 256M)."`
	MaxRate            *speedtest.Rate `placeholder:"RATE" field:"MaxRate" help:"Highest rate of a direction, over all streams (default none)."`
	MaxBytes           *byteSize       `placeholder:"SIZE" field:"MaxBytes" help:"Most payload in a direction of a test (default none)."`
}

// Validate refuses zero, which could be meant as "nothing" or as "no limit".
func (f limitFlags) Validate() error {
	for flag, bad := range map[string]bool{
		"--max-time": isZero(f.MaxTime), "--max-socket-buffers": isZero(f.MaxSocketBuffers),
		"--max-rate": isZero(f.MaxRate), "--max-bytes": isZero(f.MaxBytes),
		"--max-tests":             f.MaxTests != nil && *f.MaxTests < 1,
		"--max-lines":             f.MaxLines != nil && *f.MaxLines < 1,
		"--max-lines-per-address": f.MaxLinesPerAddress != nil && *f.MaxLinesPerAddress < 1,
	} {
		if bad {
			return usagef("%s: a limit must be above zero; leave the flag out for the default", flag)
		}
	}
	return nil
}

func (f limitFlags) limits() speedtest.Limits {
	return speedtest.Limits{
		MaxDuration: orZero(f.MaxTime), MaxTests: orZero(f.MaxTests), MaxLines: orZero(f.MaxLines), MaxLinesPerAddress: orZero(f.MaxLinesPerAddress),
		MaxSocketBuffers: int64(orZero(f.MaxSocketBuffers)), MaxRate: orZero(f.MaxRate), MaxBytes: int64(orZero(f.MaxBytes)),
	}
}

func (*serveCmd) Help() string {
	return `A request over a limit is refused with the reason. The first interrupt lets running tests finish, and the second ends them.

Examples:

	speedtest serve
	speedtest serve --listen 127.0.0.1:0 --one-off
	speedtest serve --tls --quic --key-file /etc/speedtest/key
	speedtest serve --max-time 60 --max-rate 1G --metrics 127.0.0.1:9001`
}

// errServed stops a one-off server whose test succeeded.
var errServed = errors.New("the one test was served")

func (c *serveCmd) Run(interrupt context.Context, con *console) error {
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	server, err := c.server(con, stop)
	if err != nil {
		return err
	}
	defer server.Close()
	end, err := c.listen(ctx, c.Listen)
	if err != nil {
		return err
	}
	defer end.close()

	announce := con.stdout
	if c.JSON {
		announce = con.stderr
	}
	if c.Metrics != "" {
		mux := http.NewServeMux()
		mux.Handle("GET /metrics", metricsHandler(exporter.ServerCollector(server)))
		web, address, err := serveHTTP(context.WithoutCancel(ctx), c.Metrics, mux, stop)
		if err != nil {
			return usagef("--metrics: %w", err)
		}
		defer web.Close()
		fmt.Fprintf(announce, "Metrics at http://%s/metrics\n", address)
	}
	endIRTT, err := c.serveIRTT(ctx, announce, c.socket(), server.Key, stop)
	if err != nil {
		return err
	}
	defer endIRTT()
	if end.fingerprint != "" {
		fmt.Fprintf(announce, "Fingerprint %s\n", end.fingerprint)
	}
	access := "open to all"
	if server.Key != nil {
		access = "key required"
	}
	// This comes last, so that a script can wait for it.
	fmt.Fprintf(announce, "Listening on %s (%s, %s)\n", end.address, end.protocols, access)
	end.serve(server, stop)

	<-ctx.Done()
	c.shutDown(con, server, interrupt.Err() != nil)
	if err := context.Cause(ctx); interrupt.Err() == nil && !errors.Is(err, errServed) {
		return err
	}
	return nil
}

// server makes the server that the flags describe. A one-off server calls stop
// when its test is over.
func (c *serveCmd) server(con *console, stop func(error)) (*speedtest.Server, error) {
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	log := &serverLog{con: con, json: c.JSON, quiet: c.Quiet}
	server := &speedtest.Server{
		Limits: c.limits(), Trusted: prefixes(c.Trust), Key: key, NoFastPaths: c.NoFastPaths,
		OnResult: log.result, Logger: con.logger(slog.LevelWarn),
	}
	if c.Interval > 0 {
		server.Interval, server.OnInterval = c.Interval, log.interval
	}
	if c.OneOff {
		once := new(oneOff)
		server.Admit = once.admit
		server.OnResult = func(req *speedtest.Request, res *speedtest.Result) {
			once.lineEnded(req)
			log.result(req, res)
		}
		server.OnTest = func(res *speedtest.Result) {
			if res.Success {
				stop(errServed)
			} else {
				stop(fmt.Errorf("the test failed: %s", res.Error))
			}
		}
	}
	return server, nil
}

// shutDown waits for running tests, for up to the grace period.
func (c *serveCmd) shutDown(con *console, server *speedtest.Server, interrupted bool) {
	if lines := server.Stats().ActiveLines; interrupted && lines > 0 {
		con.notef("waiting up to %v for running tests (lines: %d); interrupt again to end them", c.Grace, lines)
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.Grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil && server.Stats().ActiveLines > 0 {
		con.notef("ending the tests that are still running")
	}
}
