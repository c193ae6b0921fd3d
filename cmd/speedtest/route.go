package main

import (
	"crypto/tls"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/child"
	"github.com/speedtest/speedtest/transport/proxy"
)

const proxyPasswordVariable = "SPEEDTEST_PROXY_PASSWORD"

// routeFlags choose what a client's lines go through.
type routeFlags struct {
	Proxy             routeText `xor:"route" placeholder:"URL" help:"Go through a socks5://, socks5h://, http:// or https:// proxy."`
	ProxyPasswordFile string    `placeholder:"FILE" help:"Read the proxy's password from FILE instead of $$SPEEDTEST_PROXY_PASSWORD."`
	ProxyCA           string    `name:"proxy-ca" placeholder:"FILE" help:"Trust these PEM roots for an https:// proxy."`
	Exec              routeText `xor:"route" placeholder:"COMMAND" help:"Use a command's stdin and stdout as each line. %h and %p are the host and port."`

	command *child.Command // shared by all dialers, so that they take turns at the terminal
}

// A routeText may not be empty, or --proxy "$UNSET" would measure the direct path,
// and serve --ws "$UNSET" would open the usual port to all.
type routeText string

func (t *routeText) UnmarshalText(text []byte) error {
	if *t = routeText(strings.TrimSpace(string(text))); *t == "" {
		return errors.New("it is empty")
	}
	return nil
}

// A route makes the dialer of a "host:port". That of datagrams is nil if it has none.
type route struct {
	streams   func(address string) (transport.Dialer, error)
	datagrams func(address string) transport.Dialer
}

func infallible(dialer func(string) transport.Dialer) func(string) (transport.Dialer, error) {
	return func(address string) (transport.Dialer, error) { return dialer(address), nil }
}

func (f *routeFlags) route(socket transport.Socket) (route, error) {
	switch {
	case f.Proxy == "" && f.ProxyPasswordFile != "":
		return route{}, usagef("--proxy-password-file needs --proxy")
	case f.ProxyPasswordFile != "" && !strings.Contains(string(f.Proxy), "@"):
		return route{}, usagef("--proxy-password-file needs a user, as in --proxy SCHEME://USER@HOST")
	case f.ProxyCA != "" && !hasScheme(string(f.Proxy), "https"):
		return route{}, usagef("--proxy-ca needs --proxy https://...")
	case f.Proxy != "":
		return f.proxyRoute(socket)
	case f.Exec != "" && socket != transport.Socket{}:
		return route{}, usagef("socket options cannot be applied with --exec, whose command opens the sockets")
	case f.Exec != "":
		return f.execRoute()
	}
	return route{infallible(socket.TCP), socket.UDP}, nil
}

func (f *routeFlags) proxyRoute(socket transport.Socket) (r route, err error) {
	password, err := readSecret("--proxy-password-file", f.ProxyPasswordFile, proxyPasswordVariable)
	if err != nil {
		return r, err
	}
	config := new(tls.Config)
	if config.RootCAs, err = readRoots("--proxy-ca", f.ProxyCA); err != nil {
		return r, err
	}
	p, err := proxy.New(string(f.Proxy), proxy.Options{Socket: socket, Password: string(password), TLS: config})
	if err != nil {
		return r, usagef("--proxy: %w", err)
	}
	if r.streams = infallible(p.TCP); p.IsSOCKS() {
		r.datagrams = p.UDP
	}
	return r, nil
}

// An assignment often holds a password, which "program not found" would quote.
var assignment = regexp.MustCompile(`^\w+=`)

func (f *routeFlags) execRoute() (route, error) {
	if f.command == nil {
		words, err := splitWords(string(f.Exec), shellSyntax)
		switch {
		case err != nil:
		case len(words) == 0:
			err = errors.New("the command is empty")
		case assignment.MatchString(words[0]):
			err = errors.New("no shell reads the command, so it cannot start with NAME=VALUE: export the variable instead")
		default:
			f.command, err = child.New(words[0], words[1:]...)
		}
		if err != nil {
			return route{}, usagef("--exec: %w", err)
		}
	}
	return route{streams: func(address string) (transport.Dialer, error) {
		d, err := f.command.Dialer(address)
		if err != nil {
			return nil, usagef("--exec: %w", err)
		}
		return d, nil
	}}, nil
}

// needAddress lets only --exec do without one, and then a port has no use.
func (f *routeFlags) needAddress(given bool, port portFlag) error {
	if !given && (f.Exec == "" || port.Port != nil) {
		return errors.New(`expected "<address>"`)
	}
	return nil
}

var servesStdio = regexp.MustCompile(`\bserve\b.*--stdio\b`)

// checkWorkload refuses new connections with a server for each line, which would otherwise fail
// as they do behind a load balancer.
func (f *routeFlags) checkWorkload(workload speedtest.Workload) error {
	if workload == speedtest.Connections && servesStdio.MatchString(string(f.Exec)) {
		return usagef("--crr needs one server for all its lines, and serve --stdio takes one line: " +
			"start a server, and reach it with --exec 'ssh -W %%h:%%p HOST'")
	}
	return nil
}

func (f *routeFlags) isDirect() bool { return f.Proxy == "" && f.Exec == "" }

func (f *routeFlags) isHTTPProxy() bool { return hasScheme(string(f.Proxy), "http", "https") }

// awaitCommands returns when the processes of closed lines have ended.
func (f *routeFlags) awaitCommands() {
	if f.command != nil {
		f.command.Wait()
	}
}

// noteUnusedProxy keeps a direct figure from passing for that of the usual proxy. It
// never shows a variable's value, which may hold a password.
func (f *routeFlags) noteUnusedProxy(con *console, subject string) {
	names := slices.DeleteFunc([]string{"ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy"}, func(name string) bool {
		return os.Getenv(name) == "" || os.Getenv(name) == string(f.Proxy)
	})
	if len(names) > 0 {
		con.notef(`%s is set, and %s does not use it; to measure that proxy, give --proxy "$%s"`, names[0], subject, names[0])
	}
}

func hasScheme(url string, schemes ...string) bool {
	scheme, _, ok := strings.Cut(url, "://")
	return ok && slices.Contains(schemes, strings.ToLower(scheme))
}
