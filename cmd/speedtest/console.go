package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/report"
)

// A console is where a subcommand prints. Results go to stdout, and everything
// else to stderr, so that a program can parse the one and a person read the
// other. Pass text from a peer or a file through [report.Printable].
type console struct {
	stdout, stderr io.Writer
	flags          []*kong.Flag // of the subcommand
	flush          func()       // if set, writes what stdout and stderr have queued
}

// notef prints one line on stderr, made printable.
func (c *console) notef(format string, args ...any) {
	fmt.Fprintln(c.stderr, "speedtest:", report.Printable(fmt.Sprintf(format, args...)))
}

// logger returns a logger that writes to stderr.
func (c *console) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(c.stderr, &slog.HandlerOptions{Level: level}))
}

// terminalWidth is the number of columns of stdout, or 0 if it is not a
// terminal on which a line can be redrawn.
func (c *console) terminalWidth() int {
	file, ok := c.stdout.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

// printError prints each part of a joined error on a line of its own.
func (c *console) printError(err error) {
	if err == nil {
		return
	}
	for _, part := range splitJoined(err) {
		c.notef("%s", explain(part, c.flags))
	}
}

// explain is an error's message, with a ConfigError's field named by its flag.
func explain(err error, flags []*kong.Flag) string {
	if bad, ok := errors.AsType[*speedtest.ConfigError](err); ok {
		if flag := flagFor(bad.Field, flags); flag != nil {
			return strings.Replace(err.Error(), bad.Error(), "--"+flag.Name+": "+bad.Problem, 1)
		}
	}
	return err.Error()
}

// flagFor returns the flag that sets a field of a configuration, or nil.
func flagFor(field string, flags []*kong.Flag) *kong.Flag {
	for _, flag := range flags {
		if flag.Tag.Get("field") == field {
			return flag
		}
	}
	return nil
}

// splitJoined undoes [errors.Join]. Splitting the message at its line breaks
// instead would let a peer's text forge a line.
func splitJoined(err error) []error {
	if inner := errors.Unwrap(err); inner != nil && inner.Error() == err.Error() {
		return splitJoined(inner)
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	var parts []error
	for _, part := range joined.Unwrap() {
		parts = append(parts, splitJoined(part)...)
	}
	return parts
}
