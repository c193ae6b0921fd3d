package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/wholefile"
	"github.com/speedtest/speedtest/transport"
)

// iperf3Release is the one whose flags and output the command follows.
const iperf3Release = "3.21"

// repeatedSignal is how long a second interrupt waits. timeout(1) sends its signal
// twice, and a test that it ends must still print its totals.
const repeatedSignal = 5 * time.Second

// iperf3Arguments returns those that are iperf3's, if the program was started as that.
// They never reach kong.
func iperf3Arguments(argv []string) (args []string, ok bool) {
	switch {
	case len(argv) > 0 && strings.TrimSuffix(strings.ToLower(filepath.Base(argv[0])), ".exe") == "iperf3":
		return argv[1:], true
	case len(argv) > 1 && argv[1] == "iperf3":
		return argv[2:], true
	}
	return nil, false
}

// runIperf3 prints its own errors, and returns iperf3's exit code, which is 1 for any.
func runIperf3(ctx context.Context, con *console, args []string) int {
	name := fmt.Sprintf("iperf %s (speedtest %s)", iperf3Release, version())
	f, err := parseIperf3(args)
	switch {
	case errors.Is(err, errWantsHelp):
		printIperf3Help(con.stdout)
		return exitOK
	case errors.Is(err, errWantsVersion):
		fmt.Fprintf(con.stdout, "%s\n%s\n", name, systemInfo())
		return exitOK
	case err != nil:
		kind := "parameter error - "
		if errors.As(err, new(syntaxError)) {
			kind = ""
		}
		fmt.Fprintf(con.stderr, "iperf3: %s%s\n\n%sTry `iperf3 --help' for more information.\n", kind, inert.Text(err.Error()), iperf3Usage)
		return exitFailed
	}
	for _, warning := range f.warnings {
		fmt.Fprintln(con.stderr, "warning:", warning)
	}
	if f.daemon && !isDaemon() {
		if err := startDaemon(); err != nil {
			return failIperf3(con, err)
		}
		return exitOK
	}
	f.print.Version, f.print.System = name, systemInfo()

	cleanUp, err := f.openFiles(con)
	if err != nil {
		return failIperf3(con, err)
	}
	defer cleanUp()
	if f.serve {
		return f.runServer(ctx, con)
	}
	return f.runClient(untilHangup(ctx), con)
}

// failIperf3 reports an error that no test's output has a place for.
func failIperf3(con *console, err error) int {
	tellStarter(err)
	fmt.Fprintln(con.stderr, "iperf3: error -", inert.Text(err.Error()))
	return exitFailed
}

// openFiles writes the PID file, and points con at the log, which takes errors too. The
// log stays open until the process ends.
func (f *iperf3Flags) openFiles(con *console) (cleanUp func(), err error) {
	var log io.Writer
	if f.logFile != "" {
		if log, err = os.OpenFile(f.logFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err != nil {
			return nil, fmt.Errorf("unable to open log file: %w", err)
		}
	}
	cleanUp = func() {}
	if f.pidFile != "" {
		if err := writePIDFile(f.pidFile); err != nil {
			return nil, fmt.Errorf("unable to write PID file: %w", err)
		}
		cleanUp = func() {
			if pidIn(f.pidFile) == os.Getpid() { // and so it is no device, nor a successor's
				os.Remove(f.pidFile)
			}
		}
	}
	if log != nil {
		con.stdout = log
		if !f.print.Document && !f.print.Events {
			con.stderr = log
		}
	}
	return cleanUp, nil
}

func writePIDFile(path string) error {
	if pid := pidIn(path); pid > 0 && pid != os.Getpid() && isRunning(pid) {
		return fmt.Errorf("%s names process %d, which is still running", path, pid)
	}
	return wholefile.Write(path, []byte(strconv.Itoa(os.Getpid())))
}

// pidIn returns 0 unless path is a file that holds a number.
func pidIn(path string) int {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return 0
	}
	text, _ := readSmallFile("--pidfile", path)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// localAddress returns that of -B, which may be a name. It is not valid if there is none.
func (f *iperf3Flags) localAddress(ctx context.Context) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(f.bind); err == nil || f.bind == "" {
		return addr, nil
	}
	network := map[transport.Family]string{transport.AnyFamily: "ip", transport.IPv4: "ip4", transport.IPv6: "ip6"}[f.socket.Family]
	if peer, err := netip.ParseAddr(f.host); err == nil {
		network = map[bool]string{true: "ip4", false: "ip6"}[peer.Is4()]
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, network, f.bind)
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0].Unmap(), nil
}
