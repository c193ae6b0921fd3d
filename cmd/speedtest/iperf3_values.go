package main

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lestrrat-go/strftime"
)

// This file reads values as iperf3 does. Where iperf3 would take nonsense for 0, or
// "1m" for one second, that is an error here.

// A unitSystem is the factor between K, M, G and T.
type unitSystem float64

const (
	sizeUnits unitSystem = 1024
	rateUnits unitSystem = 1000
)

// Only a unit's first letter counts, so "10Mbit" and "10MB" are both 10M.
var numberWithUnit = regexp.MustCompile(`^\s*\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:([kKmMgGtT])[a-zA-Z/]*)?$`)

func (u unitSystem) parse(text string) (float64, error) {
	match := numberWithUnit.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("invalid unit value or suffix: '%s'", text)
	}
	n, _ := strconv.ParseFloat(match[1], 64) // too large a number is infinite, and out of any range
	if match[2] != "" {
		n *= math.Pow(float64(u), float64(1+strings.Index("KMGT", strings.ToUpper(match[2]))))
	}
	return n, nil
}

// A numberParser reads one kind of number.
type numberParser func(string) (float64, error)

func plainNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || strings.ContainsAny(text, "xXeE_") { // of which iperf3 reads only the first digits
		return 0, fmt.Errorf("'%s' is not a number", text)
	}
	return n, nil
}

func secondsNumber(text string) (float64, error) { return plainNumber(strings.TrimSuffix(text, "s")) }

// prefixedNumber takes octal and hexadecimal too.
func prefixedNumber(text string) (float64, error) {
	n, err := strconv.ParseInt(text, 0, 32)
	if err != nil {
		return 0, fmt.Errorf("'%s' is not a whole number", text)
	}
	return float64(n), nil
}

// maxAmount is over any real rate or size, and exact as a float.
const maxAmount = 1 << 62

// whole returns what sets a number from low to high. It drops a fraction as iperf3
// does, unless that would leave 0, which means "no limit".
func whole[T ~int | ~int64 | ~uint16 | ~uint64](target *T, parse numberParser, low, high float64) func(string) error {
	return func(text string) error {
		switch n, err := parse(text); {
		case err != nil:
			return err
		case !(n >= low && n <= high):
			return fmt.Errorf("%s is not between %.0f and %.0f", text, low, high)
		case n > 0 && n < 1:
			return fmt.Errorf("%s would be rounded down to 0", text)
		default:
			*target = T(n)
			return nil
		}
	}
}

func turnOn[T ~bool](target *T) func(string) error {
	return func(string) error {
		*target = true
		return nil
	}
}

func setTo[T any](target *T, value T) func(string) error {
	return func(string) error {
		*target = value
		return nil
	}
}

func anyText(target *string) func(string) error {
	return func(text string) error {
		*target = text
		return nil
	}
}

func (f *iperf3Flags) setInterval(text string) error {
	n, err := secondsNumber(text)
	if err == nil && n != 0 && !(n >= 0.1 && n <= 60) {
		err = fmt.Errorf("%s is neither 0 nor between 0.1 and 60 seconds", text)
	}
	f.print.Interval = time.Duration(math.Round(n * float64(time.Second)))
	return err
}

func (f *iperf3Flags) setUnit(text string) error {
	if text == "" || !strings.ContainsAny(text[:1], "kmgtKMGT") {
		return fmt.Errorf("'%s' is not one of k, m, g, t, K, M, G and T", text)
	}
	f.print.Unit = text[0]
	return nil
}

func (f *iperf3Flags) setStamp(format string) error {
	if format == "" {
		format = "%c "
	}
	pattern, err := strftime.New(format, strftime.WithUnixSeconds('s'))
	f.print.Stamp = func() string { return pattern.FormatString(time.Now()) }
	return err
}

func (f *iperf3Flags) setDSCP(text string) error {
	var code dscp
	tos, isOld := map[string]int{"lowdelay": 0x10, "throughput": 0x08, "reliability": 0x04}[strings.ToLower(text)] // RFC 1349
	if !isOld {
		if err := code.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		tos = int(code) << 2
	}
	f.params.TOS = tos
	return nil
}

// hostAndDevice reads HOST%DEVICE. A link-local address keeps its zone instead.
func (f *iperf3Flags) hostAndDevice(target *string) func(string) error {
	return func(text string) error {
		host, device, both := strings.Cut(text, "%")
		switch addr, _ := netip.ParseAddr(host); {
		case host == "" || both && device == "":
			return fmt.Errorf("'%s' is not HOST or HOST%%DEVICE", text)
		case !both || addr.Is6() && addr.IsLinkLocalUnicast():
			*target = text
		default:
			*target, f.socket.Interface = host, device
		}
		return nil
	}
}
