package main

import (
	"net"
	"strconv"
	"strings"

	"github.com/speedtest/speedtest/internal/hostport"
)

// portFlag is embedded by each subcommand that takes a server's address.
type portFlag struct {
	Port *uint16 `short:"p" placeholder:"PORT" help:"The server's port, if the address has none."`
}

// withPort adds the flag's port, if it was given, to an address.
func (f portFlag) withPort(address string) (string, error) {
	if f.Port == nil {
		return address, nil
	}
	port := strconv.Itoa(int(*f.Port))
	whole := hostport.WithPort(address, port)
	if _, own, _ := net.SplitHostPort(whole); strings.HasPrefix(address, unixPrefix) {
		return "", usagef("--port: a Unix socket has none")
	} else if own != port && own != "" {
		return "", usagef("--port: the address %q has another port", address)
	}
	return whole, nil
}
