package transcript

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"

	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
)

// A StepError is a failure at one of iperf3's steps, which scripts know by their words.
type StepError struct {
	Step string
	Err  error
}

// The steps.
const (
	Connect       = "unable to connect to server - server may have stopped running or use a different port, firewall issue, etc."
	ConnectStream = "unable to connect stream"
	Listen        = "unable to start listener for connections"
)

func (e *StepError) Error() string { return e.Step + ": " + cause(e.Err) }
func (e *StepError) Unwrap() error { return e.Err }

// cause words a failed connect or bind as the C library does.
func cause(err error) string {
	call, _ := errors.AsType[*os.SyscallError](err)
	switch _, bare := err.(*net.OpError); { //nolint:errorlint // a wrapper says more than the system's words would
	case bare && call != nil:
		return strings.ToUpper(call.Err.Error()[:1]) + call.Err.Error()[1:]
	case measure.CodeOf(err) == measure.TimedOut:
		return "Connection timed out"
	}
	return err.Error()
}

const (
	clientTerminated = "the client has terminated"
	// Interrupted begins the message of a test that this end cut short.
	Interrupted = "interrupt - "
)

// serverErrors has iperf3's words for the refusals that scripts look for.
var serverErrors = map[iperf.Number]string{
	27:  "total required bandwidth is larger than server limit",
	37:  "client's requested duration exceeds the server's maximum permitted limit",
	142: "test authorization failed",
	160: "server test duration expired",
}

// Describe returns why a test failed, in iperf3's words if scripts match on them.
func Describe(err error) string {
	if state, ok := errors.AsType[*iperf.StateError](err); ok {
		switch words, known := serverErrors[state.Number]; {
		case state.State == iperf.Busy:
			return "the server is busy running a test. try again later"
		case state.State == iperf.ServerTerminate:
			return "the server has terminated"
		case state.State == iperf.ClientTerminate:
			return clientTerminated
		case known:
			return words
		}
	}
	switch step, ok := errors.AsType[*StepError](err); {
	case errors.Is(err, context.Canceled):
		return Interrupted + clientTerminated
	case ok:
		return step.Error()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "control socket has closed unexpectedly"
	}
	return err.Error()
}

// errorLine is what follows "iperf3: " in the text.
func errorLine(err error) string {
	text := inert.Text(Describe(err))
	if text == clientTerminated || strings.HasPrefix(text, Interrupted) {
		return text
	}
	return "error - " + text
}
