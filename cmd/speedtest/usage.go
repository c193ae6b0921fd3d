package main

import (
	"errors"
	"regexp"

	"github.com/alecthomas/kong"
)

// unknownFlag matches kong's error, and takes the flag apart from its guesses.
var unknownFlag = regexp.MustCompile(`^unknown flag (-[^,=]+)`)

// explainUsage says what to try after a command line that did not parse.
func explainUsage(args []string, err error) error {
	command, chosen := "speedtest", false
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
		command, chosen = parse.Context.Selected().FullPath(), true
	}
	if match := unknownFlag.FindStringSubmatch(err.Error()); match != nil {
		if hint := iperf3Hint(match[1]); hint != "" && chosen {
			return errors.Join(errors.New(match[0]), errors.New(hint))
		}
		if len(match[1]) == len("-x") { // every other letter would be a guess
			err = errors.New(match[0])
		}
	}
	// With no subcommand, every flag is unknown, and the role matters most.
	for _, arg := range args {
		if hint := roleHint(arg); hint != "" && !chosen {
			return errors.Join(err, errors.New(hint))
		}
	}
	return errors.Join(err, errors.New(`see "`+command+` --help"`))
}

func roleHint(flag string) string {
	switch flag {
	case "-c", "--client":
		return `iperf3's "-c HOST" is "speedtest run HOST" here, against "speedtest serve"; "speedtest iperf3" takes iperf3's own flags`
	case "-s", "--server":
		return `iperf3's "-s" is "speedtest serve" here; "speedtest iperf3" takes iperf3's own flags`
	}
	return ""
}

// iperf3Hint says what does the job of one of iperf3's flags, or returns "".
func iperf3Hint(flag string) string {
	switch flag {
	case "-p", "--port":
		return `a port is part of the address: "speedtest run HOST:PORT", "speedtest serve --listen :PORT"`
	case "-f", "--format":
		return "the text chooses its own units; -J and --csv give plain bits per second"
	case "-S", "--tos":
		return "--dscp marks packets, and takes the TOS byte divided by 4: --tos 0xb8 is --dscp 46, or --dscp EF"
	case "--logfile":
		return "redirect stdout to keep the output, as in -J >FILE"
	}
	return roleHint(flag)
}
