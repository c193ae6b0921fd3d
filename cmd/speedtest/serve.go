package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/exporter"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/transport/quic"
)

type serveCmd struct {
	Listen string `placeholder:"ADDR" help:"HOST:PORT, PORT, HOST or unix:PATH (default :9000). Port 0 picks a free one."`
	portFlag
	Stdio   bool      `help:"Serve one line on stdin and stdout, and open no port."`
	Metrics string    `placeholder:"ADDR" help:"Serve Prometheus metrics at http://ADDR/metrics."`
	IPerf3  routeText `name:"iperf3" placeholder:"ADDR" help:"Also answer iperf3 clients on this address, such as :5201."`
	Trust   []network `placeholder:"CIDR" field:"Trusted" help:"Networks to which a plain client's UDP download may go."`
	keyFlags
	OneOff      bool          `short:"1" help:"Serve one test, then exit with its outcome."`
	Grace       time.Duration `default:"30s" placeholder:"TIME" help:"After an interrupt, let tests run for this long (default 30)."`
	NoFastPaths bool          `help:"Use only ordinary reads and writes."`

	webServerFlags  `group:"WebSocket"`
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
	MaxMemory          *byteSize       `placeholder:"SIZE" field:"MaxMemory" help:"Total of the memory that lines cannot do without (default 320M). QUIC gets three fifths as much again."`
	MaxSocketBuffers   *byteSize       `placeholder:"SIZE" field:"MaxSocketBuffers" help:"Total of the socket buffers beyond that (default 128M)."`
	MaxReports         *int            `placeholder:"N" field:"MaxReports" help:"Interval reports and probes a second (default 16000)."`
	MaxRate            *speedtest.Rate `placeholder:"RATE" field:"MaxRate" help:"Highest rate of a direction, over all streams (default none)."`
	MaxBytes           *byteSize       `placeholder:"SIZE" field:"MaxBytes" help:"Most payload in a direction of a test (default none)."`
}

// Validate refuses zero, which could be meant as "nothing" or as "no limit".
func (f limitFlags) Validate() error {
	for flag, bad := range map[string]bool{
		"--max-time": isZero(f.MaxTime), "--max-socket-buffers": isZero(f.MaxSocketBuffers),
		"--max-rate": isZero(f.MaxRate), "--max-bytes": isZero(f.MaxBytes),
		"--max-memory":            isZero(f.MaxMemory),
		"--max-reports":           f.MaxReports != nil && *f.MaxReports < 1,
		"--max-tests":             f.MaxTests != nil && *f.MaxTests < 1,
		"--max-lines":             f.MaxLines != nil && *f.MaxLines < 1,
		"--max-lines-per-address": f.MaxLinesPerAddress != nil && *f.MaxLinesPerAddress < 1,
	} {
		if bad {
			return usagef("%s: a limit must be above zero; leave the flag out for the default", flag)
		}
	}
	if f.memory() < admit.MinMemory {
		return usagef("--max-memory: a test may need %dM, so give at least that", admit.MinMemory>>20)
	}
	return nil
}

func (f limitFlags) memory() int64 {
	return min(cmp.Or(int64(orZero(f.MaxMemory)), speedtest.DefaultMaxMemory), 1<<50) // which leaves room to add to it
}

func (f limitFlags) limits() speedtest.Limits {
	return speedtest.Limits{
		MaxDuration: orZero(f.MaxTime), MaxTests: orZero(f.MaxTests), MaxLines: orZero(f.MaxLines), MaxLinesPerAddress: orZero(f.MaxLinesPerAddress),
		MaxMemory: f.memory(), MaxReports: orZero(f.MaxReports),
		MaxSocketBuffers: int64(orZero(f.MaxSocketBuffers)), MaxRate: orZero(f.MaxRate), MaxBytes: int64(orZero(f.MaxBytes)),
	}
}

func (*serveCmd) Help() string {
	return `A request over a limit is refused with the reason. The first interrupt lets running tests finish, and the second ends them. SIGHUP rereads the key and the certificate.

Examples:

	speedtest serve
	speedtest serve --listen 127.0.0.1:0 --one-off
	speedtest serve --tls --quic --key-file /etc/speedtest/key
	speedtest serve --iperf3 :5201
	speedtest serve --ws 127.0.0.1:8080 --ws-front 127.0.0.1
	speedtest serve --max-time 60 --max-rate 1G --metrics 127.0.0.1:9001`
}

// maxMetricsConns leaves the descriptors to the tests.
const maxMetricsConns = 32

func (c *serveCmd) Run(interrupt context.Context, con *console) error {
	c.StateDir = cmp.Or(c.StateDir, stateDirectory())
	if c.Stdio {
		return c.serveStdio(interrupt, con)
	}
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	address, err := c.withPort(withHost("", c.Listen))
	if err != nil {
		return err
	}
	service := con.service()
	log := newServerLog(service)
	defer log.flush()
	server, err := c.server(service, log, stop)
	if err != nil {
		return err
	}
	defer server.Close()
	heap, quicLimits := c.memory(), quic.ListenConfig{}
	if c.QUIC {
		quicLimits.MaxMemory = max(heap/5*3, minQUICMemory)
		heap += quicLimits.MaxMemory
		quicLimits.MaxHeap = heap + spareMemory
	}
	tendMemory(heap, func() bool { return server.Stats().ActiveLines == 0 })
	var end *endpoint
	if c.webOnly() {
		end, err = c.newEndpoint()
	} else {
		end, err = c.listen(ctx, address, quicLimits)
	}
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
		mux.Handle("GET /metrics", metricsHandler(exporter.ServerCollector(server), service.collector()))
		web, address, err := serveHTTP(context.WithoutCancel(ctx), c.Metrics, maxMetricsConns, mux, stop)
		if err != nil {
			return usagef("--metrics: %w", err)
		}
		defer web.Close()
		fmt.Fprintf(announce, "Metrics at http://%s/metrics\n", address)
	}
	irttServer, err := c.serveIRTT(ctx, announce, c.socket(), server.Key, stop)
	if err != nil {
		return err
	}
	if irttServer != nil {
		defer closeIRTT(irttServer, service.log)
	}
	if err := c.serveIPerf3(ctx, announce, server, stop); err != nil {
		return err
	}
	switch url, err := c.serveWeb(ctx, server, end.tls, service, stop); {
	case err != nil:
		return err
	case c.webOnly():
		end.address, end.protocols = url, "WebSocket"
	case url != "":
		fmt.Fprintf(announce, "Answering WebSocket on %s\n", url)
	}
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
	files := &reloader{flags: c, log: service.log, server: server, irtt: irttServer, end: end, key: server.Key}
	service.onHangup(files.reload)

	<-ctx.Done()
	c.shutDown(service.log, server, interrupt.Err() != nil)
	if err = context.Cause(ctx); interrupt.Err() != nil || errors.Is(err, errServed) {
		err = nil
	}
	if c.OneOff {
		service.deliver(interrupt)
	}
	return err
}

// server makes the server that the flags describe. A one-off server calls stop
// when its test is over.
func (c *serveCmd) server(service *service, log *serverLog, stop func(error)) (*speedtest.Server, error) {
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	server := &speedtest.Server{Limits: c.limits(), Trusted: prefixes(c.Trust), Key: key, NoFastPaths: c.NoFastPaths, Logger: service.log}
	once := newOneOff()
	if c.Interval > 0 {
		server.Interval, server.OnInterval = c.Interval, log.interval
	}
	if c.OneOff {
		server.Admit = once.admit
	}
	server.OnResult = func(req *speedtest.Request, res *speedtest.Result) {
		keep := c.OneOff && once.lineEnded(req)
		if c.JSON {
			log.json(res, keep)
		} else if !c.Quiet {
			log.summary(req, res, keep)
		}
	}
	if text := !c.JSON && !c.Quiet; text || c.OneOff {
		server.OnTest = func(res *speedtest.Result) {
			if text {
				log.test(res, c.OneOff)
			}
			if c.OneOff {
				stop(outcomeOf(res))
			}
		}
	}
	return server, nil
}

// shutDown waits for running tests, for up to the grace period.
func (c *serveCmd) shutDown(log *slog.Logger, server *speedtest.Server, interrupted bool) {
	if lines := server.Stats().ActiveLines; interrupted && lines > 0 {
		log.Info(fmt.Sprintf("waiting up to %v for running tests; interrupt again to end them", c.Grace), "lines", lines)
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.Grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil && server.Stats().ActiveLines > 0 {
		log.Warn("ending the tests that are still running")
	}
}
