package hostport

import (
	"fmt"
	"net"
	"regexp"
)

// inert matches a host that is one plain word to a shell, to a program's options and
// to HTTP. [Parse] allows more: a leading hyphen, and any text as an IPv6 zone.
var inert = regexp.MustCompile(`^[\w:][\w.:-]*(%[\w.-]+)?$`)

// Split is [Parse] for an address whose parts are handed to another program.
func Split(address string) (host, port string, err error) {
	parsed, err := Parse(address)
	if err != nil {
		return "", "", err
	}
	if host, port, _ = net.SplitHostPort(parsed); !inert.MatchString(host) {
		return "", "", fmt.Errorf("address %q has a host that could be taken for an option or for shell syntax", address)
	}
	return host, port, nil
}
