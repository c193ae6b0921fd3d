// Speedtest measures throughput, loss, jitter and latency between two hosts.
// Run "speedtest --help", or see docs/command.md.
//
// The command is flags and wiring: all that it does is also a library call.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

// cli has one field for each subcommand. Each is a struct of flags, in a file
// of its own, with the methods
//
//	Run(ctx context.Context, con *console) error
//	Help() string // examples
//
// The first interrupt cancels ctx, and Run then prints what it has; a second
// ends the process. Run returns its error instead of printing it: see
// [exitCode]. A time.Duration flag also takes bare seconds, and a flag tagged
// field:"Name" lends its name to a ConfigError about that field.
type cli struct {
	Run      runCmd      `cmd:"" help:"Run a test against a server."`
	Survey   surveyCmd   `cmd:"" help:"Find what a path can do, and what is wrong with it."`
	Serve    serveCmd    `cmd:"" help:"Serve tests."`
	Selftest selftestCmd `cmd:"" help:"Run a test against a server of its own."`
	Ping     pingCmd     `cmd:"" help:"Measure latency and loss."`
	Exporter exporterCmd `cmd:"" help:"Run tests on demand for Prometheus."`
	Report   reportCmd   `cmd:"" help:"Show a saved result, compare two, or follow many."`
	Chain    chainCmd    `cmd:"" help:"Run a WaterWall node list."`
	Compare  compareCmd  `cmd:"" help:"Run irtt's client beside ours, against one server."`
	Lab      labCmd      `cmd:"" help:"Check the figures on emulated links."`

	// This is here for the help alone: see [iperf3Arguments].
	Iperf3 struct{} `cmd:"" name:"iperf3" help:"Stand in for iperf3, with its flags and output."`

	Version kong.VersionFlag `help:"Print the version."`
}

const description = `Measure throughput, loss, jitter and latency under load.

Examples:

	speedtest selftest                    # try it on this host
	speedtest serve                       # on one host
	speedtest run HOST                    # on another
	speedtest survey HOST                 # what limits the path
	speedtest run HOST -u -b 100M -R      # UDP download at 100 Mbit/s
	speedtest run HOST --latency --html report.html`

func main() {
	con := &console{stdout: os.Stdout, stderr: os.Stderr}
	if args, ok := iperf3Arguments(os.Args); ok {
		os.Exit(runIperf3(untilInterrupt(repeatedSignal), con, args))
	}
	err := dispatch(untilInterrupt(0), con, os.Args[1:])
	con.printError(err)
	if con.flush != nil {
		con.flush()
	}
	os.Exit(exitCode(err))
}

var errInterrupted = errors.New("interrupted")

// untilInterrupt returns a context that the first interrupt cancels. The second
// ends the process, but no sooner than grace after the first.
func untilInterrupt(grace time.Duration) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel(errInterrupted)
		time.Sleep(grace)
		<-signals
		os.Exit(exitFailed)
	}()
	return ctx
}

// dispatch parses the command line and runs the subcommand that it names.
func dispatch(ctx context.Context, con *console, args []string) error {
	parser := kong.Must(new(cli),
		kong.Name("speedtest"),
		kong.Description(description),
		kong.Vars{"version": "speedtest " + version()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		kong.Writers(con.stdout, con.stderr),
		durationFlags(),
		kong.BindFor(ctx),
	)
	command, err := parser.Parse(args)
	if err != nil {
		return usageError{hideCredentials(explainUsage(args, err), args...)}
	}
	con.flags = command.Flags()
	return command.Run(con)
}

// version is the module's version, as the Go tool stamped it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}
