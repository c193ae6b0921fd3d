package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/iperf/transcript"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

// iperf3's defaults and limits, besides those of its protocol.
const (
	iperf3Port        = 5201
	iperf3Seconds     = 10
	iperf3UDPRate     = 1 << 20
	iperf3PacingTimer = 1000
	iperf3MaxOmit     = 600
)

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// iperf3Flags are iperf3's command line.
type iperf3Flags struct {
	port                uint16
	bind                string
	socket              transport.Socket
	pidFile, logFile    string
	print               transcript.Options
	fullOutput          bool
	silenceMilliseconds int64

	host                string
	params              iperf.Params
	timed, rated        bool // by a flag
	offload             bool
	connectMilliseconds int64

	serve, daemon, oneOff   bool
	maxRate                 uint64
	maxSeconds, idleSeconds int64

	// warnings are for stderr, and do not stop the test.
	warnings []string
}

// These two end the parsing, as they do iperf3's.
var (
	errWantsHelp    = errors.New("help was asked for")
	errWantsVersion = errors.New("the version was asked for")
)

func failWith(err error) func(string) error { return func(string) error { return err } }

// alwaysOn takes a flag that asks for what this program does anyway.
func alwaysOn(string) error { return nil }

func (f *iperf3Flags) commonOptions() []*option {
	return []*option{
		{'p', "port", "PORT", "The server's port (default 5201).", whole(&f.port, plainNumber, 1, math.MaxUint16)},
		{'B', "bind", "HOST[%DEV]", "Use this local address.", f.hostAndDevice(&f.bind)},
		{0, "bind-dev", "DEV", "Use only this network interface (Linux).", anyText(&f.socket.Interface)},
		{'4', "version4", "", "Use IPv4 only.", setTo(&f.socket.Family, transport.IPv4)},
		{'6', "version6", "", "Use IPv6 only.", setTo(&f.socket.Family, transport.IPv6)},
		{'i', "interval", "SECONDS", "Time between reports (default 1).", f.setInterval},
		{'f', "format", "kmgtKMGT", "Unit of rates: bits, or in capitals bytes.", f.setUnit},
		{'V', "verbose", "", "Print more detail.", turnOn(&f.print.Verbose)},
		{'J', "json", "", "Print JSON when the test ends.", turnOn(&f.print.Document)},
		{0, "json-stream", "", "Print a line of JSON at each step.", turnOn(&f.print.Events)},
		{0, "json-stream-full-output", "", "After those lines, print the JSON of -J.", turnOn(&f.fullOutput)},
		{0, "timestamps", "[=FORMAT]", "Begin each line with the time, as strftime.", f.setStamp},
		{0, "logfile", "FILE", "Append the output to FILE.", anyText(&f.logFile)},
		{'I', "pidfile", "FILE", "Keep the process id in FILE.", anyText(&f.pidFile)},
		{0, "rcv-timeout", "MILLISECONDS", "Fail if no data arrives for this long.", whole(&f.silenceMilliseconds, plainNumber, 100, float64(iperf.MaxTime.Milliseconds()))},
		{0, "forceflush", "", "Print each interval at once (always on).", alwaysOn},
		{0, "cntl-ka", "[=TIMES]", "Send keepalives (always on; no TIMES).", refuseKeepaliveTimes},
		{'v', "version", "", "Print the version.", failWith(errWantsVersion)},
		{'h', "help", "", "Print this help.", failWith(errWantsHelp)},
	}
}

func (f *iperf3Flags) serverOptions() []*option {
	day := iperf.MaxTime.Seconds()
	return []*option{
		{'s', "server", "", "Serve tests, many at once.", turnOn(&f.serve)},
		{'D', "daemon", "", "Go into the background, once listening.", turnOn(&f.daemon)},
		{'1', "one-off", "", "Serve one test, then exit.", turnOn(&f.oneOff)},
		{0, "idle-timeout", "SECONDS", "With -1, exit if no client comes in time.", whole(&f.idleSeconds, secondsNumber, 1, day)},
		{0, "server-bitrate-limit", "RATE", "Refuse a test that may be faster.", f.setMaxRate},
		{0, "server-max-duration", "SECONDS", "Refuse a test that is longer.", whole(&f.maxSeconds, secondsNumber, 0, day)},
	}
}

func (f *iperf3Flags) clientOptions() []*option {
	p := &f.params
	return []*option{
		{'c', "client", "HOST[%DEV]", "Run a test against HOST.", f.hostAndDevice(&f.host)},
		{'u', "udp", "", "Use UDP.", turnOn(&p.UDP)},
		{'R', "reverse", "", "Have the server send.", turnOn(&p.Reverse)},
		{0, "bidir", "", "Send and receive at once.", turnOn(&p.Bidirectional)},
		{'P', "parallel", "N", "Streams in each direction (default 1).", whole(&p.Parallel, plainNumber, 1, iperf.MaxStreams)},
		{'t', "time", "SECONDS", "Length of the test (default 10; 0: no end).", f.setTime},
		{'n', "bytes", "SIZE", "End after this much instead.", whole(&p.Bytes, sizeUnits.parse, 0, maxAmount)},
		{'k', "blockcount", "N", "End after this many blocks instead.", whole(&p.Blocks, sizeUnits.parse, 0, maxAmount)},
		{'O', "omit", "SECONDS", "Run for this long first, uncounted.", whole(&p.Omit, secondsNumber, 0, iperf3MaxOmit)},
		{'b', "bitrate bandwidth", "RATE[/BURST]", "Rate of a stream (default: 1M for UDP).", f.setRate},
		{0, "fq-rate", "RATE", "Have the kernel pace each stream (Linux).", whole(&p.KernelRate, rateUnits.parse, 0, maxAmount)},
		{0, "no-fq-socket-pacing", "", "The same as --fq-rate 0.", setTo(&p.KernelRate, 0)},
		{0, "pacing-timer", "MICROSECONDS", "How often an older server paces.", whole(&p.PacingTimer, sizeUnits.parse, 1, math.MaxInt32)},
		{'l', "length", "SIZE", "Block size (default 128K; UDP: the MSS).", whole(&p.Length, sizeUnits.parse, 0, iperf.MaxTCPLength)},
		{'w', "window", "SIZE", "Socket buffers, at both ends.", whole(&p.Window, sizeUnits.parse, 0, iperf.MaxWindow)},
		{'M', "set-mss", "BYTES", "TCP's largest segment (Linux).", whole(&p.MSS, plainNumber, 0, sock.MaxMSS)},
		{'N', "no-delay", "", "Turn Nagle's algorithm off.", turnOn(&p.NoDelay)},
		{'C', "congestion linux-congestion", "NAME", "TCP congestion control (Linux).", anyText(&p.Congestion)},
		{'S', "tos", "N", "The TOS byte, such as 184 or 0xb8.", whole(&p.TOS, prefixedNumber, 0, math.MaxUint8)},
		{0, "dscp", "CODE", "The DSCP, such as 46 or EF.", f.setDSCP},
		{0, "dont-fragment", "", "Never fragment datagrams (Linux).", setTo(&p.DontFragment, 1)},
		{0, "cport", "PORT", "Local port of the first stream.", whole(&f.socket.SourcePort, plainNumber, 1, math.MaxUint16)},
		{0, "connect-timeout", "MILLISECONDS", "Limit on connecting (default 10000).", whole(&f.connectMilliseconds, sizeUnits.parse, 0, math.MaxInt32)},
		{0, "udp-counters-64bit", "", "Number datagrams with 64 bits.", setTo(&p.WideCounters, 1)},
		{0, "repeating-payload", "", "Send a payload that compresses.", setTo(&p.RepeatingPayload, 1)},
		{'Z', "zerocopy", "", "Send without copying (always on here).", setTo(&p.ZeroCopy, 1)},
		{0, "skip-rx-copy", "", "Receive without copying (always on here).", setTo(&p.SkipRxCopy, 1)},
		{0, "gsro", "", "Use UDP offloads (always on here).", turnOn(&f.offload)},
		{'T', "title", "TEXT", "Begin each line with TEXT.", anyText(&p.Title)},
		{0, "extra-data", "TEXT", "Put TEXT in the JSON of both ends.", anyText(&p.ExtraData)},
		{0, "get-server-output", "", "Also print the server's output.", setTo(&p.ServerOutput, 1)},
	}
}

// refusedIperf3Options have the reason in place of the help.
func refusedIperf3Options() []*option {
	const noSCTP, noRSA = "there is no SCTP", "there is no RSA authentication"
	options := []*option{
		{letter: 'A', names: "affinity", value: "CPU", help: "start the program with taskset instead"},
		{letter: 'F', names: "file", value: "FILE", help: "the payload never comes from a file, or goes to one"},
		{letter: 'L', names: "flowlabel", value: "N", help: "the system chooses IPv6 flow labels"},
		{letter: 'm', names: "mptcp", help: "there is no Multipath TCP in this protocol"},
		{letter: 'd', names: "debug", value: "[=LEVEL]", help: "-V prints more detail"},
		{names: "snd-timeout", value: "MILLISECONDS", help: "give --rcv-timeout to the end that receives"},
		{names: "sctp", help: noSCTP},
		{names: "nstreams", value: "N", help: noSCTP},
		{letter: 'X', names: "xbind", value: "HOST", help: noSCTP},
		{names: "username", value: "NAME", help: noRSA},
		{names: "rsa-public-key-path", value: "FILE", help: noRSA},
		{names: "rsa-private-key-path", value: "FILE", help: noRSA},
		{names: "authorized-users-path", value: "FILE", help: noRSA},
		{names: "time-skew-threshold", value: "SECONDS", help: noRSA},
		{names: "use-pkcs1-padding", help: noRSA},
	}
	for _, o := range options {
		o.set = failWith(errors.New("not supported: " + o.help))
	}
	return options
}

func refuseKeepaliveTimes(times string) error {
	if times != "" {
		return errors.New("not supported with a value: keepalives are always sent, after 15 s of silence")
	}
	return nil
}

func (f *iperf3Flags) setTime(text string) error {
	f.timed = true
	return whole(&f.params.Time, secondsNumber, 0, iperf.MaxTime.Seconds())(text)
}

func (f *iperf3Flags) setRate(text string) (err error) {
	rate, burst, hasBurst := strings.Cut(text, "/")
	if f.rated = true; hasBurst {
		err = whole(&f.params.Burst, plainNumber, 1, iperf.MaxBurst)(burst)
	}
	return cmp.Or(whole(&f.params.Rate, rateUnits.parse, 0, maxAmount)(rate), err)
}

func (f *iperf3Flags) setMaxRate(text string) error {
	if strings.Contains(text, "/") {
		return errors.New("not supported with a time to average over: the limit applies to the rate that a client asks for")
	}
	return whole(&f.maxRate, rateUnits.parse, 0, maxAmount)(text)
}

func parseIperf3(args []string) (*iperf3Flags, error) {
	f := &iperf3Flags{port: iperf3Port, params: iperf.Params{Parallel: 1, PacingTimer: iperf3PacingTimer}, print: transcript.Options{Interval: time.Second}}
	ofServer, ofClient := f.serverOptions(), f.clientOptions()
	var serverOnly, clientOnly *option
	rest, err := getopt(slices.Concat(f.commonOptions(), ofServer, ofClient, refusedIperf3Options()), args, func(o *option, value string) error {
		if slices.Contains(ofServer, o) {
			serverOnly = o
		} else if slices.Contains(ofClient, o) {
			clientOnly = o
		}
		if err := o.set(value); err != nil {
			return fmt.Errorf("%v: %w", o, err)
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case f.serve && f.host != "":
		return nil, errors.New("cannot be both server and client")
	case !f.serve && f.host == "":
		return nil, errors.New("must either be a client (-c) or server (-s)")
	case f.serve && clientOnly != nil:
		return nil, fmt.Errorf("some option you are trying to set is client only: %v", clientOnly)
	case !f.serve && serverOnly != nil:
		return nil, fmt.Errorf("some option you are trying to set is server only: %v", serverOnly)
	}
	if f.print.Events {
		f.print.Document = f.fullOutput
	}
	f.warnOfUnused(rest)
	return f, f.completeParams()
}

// completeParams checks the flags against each other, and fills in the defaults that depend on them.
func (f *iperf3Flags) completeParams() error {
	p := &f.params
	switch sized := p.Bytes != 0 || p.Blocks != 0; {
	case bool(p.Reverse && p.Bidirectional):
		return errors.New("cannot be both reverse and bidirectional")
	case f.timed && sized || p.Bytes != 0 && p.Blocks != 0:
		return errors.New("only one test end condition (-t, -n, -k) may be specified")
	case bool(p.UDP) && p.Length != 0 && (p.Length < iperf.MinUDPLength || p.Length > iperf.MaxUDPLength):
		return fmt.Errorf("block size invalid (minimum = %d bytes, maximum = %d bytes)", iperf.MinUDPLength, iperf.MaxUDPLength)
	case p.MSS != 0 && p.MSS < sock.MinMSS:
		return fmt.Errorf("-M (--set-mss): %d is not between %d and %d", p.MSS, sock.MinMSS, sock.MaxMSS)
	case p.Blocks > maxAmount/int64(cmp.Or(p.Length, iperf.DefaultTCPLength)):
		return fmt.Errorf("-k (--blockcount): %d blocks are too many bytes to count", p.Blocks)
	case !f.timed && !sized:
		p.Time = iperf3Seconds
	}
	if p.TCP = !p.UDP; bool(p.UDP) && !f.rated {
		p.Rate = iperf3UDPRate
	}
	return nil
}

// warnOfUnused names what iperf3 too would accept to no effect. Refusing it would break scripts that work.
func (f *iperf3Flags) warnOfUnused(rest []string) {
	warn := func(when bool, text string) {
		if when {
			f.warnings = append(f.warnings, text)
		}
	}
	for _, arg := range rest {
		warn(arg != "", fmt.Sprintf("the argument %q belongs to no option", arg))
	}
	p, isJSON := &f.params, f.print.Document || f.print.Events
	warn(isJSON && f.print.Unit != 0, "-f has no effect on JSON")
	warn(f.fullOutput && !f.print.Events, "--json-stream-full-output has no effect without --json-stream")
	warn(f.silenceMilliseconds != 0 && !f.serve && !bool(p.Reverse || p.Bidirectional), "--rcv-timeout has no effect on a client that only sends")
	warn(bool(p.UDP) && (p.MSS != 0 || p.Congestion != ""), "-M and -C have no effect on UDP")
}

const iperf3Usage = "Usage: iperf3 [-s|-c host] [options]\n"

func printIperf3Help(w io.Writer) {
	f := new(iperf3Flags)
	fmt.Fprint(w, iperf3Usage, "\nThis is speedtest, standing in for iperf3. In a SIZE, K, M, G and T are powers\nof 1,024, and in a RATE they are powers of 1,000.\n")
	section := func(title string, options []*option) {
		fmt.Fprintf(w, "\n%s:\n", title)
		for _, o := range options {
			flag := "--" + strings.Fields(o.names)[0]
			if o.letter != 0 {
				flag = fmt.Sprintf("-%c, %s", o.letter, flag)
			}
			if o.needsValue() {
				flag += " "
			}
			fmt.Fprintf(w, "  %-32s%s\n", flag+o.value, o.help)
		}
	}
	section("Server or Client", f.commonOptions())
	section("Server specific", f.serverOptions())
	section("Client specific", f.clientOptions())
	// Programs search the help for a flag, to learn whether they may use it.
	fmt.Fprint(w, "\nAny other flag of iperf3's is refused, with the reason.\n")
}
