package iperf

import (
	"encoding/json"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

// A Watcher is told of one test at one end, stream by stream, in the terms that iperf3
// prints. Its methods are called one at a time, and the test waits for them.
type Watcher interface {
	// Start is called as data begins to flow. It returns the length of a Period, or 0
	// for one that covers all that is omitted, and one for the rest.
	Start(*Setup) time.Duration
	Period(*Period)
	// Output is called at a server whose client asked for that, before the client's
	// figures have come.
	Output(*Outcome) Output
	// End is always called, and last. If Start was not, the Outcome has only its Err.
	End(*Outcome)
}

// A Setup describes a test that is about to begin.
type Setup struct {
	Role   measure.Role
	Cookie string
	// Params has its Length filled in. At a server, its texts are the client's own.
	Params *Params
	// Peer is the far end of the control connection, or nil. MSS is that connection's, or 0.
	Peer net.Addr
	MSS  int
	// SendBuffer and ReceiveBuffer are the first stream's, as the kernel gives them, or 0.
	SendBuffer, ReceiveBuffer int
	// Streams are in the order in which they were opened, and so in every later list.
	Streams []StreamSetup
}

// A StreamSetup describes one stream.
type StreamSetup struct {
	// Number is different for each.
	Number int
	// Either address may be nil.
	Local, Remote net.Addr
	Sends         bool
}

// Counts are what one end of a stream sent or received.
type Counts struct {
	Bytes int64
	// Packets counts the datagrams that were sent, or for a receiver those that arrived or
	// were Lost. In a Period, Lost falls below 0 if datagrams prove only late.
	Packets, Lost int64
	// OutOfOrder is known only at this end.
	OutOfOrder int64
	Jitter     time.Duration
	// Retransmits is a TCP sender's, or nil.
	Retransmits *int64
	// Elapsed is the time in which the bytes were sent, or arrived.
	Elapsed time.Duration
}

// A Period is one slice of a test. Its times begin again after those that are Omitted. Each
// stream's part lasts for its own Elapsed.
type Period struct {
	Start   time.Duration
	Omitted bool
	Streams []Sample
}

// A Sample is one stream's part of a [Period].
type Sample struct {
	Counts
	// TCP is the state of a sender's socket at the period's end, or nil.
	TCP *sock.TCPState
}

// An Outcome is the measured part of a test, as far as it got.
type Outcome struct {
	Streams []StreamOutcome
	// The peer's are nil or empty until it has given its figures.
	CPU, PeerCPU               *CPU
	Congestion, PeerCongestion string
	// Output is the server's, if this client asked for it. It is the server's own text.
	Output Output
	// Err is why the test failed. It may hold a [*StateError].
	Err error
}

// A StreamOutcome has the counts of both ends. The peer's are nil until it has given them.
type StreamOutcome struct{ Sent, Received *Counts }

// CPU is what a whole process used, in percent of one core.
type CPU struct{ User, System float64 }

// Output is what a server printed of a test: text, or else JSON.
type Output struct {
	Text string          `json:"server_output_text,omitempty"`
	JSON json.RawMessage `json:"server_output_json,omitempty"`
}
