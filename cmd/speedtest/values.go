package main

import (
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// durationFlags has every [time.Duration] flag read by parseDuration.
func durationFlags() kong.Option {
	return kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var text string
		if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
			return err
		}
		d, err := parseDuration(text)
		target.SetInt(int64(d))
		return err
	}))
}

// parseDuration takes a bare number as seconds, as iperf3 does.
func parseDuration(text string) (time.Duration, error) {
	withUnit := text
	if isBare(text) {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a length of time, such as 10, 0.5, 500ms or 2h", text)
	}
	return d, nil
}

// isBare reports whether text is a number with no unit.
func isBare(text string) bool {
	_, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return err == nil
}

// A timeout is a time that remembers if it had no unit, as iperf3's have none and
// are milliseconds.
type timeout struct {
	time.Duration
	bare bool
}

func (t *timeout) UnmarshalText(text []byte) (err error) {
	t.bare = isBare(string(text))
	t.Duration, err = parseDuration(string(text))
	return err
}

// longestBareTimeout is more than anyone waits for a connection.
const longestBareTimeout = 5 * time.Minute

// check refuses a bare number that as seconds is absurd for what it limits, which
// takes at least the given time, and as milliseconds is not.
func (t timeout) check(flag string, least time.Duration) error {
	if t.bare && t.Duration > longestBareTimeout && t.Duration/1000 > least {
		return usagef("%[1]s: %[2]g would be seconds, which is %[3]v; give a unit: %[2]gms or %[2]gs", flag, t.Seconds(), t.Duration)
	}
	return nil
}

// A byteSize is a flag that counts bytes. As in iperf3, K, M, G and T are powers
// of 1,024, where a rate's are powers of 1,000.
type byteSize int64

var sizePattern = regexp.MustCompile(`^(?i)(\d+(?:\.\d+)?) ?(?:([KMGT])i?)?B?$`)

func (s *byteSize) UnmarshalText(text []byte) error {
	match := sizePattern.FindStringSubmatch(string(text))
	if match == nil {
		return fmt.Errorf("%q is not a number of bytes, such as 1200, 128K or 1.5G", text)
	}
	n, _ := strconv.ParseFloat(match[1], 64) // too many digits give +Inf, which is refused below
	if match[2] != "" {
		n = math.Ldexp(n, 10*(1+strings.Index("KMGT", strings.ToUpper(match[2]))))
	} else if n != math.Trunc(n) {
		return fmt.Errorf("%q is not a whole number of bytes", text)
	}
	if n >= math.MaxInt64 {
		return fmt.Errorf("%q is too large: the limit is 2^63 bytes", text)
	}
	*s = byteSize(math.Ceil(n))
	return nil
}

// int saturates, so that a 32-bit build refuses a huge size instead of wrapping it.
func (s byteSize) int() int { return int(min(int64(s), math.MaxInt)) }

// A percentage is a flag such as "0.5" or "0.5%", held as a share from 0 to 1.
type percentage float64

func (p *percentage) UnmarshalText(text []byte) error {
	// Scaling by the exponent is exact where dividing by 100 is not.
	share, err := strconv.ParseFloat(strings.TrimSuffix(string(text), "%")+"e-2", 64)
	if err != nil || share < 0 || share > 1 {
		return fmt.Errorf("%q is not a percentage from 0 to 100, such as 0.5%%", text)
	}
	*p = percentage(share)
	return nil
}

// A dscp is a flag that takes a code point as a number or by its name.
type dscp int

func (d *dscp) UnmarshalText(text []byte) error {
	names := map[string]int64{"LE": 1, "VA": 44, "EF": 46} // RFC 8622, 5865 and 3246
	for class := range int64(8) {
		names[fmt.Sprint("CS", class)] = 8 * class // RFC 2474
		for drop := int64(1); drop <= 3 && class >= 1 && class <= 4; drop++ {
			names[fmt.Sprintf("AF%d%d", class, drop)] = 8*class + 2*drop // RFC 2597
		}
	}
	code, named := names[strings.ToUpper(string(text))]
	if !named {
		var err error
		switch code, err = strconv.ParseInt(string(text), 0, 32); {
		case err == nil && code > 63 && code <= 255:
			return fmt.Errorf("%q is over 63; if it is a TOS byte, its code point is %d", text, code>>2)
		case err != nil || code < 0 || code > 63:
			return fmt.Errorf("%q is neither a number from 0 to 63 nor a name such as EF, AF41 or CS1", text)
		}
	}
	*d = dscp(code)
	return nil
}

// A network is a flag that takes a CIDR prefix or one address.
type network netip.Prefix

func prefixes(networks []network) (all []netip.Prefix) {
	for _, n := range networks {
		all = append(all, netip.Prefix(n))
	}
	return all
}

func (n *network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if ip, ipErr := netip.ParseAddr(string(text)); ipErr == nil {
		prefix, err = ip.Prefix(ip.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is neither an IP address nor a network such as 10.0.0.0/8", text)
	}
	*n = network(prefix)
	return nil
}
