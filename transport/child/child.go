// Package child runs speed tests over the stdin and stdout of a child process, as
// OpenSSH's ProxyCommand does. Use it to reach a server through an SSH jump host,
// for example.
//
// [New] describes the command, and [Command.Dialer] returns a dialer that starts
// one process for each connection.
package child

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// A Command starts a process for each line. It is safe for concurrent use.
//
// The process and its descendants end with the line, or with this process however
// that ends. Only one that leaves the process group, as a daemon does, is spared.
// On Unix that takes one /bin/sh for each line.
//
// A process that asks a question on the terminal, as ssh does for a password, has
// the terminal until the first byte of its output.
type Command struct {
	program string
	args    []string

	terminal chan struct{} // holds a token while a process has the terminal
	// Each process holds a read lock. Unlike a WaitGroup, it lets a late dial overlap Wait.
	running sync.RWMutex
}

// New looks for the program. No shell reads the arguments. In each, %h stands for
// the host to reach, %p for its port, and %% for a percent sign. In %h:%p, an IPv6
// address gets brackets.
func New(program string, args ...string) (*Command, error) {
	if _, err := exec.LookPath(program); err != nil {
		return nil, err
	}
	return &Command{program: program, args: slices.Clone(args), terminal: make(chan struct{}, 1)}, nil
}

// String names the program only, since its arguments may hold a password.
func (c *Command) String() string { return "exec " + filepath.Base(c.program) }

// Dialer returns a Dialer of stream lines to a "host:port", which may be empty if
// the arguments have no %h or %p. It refuses a host that a program could take for an
// option, or a shell for syntax.
//
// A dial returns once the process has started. If the process then fails, the line's
// Read and Write give an [*Error].
func (c *Command) Dialer(addr string) (transport.Dialer, error) {
	var host, port string
	if addr != "" {
		var err error
		if host, port, err = hostport.Split(addr); err != nil {
			return nil, err
		}
	}
	args, name := c.expand(host, port), c.String()
	if usesAddress := !slices.Equal(c.expand("", ""), c.expand("host", "port")); usesAddress && addr == "" {
		return nil, errors.New("the command has %h or %p, so it needs an address")
	} else if usesAddress {
		name = addr + " via " + name
	}
	return &lineconn.Dialer{Name: name, Host: host, Relayed: true, Open: func(ctx context.Context, _ lineconn.Preset) (transport.Line, error) {
		return c.start(ctx, args)
	}}, nil
}

func (c *Command) expand(host, port string) (args []string) {
	tokens := strings.NewReplacer("%%", "%", "%h:%p", net.JoinHostPort(host, port), "%h", host, "%p", port)
	for _, arg := range c.args {
		args = append(args, tokens.Replace(arg))
	}
	return args
}

// Wait returns when the processes of all lines have ended, which is within 3 s of
// the last line's Close. A test does not wait so long for its lines. Dials wait until
// it has returned, so call it after the last test.
func (c *Command) Wait() {
	c.running.Lock()
	defer c.running.Unlock()
}
