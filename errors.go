package speedtest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

// The kinds of failure, for [errors.Is].
var (
	// ErrRefused means that nothing listens at the address, or that the server
	// will not run this test.
	ErrRefused = errors.New("refused")
	// ErrBusy means that the server has no room now, and may have later.
	ErrBusy = errors.New("server busy")
	// ErrTimeout means that a timeout of the test passed. The end of a context
	// gives the context's error.
	ErrTimeout = errors.New("timed out")
	// ErrProtocol means that the peer, or the path, broke the protocol.
	ErrProtocol = errors.New("protocol error")
	// ErrCorrupt means that bytes arrived damaged. See [CorruptionError].
	ErrCorrupt = errors.New("corrupt data")
	// ErrNoData means that a direction delivered nothing.
	ErrNoData = errors.New("nothing arrived")
	// ErrPlainPeer means that the test needs the protocol extension, and the
	// server lacks it.
	ErrPlainPeer = errors.New("the server is a plain SPT1 peer")
	// ErrServerClosed is returned by a [Server] after Shutdown or Close.
	ErrServerClosed = errors.New("speedtest: server closed")
)

// A PeerError is a failure that the other end reported. It matches the kind of
// failure that the peer named.
type PeerError struct {
	// Reason is the peer's own text, with control characters replaced.
	Reason string
	// Field names the field of [Config] that a server would not take. It is empty if there is
	// none, or the server did not say, as release 0.1.0 never does.
	Field string
	// Limit is the most that the server allows of it, or 0 if it named none. It is below what
	// was asked. For Duration it is in nanoseconds, with the warm-up. For Rate and Bytes it
	// covers one direction of all the streams together.
	Limit int64
	code  measure.Code
}

func (e *PeerError) Error() string {
	switch e.code {
	case measure.Refused:
		return "refused by the peer: " + e.Reason
	case measure.Busy:
		// An Admit hook that wraps ErrBusy sends its words too.
		return strings.TrimSuffix("the server is busy: "+strings.TrimPrefix(strings.TrimPrefix(e.Reason, ErrBusy.Error()), ": "), ": ")
	case measure.Stopped:
		return "stopped by the peer: " + e.Reason
	}
	return "the peer reports: " + e.Reason
}

// Unwrap returns the kind of failure, or nil.
func (e *PeerError) Unwrap() error { return kindOf(e.code) }

// A CorruptionError locates the first damage in a stream. It matches [ErrCorrupt].
type CorruptionError struct {
	Direction Direction
	Stream    int
	// Sequence numbers the frame. Warm-up frames are numbered apart.
	Sequence int64
	Warmup   bool
	// Offset is that of the first wrong byte in the frame's payload. It is
	// negative if something else stood where the frame's header should have.
	Offset int
}

func (e *CorruptionError) Error() string {
	phase, place := "", fmt.Sprintf("offset %d", e.Offset)
	if e.Warmup {
		phase = "warm-up "
	}
	if e.Offset < 0 {
		place += " (the frame's header)"
	}
	return fmt.Sprintf("corrupt %s: stream %d, %ssequence %d, %s", e.Direction, e.Stream, phase, e.Sequence, place)
}

// Unwrap returns [ErrCorrupt].
func (e *CorruptionError) Unwrap() error { return ErrCorrupt }

func kindOf(code measure.Code) error {
	switch code {
	case measure.Refused:
		return ErrRefused
	case measure.Busy:
		return ErrBusy
	case measure.TimedOut:
		return ErrTimeout
	case measure.ProtocolError:
		return ErrProtocol
	}
	return nil
}

// A kindError is an error that also matches a kind of failure.
type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return e.err.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }

// publicError gives an error from the engine the types that callers match.
func publicError(err error) error {
	if errors.As(err, new(*kindError)) {
		return err
	}
	if failure, ok := errors.AsType[*measure.Failure](err); ok {
		if failure.Remote {
			return &PeerError{Reason: inert.Text(failure.Err.Error()), Field: failure.Setting.Field(), Limit: failure.Limit, code: failure.Code}
		}
		if kind := kindOf(failure.Code); kind != nil {
			return &kindError{kind, err}
		}
	}
	if sock.IsRefused(err) {
		return &kindError{ErrRefused, err}
	}
	return err
}

// isStop reports whether the peer chose to end the test.
func isStop(err error) bool {
	peer, ok := errors.AsType[*PeerError](err)
	return ok && peer.code == measure.Stopped
}
