package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

// stdioFlags are those that suit --stdio, beside the limits and --grace. The rest need a socket or stdout.
var stdioFlags = strings.Fields("stdio key-file no-fast-paths quiet tls cert cert-key state-dir")

// serveStdio serves one line, and returns its outcome.
func (c *serveCmd) serveStdio(interrupt context.Context, con *console) error {
	for _, flag := range con.flags {
		if flag.Set && !flag.HasDefault && !slices.Contains(stdioFlags, flag.Name) && !strings.HasPrefix(flag.Name, "max-") {
			return usagef("--%s cannot be used with --stdio, which serves one line and opens no port", flag.Name)
		}
	}
	if isTerminal(os.Stdin) || isTerminal(os.Stdout) {
		return usagef("--stdio needs pipes, since a terminal changes bytes: start it with run --exec, and give ssh no -t")
	}
	key, err := c.key()
	if err != nil {
		return err
	}
	line, err := c.stdioLine()
	if err != nil {
		return err
	}
	outliveReaders()
	server := &speedtest.Server{Limits: c.limits(), Key: key, NoFastPaths: c.NoFastPaths}
	defer context.AfterFunc(interrupt, func() {
		c.shutDown(con.logger(slog.LevelInfo), server, true)
		server.Close()
	})()
	_, err = server.ServeLine(context.Background(), line)
	if interrupt.Err() != nil && errors.Is(err, speedtest.ErrServerClosed) {
		return context.Cause(interrupt)
	}
	return err
}

func (c *serveCmd) stdioLine() (net.Conn, error) {
	ln := transport.Listener(func() (stdio, error) { return stdio{}, nil })
	end, err := c.newEndpoint()
	if err != nil {
		return nil, err
	}
	if end.tls != nil {
		ln = transport.TLSListener(ln, end.tls)
	}
	return ln.Accept()
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// stdio is the process's own input and output as a line. Other processes may share
// those, so they are left in blocking mode, and only the exit frees a call that waits.
type stdio struct{}

func (stdio) Read(b []byte) (int, error)  { return os.Stdin.Read(b) }
func (stdio) Write(b []byte) (int, error) { return os.Stdout.Write(b) }
func (stdio) Close() error                { return cmp.Or(os.Stdout.Close(), os.Stdin.Close()) }
