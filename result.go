package speedtest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/stats"
)

// Schema is the version of a [Result]'s JSON form.
const Schema = 1

// A Result holds the figures of a test, as far as it got. It encodes to JSON
// and back without loss. Text in it may come from the peer.
type Result struct {
	Schema  int  `json:"schema"`
	Success bool `json:"success"`
	// Error says why the test failed.
	Error string    `json:"error,omitempty"`
	Start time.Time `json:"start"`
	// Client is the name of the client's host. Only a client's result has it.
	Client string `json:"client,omitempty"`
	// Peer describes the other end, if the dialer or the line can.
	Peer string `json:"peer,omitempty"`
	// Protocol names what the two ends spoke: "spt1" or "iperf3".
	Protocol string `json:"protocol,omitempty"`
	// PlainPeer is set if the test ran without the protocol extension.
	PlainPeer bool `json:"plain_peer,omitzero"`
	// TestID is shared by the results that a server gives for the lines of one
	// test. It is empty with a plain peer.
	TestID   string   `json:"test_id,omitempty"`
	Settings Settings `json:"settings"`

	// Upload and Download are nil only for a direction that was not asked for.
	Upload   *Flow    `json:"upload,omitempty"`
	Download *Flow    `json:"download,omitempty"`
	Latency  *Latency `json:"latency,omitempty"`
	// Exchanges is nil unless they were the workload. The test then has no direction.
	Exchanges *stats.Exchanges `json:"exchanges,omitempty"`
	Streams   []Stream         `json:"streams,omitempty"`

	// ClientCPU and ServerCPU are the cores that each whole process kept busy.
	ClientCPU *float64 `json:"client_cpu_cores,omitempty"`
	ServerCPU *float64 `json:"server_cpu_cores,omitempty"`
	// OneProcess is set if both ends ran in one process. The two CPU figures are
	// then of the same work, and must not be added.
	OneProcess bool `json:"one_process,omitzero"`
	// Findings name the causes of poor figures, where there is evidence.
	Findings []Finding `json:"findings,omitempty"`
	// Gates is for the caller to fill from [Result.Judge], so that reports show them.
	Gates []Gate `json:"gates,omitempty"`
}

// Settings are what a test ran with: a [Config] with its defaults filled in.
// Mode, PayloadSize and Rate may be unset if no line could be opened.
type Settings struct {
	Workload Workload `json:"workload,omitempty"`
	Mode     Mode     `json:"mode,omitempty"`
	// OverStream is set for UDP mode on a stream line, such as TLS.
	OverStream bool      `json:"over_stream,omitzero"`
	Direction  Direction `json:"direction,omitempty"`
	Streams    int       `json:"streams"`
	// Duration and Bytes are zero where there was no such limit.
	Duration time.Duration `json:"duration_s,omitzero"`
	Bytes    int64         `json:"bytes,omitzero"`
	Warmup   time.Duration `json:"warmup_s,omitzero"`
	Interval time.Duration `json:"interval_s"`
	// Rate is the target for each stream, or zero if there was none.
	Rate        Rate `json:"target_bits_per_second,omitzero"`
	PayloadSize int  `json:"payload_size,omitzero"`
	// ReplySize is that of exchanges, and PerSecond their target for each stream, or zero.
	ReplySize      int     `json:"reply_size,omitzero"`
	PerSecond      float64 `json:"target_per_second,omitzero"`
	Verify         bool    `json:"verify"`
	Incompressible bool    `json:"incompressible,omitzero"`
	Zeros          bool    `json:"zeros,omitzero"`
	Congestion     string  `json:"congestion,omitempty"`
	SocketBuffer   int     `json:"socket_buffer,omitzero"`
	DSCP           int     `json:"dscp,omitzero"`
	NoFastPaths    bool    `json:"no_fast_paths,omitzero"`
	Trial          bool    `json:"trial,omitzero"`
	// Latency is set at a client that asked for probes, even if it never sent one.
	Latency bool `json:"latency,omitzero"`
}

// CountsLoss reports whether what the path drops shows as loss. A stream line
// resends it, so there it shows as delay.
func (s Settings) CountsLoss() bool { return s.Mode == UDP && !s.OverStream }

// A Flow is one direction of a test, or of one of its streams.
type Flow struct {
	// Rate is the payload that arrived, over Elapsed. Timing says how Elapsed
	// was found; if it is empty, no rate was measured.
	Rate    Rate          `json:"bits_per_second,omitzero"`
	Elapsed time.Duration `json:"seconds,omitzero"`
	Timing  Timing        `json:"timing,omitempty"`

	Sender   stats.Sent     `json:"sender,omitzero"`
	Receiver stats.Received `json:"receiver,omitzero"`
	// LongestStall is the longest time in which no stream got any payload. Only totals
	// have it, and not those of an upload to a plain server.
	LongestStall *stats.Stall `json:"longest_stall,omitempty"`
	// Path is the sender's transport's view of the first hop. For several
	// streams, counts and times are sums, and RTT is the mean.
	Path *stats.Path `json:"first_hop,omitempty"`
	// Intervals add up to the totals. Only a client's totals have them.
	Intervals []stats.Interval `json:"intervals,omitempty"`
}

// Timing says what bounds the time over which a rate was measured. That time is
// never shorter than the sender's for as many bytes.
type Timing string

// The ways to time a transfer.
const (
	// TimedByArrivals runs from the first arrival to the last.
	TimedByArrivals Timing = "arrivals"
	// TimedFromFirstWrite runs from the first write to the last arrival, less
	// the path's idle delay. It serves when there were few arrivals, or the first
	// was held up.
	TimedFromFirstWrite Timing = "first_write"
	// TimedByRoundTrip runs from the first write to the peer's report, less one
	// round trip. It serves with a plain server, which reports no arrival times.
	TimedByRoundTrip Timing = "round_trip"
	// TimedByWindow is the time for which the receiver counted. In iperf3's protocol it
	// stops when it is told to, and what is still on its way is neither received nor lost.
	TimedByWindow Timing = "window"
)

// A Stream is one line of a test.
type Stream struct {
	ID int `json:"id"`
	// Error says why the stream failed.
	Error string `json:"error,omitempty"`
	// Dial is how long the dial took. FirstReply runs from the start of the dial
	// to the server's first frame, since a proxy's dial can succeed before
	// anything is connected. Only a client knows them.
	Dial       *time.Duration `json:"dial_us,omitempty"`
	FirstReply *time.Duration `json:"first_reply_us,omitempty"`
	// RTT is the shortest round trip of the handshake.
	RTT *time.Duration `json:"handshake_rtt_us,omitempty"`
	// Moves counts the times that the server followed the client to a new port or address.
	Moves    int   `json:"moves,omitzero"`
	Upload   *Flow `json:"upload,omitempty"`
	Download *Flow `json:"download,omitempty"`
}

// Latency compares the path at rest with the path under the test's load.
type Latency struct {
	Idle   *stats.Latency `json:"idle,omitempty"`
	Loaded *stats.Latency `json:"loaded,omitempty"`
	// Added is the median round trip under load, less the idle one.
	Added     *time.Duration    `json:"added_us,omitempty"`
	Intervals []LatencyInterval `json:"intervals,omitempty"`
}

// A LatencyInterval covers the probes sent in one interval under load. Times
// count from the start of the measured sending.
type LatencyInterval struct {
	Start    time.Duration       `json:"start_s"`
	End      time.Duration       `json:"end_s"`
	Sent     int64               `json:"sent"`
	Received int64               `json:"received"`
	RTT      *stats.Distribution `json:"rtt_us,omitempty"`
}

// Flows yields each direction that was asked for, upload first. Range over the
// method value.
func (r *Result) Flows(yield func(Direction, *Flow) bool) {
	if r.Upload != nil && !yield(Upload, r.Upload) {
		return
	}
	if r.Download != nil {
		yield(Download, r.Download)
	}
}

// judge decides whether a measured test succeeded, and returns why not. The failure
// is one that belongs to no stream, or nil. nameSource, if set, may say more of damage.
func (r *Result) judge(records []measure.Line, failure error, nameSource func(*CorruptionError) string) error {
	var first, abandoned error
	failed := 0
	for i := range records {
		err := failureOf(&records[i])
		if err == nil {
			continue
		}
		r.Streams[i].Error = err.Error()
		if r.Settings.Streams > 1 && r.Settings.Workload != Connections && r.Protocol != iperf.Name && !errors.Is(err, ErrCorrupt) {
			err = fmt.Errorf("stream %d: %w", records[i].Stream, err)
		}
		if errors.Is(err, errAbandoned) {
			abandoned = err
		} else if failed++; first == nil || errors.Is(err, ErrCorrupt) && !errors.Is(first, ErrCorrupt) {
			first = err
		}
	}
	if damage, ok := errors.AsType[*CorruptionError](first); ok && nameSource != nil {
		if source := nameSource(damage); source != "" {
			first = fmt.Errorf("%w; %s", first, source)
		}
	}
	// Those that were abandoned might have failed too.
	if failed > 1 && abandoned == nil {
		first = fmt.Errorf("%w (%d of %d streams failed)", first, failed, len(records))
	}
	err := cmp.Or(first, abandoned, r.undelivered(), failure)
	if r.Success = err == nil; !r.Success {
		r.Error = err.Error()
	}
	r.explain(records)
	return err
}

// failureOf returns why a line failed. Damage comes first, since it may be what
// broke the line.
func failureOf(l *measure.Line) error {
	damage := cmp.Or(damageOf(l, Upload), damageOf(l, Download))
	if damage != nil && l.Err != nil {
		return fmt.Errorf("%w; then %w", damage, l.Err)
	}
	return cmp.Or(damage, l.Err)
}

func damageOf(l *measure.Line, direction Direction) error {
	receiver, server := l.Ends()
	if direction == Upload {
		receiver = server
	}
	switch received := l.Leg(direction.set()).Received; {
	case receiver.Damage != nil:
		d := receiver.Damage
		return &CorruptionError{Direction: direction, Stream: d.Stream, Sequence: d.Sequence, Warmup: d.Warmup, Offset: d.Offset}
	case received == nil:
	case received.Damage != nil:
		d := received.Damage
		return &CorruptionError{Direction: direction, Stream: l.Stream, Sequence: d.Sequence, Warmup: d.Warmup, Offset: d.Offset}
	case received.ValidationErrors > 0:
		return fmt.Errorf("%w: the server found %d damaged frames in the %s of stream %d, and does not say where",
			ErrCorrupt, received.ValidationErrors, direction, l.Stream)
	}
	return nil
}

// undelivered fails a direction in which nothing arrived.
func (r *Result) undelivered() error {
	for direction, flow := range r.Flows {
		switch {
		case flow.Receiver.Source == "" || flow.Receiver.Bytes > 0 || flow.Sender.Packets == 0 && r.Settings.Bytes > 0:
			// With fewer frames than streams, a server's line may have had none.
		case r.likelyTooLarge(flow):
			return fmt.Errorf("%w of the %s's %d datagrams of %d bytes; smaller frames crossed, so the size is the likely cause: try a smaller payload",
				ErrNoData, direction, flow.Sender.Packets, r.headerSize()+r.Settings.PayloadSize)
		default:
			return fmt.Errorf("%w of the %s's %d frames", ErrNoData, direction, flow.Sender.Packets)
		}
	}
	return nil
}

// likelyTooLarge reports whether a path that carried control frames lost all DATA,
// and more of it than chance would.
func (r *Result) likelyTooLarge(flow *Flow) bool {
	return r.Settings.Mode == UDP && r.headerSize()+r.Settings.PayloadSize > udp.MinPayload &&
		flow.Receiver.Bytes == 0 && flow.Receiver.Lost >= 3
}

// MarshalJSON implements [json.Marshaler].
func (s Settings) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Settings) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }

// MarshalJSON implements [json.Marshaler].
func (f Flow) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&f) }

// UnmarshalJSON implements [json.Unmarshaler].
func (f *Flow) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, f) }

// MarshalJSON implements [json.Marshaler].
func (s Stream) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Stream) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }

// MarshalJSON implements [json.Marshaler].
func (l Latency) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&l) }

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Latency) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, l) }

// MarshalJSON implements [json.Marshaler].
func (i LatencyInterval) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&i) }

// UnmarshalJSON implements [json.Unmarshaler].
func (i *LatencyInterval) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, i) }
