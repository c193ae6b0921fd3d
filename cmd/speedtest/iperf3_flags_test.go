package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/speedtest/speedtest/internal/iperf"
)

func TestIperf3FlagsMeanWhatIperf3sDo(t *testing.T) {
	t.Parallel()
	udp := func(p *iperf.Params) { p.TCP, p.UDP, p.Rate = false, true, 1048576 }
	for line, change := range map[string]func(*iperf.Params){
		"":                            func(*iperf.Params) {},
		"-u":                          udp,
		"-b0 -u":                      func(p *iperf.Params) { udp(p); p.Rate = 0 },
		"-RNt5 -P 3":                  func(p *iperf.Params) { p.Reverse, p.NoDelay, p.Time, p.Parallel = true, true, 5, 3 },
		"--time=0 --par 2 --bidi":     func(p *iperf.Params) { p.Time, p.Parallel, p.Bidirectional = 0, 2, true },
		"-t 7.9 -O 2s":                func(p *iperf.Params) { p.Time, p.Omit = 7, 2 },
		"-b 1.5M/10 -w 1.5M -l 2kB":   func(p *iperf.Params) { p.Rate, p.Burst, p.Window, p.Length = 1_500_000, 10, 3<<19, 2048 },
		"--band 1e3Kbit --fq-rate=1g": func(p *iperf.Params) { p.Rate, p.KernelRate = 1e6, 1e9 },
		"-n 1T":                       func(p *iperf.Params) { p.Time, p.Bytes = 0, 1<<40 },
		"-k 1K":                       func(p *iperf.Params) { p.Time, p.Blocks = 0, 1024 },
		"-S 064":                      func(p *iperf.Params) { p.TOS = 52 },
		"--dscp 0x2e":                 func(p *iperf.Params) { p.TOS = 184 },
		"--dscp lowdelay":             func(p *iperf.Params) { p.TOS = 16 },
		"-T -u --linux-c reno -- -R":  func(p *iperf.Params) { p.Title, p.Congestion = "-u", "reno" },
	} {
		want := iperf.Params{TCP: true, Time: 10, Parallel: 1, PacingTimer: 1000}
		change(&want)
		if f, err := parseIperf3(words("-c far " + line)); err != nil {
			t.Errorf("%s: %v", line, err)
		} else if f.params != want {
			t.Errorf("%s:\n got %+v\nwant %+v", line, f.params, want)
		}
	}
	for host, want := range map[string][2]string{"far%eth1": {"far", "eth1"}, "fe80::1%eth1": {"fe80::1%eth1", ""}} {
		if f, err := parseIperf3([]string{"-c", host}); err != nil || [2]string{f.host, f.socket.Interface} != want {
			t.Errorf("%s: %+v, %v", host, f, err)
		}
	}
}

var badIperf3Lines = map[string]string{
	"":                               `must either be a client \(-c\) or server \(-s\)`,
	"-s -c far":                      "cannot be both server and client",
	"-s -u":                          "client only: -u",
	"-c far -1":                      "server only: -1",
	"-c":                             "option requires an argument -- 'c'",
	"-c far --port":                  "option '--port' requires an argument",
	"-c far -uy":                     "invalid option -- 'y'",
	"-c far --nothing":               "unrecognized option '--nothing'",
	"--ser":                          "option '--ser' is ambiguous; possibilities: '--server' ",
	"-c far --udp=1":                 "option '--udp' doesn't allow an argument",
	"-c far -t 0.5":                  "-t .*rounded down to 0",
	"-c far -t 1m":                   "-t .*not a number",
	"-c far -t 1e3":                  "-t .*not a number",
	"-c far -t NaN":                  "-t .*not between",
	"-c far -t 5 -n 1M":              "only one test end condition",
	"-c far -R --bidir":              "cannot be both reverse and bidirectional",
	"-c far -P 129":                  "-P .*not between 1 and 128",
	"-c far -p 0":                    "-p .*not between",
	"-c far -b 10X":                  "invalid unit value or suffix: '10X'",
	"-c far -b 1M/0":                 "-b .*not between 1 and 1000",
	"-c far -u -l 8":                 "block size invalid",
	"-c far -i 0.01":                 "-i .*0.1 and 60",
	"-c far -f x":                    "-f .*not one of",
	"-c far -M 10":                   "-M .*between 88",
	"-c far -k 100000T":              "-k .*too many",
	"-c far --timestamps=%Q":         "--timestamps: ",
	"-c far --cntl-ka=1/1/1":         "--cntl-ka: not supported",
	"-s --server-bitrate-limit 1M/5": "--server-bitrate-limit: not supported",
	"-c far --sctp":                  "--sctp: not supported",
	"-c far -A0":                     `-A \(--affinity\): not supported`,
}

func TestBadIperf3FlagsNameTheCause(t *testing.T) {
	t.Parallel()
	for line, cause := range badIperf3Lines {
		if _, err := parseIperf3(words(line)); err == nil || !regexp.MustCompile(cause).MatchString(err.Error()) {
			t.Errorf("%s: got %v, want %s", line, err, cause)
		}
	}
}

func allIperf3Options() []*option {
	f := new(iperf3Flags)
	return slices.Concat(f.commonOptions(), f.serverOptions(), f.clientOptions(), refusedIperf3Options())
}

func TestTheManualHasEveryIperf3Flag(t *testing.T) {
	t.Parallel()
	manual := readText(t, "../../docs/iperf3-command.md")
	for _, o := range allIperf3Options() {
		if flag := "`--" + strings.Fields(o.names)[0]; !regexp.MustCompile(flag + "[` \\[]").MatchString(manual) {
			t.Errorf("the manual lacks %v", o)
		}
	}
}

// Whatever the flags accept is a request that the protocol can carry.
func FuzzIperf3Flags(f *testing.F) {
	for line := range badIperf3Lines {
		f.Add(line)
	}
	f.Add("-c h%e -uRt10 --len=1.4k -b 1e9/9 --timestamps=%s -S0x10 -i.5 x")
	f.Add("-s1 -fK --server-b 1T --idle 9 -B ::1")
	f.Fuzz(func(t *testing.T, line string) {
		flags, err := parseIperf3(strings.Split(line, " "))
		if err != nil {
			if errors.Is(err, errWantsHelp) && !strings.Contains(line, "h") {
				t.Errorf("%q asks for help", line)
			}
			return
		}
		if flags.print.Stamp != nil {
			flags.print.Stamp()
		}
		p := flags.params
		if p.Length == 0 {
			p.Length = iperf.MinUDPLength
		}
		spec := p.Spec()
		if flags.port == 0 || flags.serve == (flags.host != "") || p.TCP == p.UDP || flags.print.Interval < 0 ||
			spec.Streams < 1 || spec.Streams > iperf.MaxStreams || spec.Bytes < 0 || spec.Duration < 0 || spec.Duration > iperf.MaxTime ||
			spec.Bytes > 0 && spec.Duration > 0 || spec.DSCP < 0 || spec.DSCP > 63 || spec.SocketBuffer < 0 {
			t.Errorf("%q gives %+v", line, flags)
		}
	})
}
