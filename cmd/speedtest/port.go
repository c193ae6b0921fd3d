package main

import (
	"net"
	"strconv"

	"github.com/speedtest/speedtest/internal/hostport"
)

// portFlag is embedded by each subcommand that takes a server's address.
type portFlag struct {
	Port *uint16 `short:"p" placeholder:"PORT" help:"The server's port, if the address has none."`
}

// withPort checks an address as it was typed, and adds the flag's port if it was given.
func (f portFlag) withPort(address string) (string, error) {
	switch err := checkNoCredentials(address); {
	case err != nil, f.Port == nil:
		return address, err
	case isWeb(address):
		return "", usagef("--port: a WebSocket URL has its own, as in ws://HOST:PORT/PATH")
	}
	port := strconv.Itoa(int(*f.Port))
	whole := hostport.WithPort(address, port)
	if _, own, _ := net.SplitHostPort(whole); isUnix(address) {
		return "", usagef("--port: a Unix socket has none")
	} else if own != port && own != "" {
		return "", usagef("--port: the address %q has another port", address)
	}
	return whole, nil
}
