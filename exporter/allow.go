package exporter

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/speedtest/speedtest/internal/hostport"
)

// An allowList holds the targets that the operator allowed for one protocol.
type allowList struct {
	usualPort string          // of an entry or a target that names none
	addresses map[string]bool // as hostport.Parse spells them
	networks  []allowedNetwork
}

type allowedNetwork struct {
	prefix netip.Prefix
	port   uint16
}

func parseAllowList(entries []string, usualPort string) (allowList, error) {
	list := allowList{usualPort: usualPort, addresses: map[string]bool{}}
	if len(entries) == 0 {
		return list, errors.New("no target is allowed")
	}
	for _, entry := range entries {
		if strings.Contains(entry, "/") {
			network, err := parseNetwork(entry, usualPort)
			if err != nil {
				return list, fmt.Errorf("%q is not a network such as 10.0.0.0/8 or fd00::/64:9100", entry)
			}
			list.networks = append(list.networks, network)
			continue
		}
		address, err := parseTarget(entry, usualPort)
		if err != nil {
			return list, err
		}
		list.addresses[address] = true
	}
	return list, nil
}

// parseTarget reads HOST or HOST:PORT. Its error quotes the text as it was given.
func parseTarget(target, usualPort string) (string, error) {
	if _, err := hostport.Parse(target); err != nil {
		return "", err
	}
	return hostport.Parse(hostport.WithPort(target, usualPort))
}

// parseNetwork reads IP/BITS or IP/BITS:PORT.
func parseNetwork(entry, usualPort string) (allowedNetwork, error) {
	ip, rest, _ := strings.Cut(entry, "/")
	bits, port, hasPort := strings.Cut(rest, ":")
	if !hasPort {
		port = usualPort
	}
	prefix, prefixErr := netip.ParsePrefix(ip + "/" + bits)
	address, portErr := netip.ParseAddrPort(net.JoinHostPort(ip, port))
	return allowedNetwork{prefix, address.Port()}, errors.Join(prefixErr, portErr)
}

// check returns the address to dial, which is the very one that it judged.
func (l allowList) check(target string) (address string, allowed bool, err error) {
	if address, err = parseTarget(target, l.usualPort); err != nil {
		return "", false, err
	}
	ip, _ := netip.ParseAddrPort(address) // of a name it is the zero value, which is in no network
	return address, l.addresses[address] || slices.ContainsFunc(l.networks, func(n allowedNetwork) bool {
		return n.port == ip.Port() && n.prefix.Contains(ip.Addr())
	}), nil
}
