package iperf

import (
	"fmt"

	"github.com/speedtest/speedtest/internal/measure"
)

// A State is one byte on the control connection.
type State int8

// The states that are sent.
const (
	testStart       State = 1
	testRunning     State = 2
	testEnd         State = 4
	paramExchange   State = 9
	createStreams   State = 10
	ServerTerminate State = 11
	ClientTerminate State = 12
	exchangeResults State = 13
	displayResults  State = 14
	done            State = 16
	Busy            State = -1
	ServerError     State = -2
)

// A Number is one of iperf3's errors, which is all that a server can tell its client.
type Number int32

const (
	errDuration      Number = 5
	errStreams       Number = 6
	errLength        Number = 7
	errWindow        Number = 8
	errUnimplemented Number = 13
	errBurst         Number = 15
	errNoSCTP        Number = 18
	errUDPLength     Number = 20
	errTOS           Number = 21
	errRateLimit     Number = 27
	errDurationLimit Number = 37
	errInitTest      Number = 101
	errBadParams     Number = 114
	errSetBuffer     Number = 124
	errSetTOS        Number = 125
	errFlowLabel     Number = 127
	errNoProtocol    Number = 131
	errAffinity      Number = 132
	errCongestion    Number = 134
	errAuth          Number = 142
	errSilence       Number = 144
	errDontFragment  Number = 145
	errOverran       Number = 160
	errStream        Number = 206
)

var meanings = map[Number]string{
	errDuration:      "the test is too long",
	errStreams:       "there are too many streams",
	errLength:        "the block is too large",
	errWindow:        "the socket buffer is too large",
	errUnimplemented: "the server lacks a feature that the test needs",
	errBurst:         "the burst is too large",
	errNoSCTP:        "the server has no SCTP",
	errUDPLength:     "the datagram size is out of range",
	errTOS:           "the TOS is out of range",
	errRateLimit:     "the rate is over the server's limit",
	errDurationLimit: "the test is longer than the server's limit",
	errInitTest:      "the server will not start this test",
	errBadParams:     "the server could not read the request",
	errSetBuffer:     "the server cannot set that socket buffer size",
	errSetTOS:        "the server cannot set that TOS",
	errFlowLabel:     "the server cannot set a flow label",
	errNoProtocol:    "the server does not offer that protocol",
	errAffinity:      "the server cannot set its CPU affinity",
	errCongestion:    "the server cannot set that congestion control",
	errAuth:          "the server requires authentication",
	errSilence:       "the server heard nothing for too long",
	errDontFragment:  "the server cannot send without fragmenting",
	errOverran:       "the test ran past its time",
	errStream:        "a stream failed at the server",
}

// A StateError is a state with which the peer ended a test.
type StateError struct {
	State State
	// Number comes with [ServerError].
	Number Number
}

func (e *StateError) Error() string {
	switch meaning, known := meanings[e.Number]; {
	case e.State == Busy:
		return "it is running another test"
	case e.State != ServerError:
		return "it ended the test early"
	case known:
		return fmt.Sprintf("%s (iperf3 error %d)", meaning, e.Number)
	}
	return fmt.Sprintf("iperf3 error %d", e.Number)
}

// failure gives the error its kind.
func (e *StateError) failure() error {
	code := measure.Stopped
	switch {
	case e.State == Busy:
		code = measure.Busy
	case e.Number == errSilence || e.Number == errOverran:
		code = measure.TimedOut
	case e.Number >= 200: // those of streams
		code = measure.Failed
	case e.State == ServerError:
		code = measure.Refused
	}
	return &measure.Failure{Code: code, Remote: true, Err: e}
}

// A numberedError is a refusal for which iperf3 has a number.
type numberedError struct {
	error
	number Number
}

func (e numberedError) Unwrap() error { return e.error }

func refusal(number Number, format string, args ...any) error {
	return numberedError{measure.Refused.Errorf(format, args...), number}
}

// ErrKey refuses a client of a server that has a key.
var ErrKey = refusal(errAuth, "the server requires a key, which iperf3's protocol cannot carry")
