//go:build !linux

package testbed

import (
	"context"
	"errors"
	"io"
	"net"
)

var errNotLinux = errors.New(`the lab needs Linux network namespaces; use a Linux machine, or "speedtest compare" here`)

// A Namespace is a network namespace. Only Linux has them.
type Namespace struct{}

// Enter fails.
func (*Namespace) Enter() error { return errNotLinux }

func (*Namespace) do(func() error) error { return errNotLinux }

// RemoveRoute fails.
func (*Namespace) RemoveRoute() (func() error, error) { return nil, errNotLinux }

// Listening is false.
func (*Namespace) Listening(int) bool { return false }

// New fails.
func New(Config) (*Testbed, error) { return nil, errNotLinux }

// Close does nothing.
func (*Testbed) Close() {}

// Compress fails.
func (*Testbed) Compress(string) (*net.TCPAddr, func(), error) { return nil, nil, errNotLinux }

// Confined is false.
func Confined(ctx context.Context) (context.Context, bool) { return ctx, false }

// Confine fails.
func Confine(context.Context, io.Writer, io.Writer) (int, error) { return 0, errNotLinux }
