package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// A Setting is a part of a request that a server may object to.
type Setting uint8

// The settings. Their numbers are part of the protocol.
const (
	DurationSetting Setting = iota + 1
	RateSetting
	BytesSetting
	StreamsSetting
	PayloadSetting
	IntervalSetting
	CongestionSetting
	BufferSetting
	DSCPSetting
)

var settingFields = [...]string{"", "Duration", "Rate", "Bytes", "Streams", "PayloadSize", "Interval", "Congestion", "SocketBuffer", "DSCP"}

// Field returns the name of the setting in a client's configuration, or "" if it is unknown.
func (s Setting) Field() string {
	if int(s) >= len(settingFields) {
		return ""
	}
	return settingFields[s]
}

// SettingOf is the reverse of [Setting.Field].
func SettingOf(field string) Setting { return Setting(max(slices.Index(settingFields[:], field), 0)) }

// An Objection says which setting a server would not take. The zero value names none.
type Objection struct {
	Setting Setting
	// Limit is the most that the server allows, or 0 if it names none.
	Limit int64
}

// Over returns the objection to a setting that is over a limit.
func (s Setting) Over(limit int64) Objection { return Objection{s, limit} }

// Errorf returns a refusal, formatted as by [fmt.Errorf].
func (o Objection) Errorf(format string, args ...any) error {
	return &Failure{Code: Refused, Err: fmt.Errorf(format, args...), Objection: o}
}

// ObjectionOf returns the one that the peer is told with err.
func ObjectionOf(err error) Objection {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f.Objection
	}
	return Objection{}
}

// A Failure is an error with a [Code].
type Failure struct { //nolint:errname // the word says it already
	Code Code
	// Remote is set if Err is the peer's own account.
	Remote bool
	Err    error
	Objection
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
