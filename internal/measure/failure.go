package measure

import (
	"context"
	"errors"
	"fmt"
)

// A Code is the kind of a line's failure, as the peer is told it.
type Code uint8

// The codes. Their numbers are part of the protocol.
const (
	Failed Code = iota
	Stopped
	Refused
	Busy
	TimedOut
	ProtocolError
)

// A Failure is an error with a [Code].
type Failure struct { //nolint:errname // the word says it already
	Code Code
	// Remote is set if Err is the peer's own account.
	Remote bool
	Err    error
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

// Errorf returns a [*Failure] of this kind, formatted as by [fmt.Errorf].
func (c Code) Errorf(format string, args ...any) error {
	return &Failure{Code: c, Err: fmt.Errorf(format, args...)}
}

// CodeOf returns the code under which err is told to the peer.
func CodeOf(err error) Code {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f.Code
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return Stopped
	}
	return Failed
}

// Ended returns why ctx ended, as an error that matches both its cause and
// ctx.Err.
func Ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, ours := errors.AsType[*Failure](cause); ours || errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}
