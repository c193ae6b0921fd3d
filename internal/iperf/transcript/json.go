package transcript

import (
	"encoding/json"
	"net"
	"strconv"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
)

type document struct {
	Start     *start            `json:"start"`
	Intervals []json.RawMessage `json:"intervals"`
	Dropped   int               `json:"intervals_dropped,omitzero"`
	End       end               `json:"end"`
	Error     string            `json:"error,omitempty"`
	Title     string            `json:"title,omitempty"`
	ExtraData string            `json:"extra_data,omitempty"`
	iperf.Output
}

type start struct {
	Connected []connection `json:"connected"`
	Version   string       `json:"version"`
	System    string       `json:"system_info"`
	*started
}

type connection struct {
	Socket     int    `json:"socket"`
	LocalHost  string `json:"local_host"`
	LocalPort  int    `json:"local_port"`
	RemoteHost string `json:"remote_host"`
	RemotePort int    `json:"remote_port"`
}

// started is the part of the start that a test lacks if it failed before data flowed.
type started struct {
	Timestamp     timestamp `json:"timestamp"`
	ConnectingTo  *endpoint `json:"connecting_to,omitempty"`
	Accepted      *endpoint `json:"accepted_connection,omitempty"`
	Cookie        string    `json:"cookie"`
	MSS           int       `json:"tcp_mss,omitzero"`
	DefaultMSS    *int      `json:"tcp_mss_default,omitempty"`
	Rate          uint64    `json:"target_bitrate"`
	KernelRate    uint64    `json:"fq_rate"`
	Window        int       `json:"sock_bufsize"`
	SendBuffer    int       `json:"sndbuf_actual"`
	ReceiveBuffer int       `json:"rcvbuf_actual"`
	Settings      settings  `json:"test_start"`
}

type timestamp struct {
	Time         string `json:"time"`
	Seconds      int64  `json:"timesecs"`
	Milliseconds int64  `json:"timemillisecs"`
}

type endpoint struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

type settings struct {
	Protocol      string  `json:"protocol"`
	Streams       int     `json:"num_streams"`
	Length        int     `json:"blksize"`
	Omit          int64   `json:"omit"`
	Time          int64   `json:"duration"`
	Bytes         int64   `json:"bytes"`
	Blocks        int64   `json:"blocks"`
	Reverse       int     `json:"reverse"`
	TOS           int     `json:"tos"`
	Rate          uint64  `json:"target_bitrate"`
	Bidirectional int     `json:"bidir"`
	KernelRate    uint64  `json:"fqrate"`
	Interval      float64 `json:"interval"`
	GSO           int     `json:"gso"`
	GRO           int     `json:"gro"`
}

type interval struct {
	Streams    []*row `json:"streams"`
	Sum        *row   `json:"sum"`
	ReverseSum *row   `json:"sum_bidir_reverse,omitempty"`
}

type end struct {
	Streams            []streamEnd `json:"streams,omitempty"`
	Sum                *row        `json:"sum,omitempty"`
	Sent               *row        `json:"sum_sent,omitempty"`
	Received           *row        `json:"sum_received,omitempty"`
	ReverseSum         *row        `json:"sum_bidir_reverse,omitempty"`
	ReverseSent        *row        `json:"sum_sent_bidir_reverse,omitempty"`
	ReverseReceived    *row        `json:"sum_received_bidir_reverse,omitempty"`
	CPU                cpuUse      `json:"cpu_utilization_percent,omitzero"`
	SenderCongestion   string      `json:"sender_tcp_congestion,omitempty"`
	ReceiverCongestion string      `json:"receiver_tcp_congestion,omitempty"`
}

type streamEnd struct {
	Sender   *row `json:"sender,omitempty"`
	Receiver *row `json:"receiver,omitempty"`
	UDP      *row `json:"udp,omitempty"`
}

type cpuUse struct {
	HostTotal    *float64 `json:"host_total,omitempty"`
	HostUser     *float64 `json:"host_user,omitempty"`
	HostSystem   *float64 `json:"host_system,omitempty"`
	RemoteTotal  *float64 `json:"remote_total,omitempty"`
	RemoteUser   *float64 `json:"remote_user,omitempty"`
	RemoteSystem *float64 `json:"remote_system,omitempty"`
}

func (t *transcript) start() *start {
	s := &start{Connected: []connection{}, Version: t.Version, System: t.System}
	if t.setup == nil {
		return s
	}
	for _, stream := range t.setup.Streams {
		local, remote := endpointOf(stream.Local), endpointOf(stream.Remote)
		s.Connected = append(s.Connected, connection{stream.Number, local.Host, local.Port, remote.Host, remote.Port})
	}
	p, offload := t.params, bit(t.Client != nil && t.Client.Offload)
	s.started = &started{
		Timestamp: timestamp{t.began.In(time.FixedZone("GMT", 0)).Format(time.RFC1123), t.began.Unix(), t.began.UnixMilli()},
		Cookie:    t.setup.Cookie, Rate: p.Rate, KernelRate: p.KernelRate,
		Window: p.Window, SendBuffer: t.setup.SendBuffer, ReceiveBuffer: t.setup.ReceiveBuffer,
		Settings: settings{
			Protocol: "TCP", Streams: p.Parallel, Length: p.Length, Omit: p.Omit, Time: p.Time, Bytes: p.Bytes, Blocks: p.Blocks,
			Reverse: bit(bool(p.Reverse)), TOS: p.TOS, Rate: p.Rate, Bidirectional: bit(bool(p.Bidirectional)), KernelRate: p.KernelRate,
			Interval: t.Interval.Seconds(), GSO: offload, GRO: offload,
		},
	}
	switch {
	case bool(p.UDP):
		s.Settings.Protocol = "UDP"
	case p.MSS != 0:
		s.MSS = p.MSS
	default:
		s.DefaultMSS = &t.setup.MSS
	}
	if t.Client != nil {
		s.ConnectingTo = &endpoint{t.Client.Host, t.Client.Port}
	} else {
		s.Accepted = new(endpointOf(t.setup.Peer))
	}
	return s
}

func bit(on bool) int {
	if on {
		return 1
	}
	return 0
}

// endpointOf gives an address that has no port as the host.
func endpointOf(addr net.Addr) endpoint {
	if addr == nil {
		return endpoint{Host: "unknown"}
	}
	host, port, err := net.SplitHostPort(addr.String())
	if err != nil {
		return endpoint{Host: addr.String()}
	}
	number, _ := strconv.Atoi(port) // 0 is none
	return endpoint{host, number}
}

func intervalOf(tables []periodTable) (i interval) {
	for _, table := range tables {
		if i.Streams = append(i.Streams, table.rows...); table.second {
			i.ReverseSum = table.sum
		} else {
			i.Sum = table.sum
		}
	}
	return i
}

func (t *transcript) end(outcome *iperf.Outcome) (e end) {
	for _, table := range t.summaryTables(outcome) {
		for _, p := range table.pairs {
			stream := streamEnd{Sender: p.sent, Receiver: p.received}
			if t.params.UDP {
				stream = streamEnd{UDP: p.merged()}
			}
			e.Streams = append(e.Streams, stream)
		}
		sent, received := table.sum.sent, table.sum.received
		var sum *row
		if t.params.UDP {
			// In these two rows alone, the key says which end the row describes.
			if sum = table.sum.merged(); sent != nil {
				sent.Sender = true
			}
			if received != nil {
				received.Sender = false
			}
		} else {
			e.SenderCongestion, e.ReceiverCongestion = congestionOf(outcome, table.sends)
		}
		if table.second {
			e.ReverseSum, e.ReverseSent, e.ReverseReceived = sum, sent, received
		} else {
			e.Sum, e.Sent, e.Received = sum, sent, received
		}
	}
	if c := outcome.CPU; c != nil {
		e.CPU.HostTotal, e.CPU.HostUser, e.CPU.HostSystem = new(c.User+c.System), &c.User, &c.System
	}
	if c := outcome.PeerCPU; c != nil {
		e.CPU.RemoteTotal, e.CPU.RemoteUser, e.CPU.RemoteSystem = new(c.User+c.System), &c.User, &c.System
	}
	return e
}

func congestionOf(outcome *iperf.Outcome, sends bool) (sender, receiver string) {
	if sends {
		return outcome.Congestion, outcome.PeerCongestion
	}
	return outcome.PeerCongestion, outcome.Congestion
}

func (t *transcript) document(outcome *iperf.Outcome) *document {
	d := &document{
		Start: t.start(), Intervals: []json.RawMessage{}, Dropped: t.kept.dropped, End: t.end(outcome),
		Title: t.params.Title, ExtraData: t.params.ExtraData, Output: t.serverOutput(outcome),
	}
	for _, item := range t.kept.items {
		d.Intervals = append(d.Intervals, item)
	}
	if outcome.Err != nil {
		d.Error = Describe(outcome.Err)
	}
	return d
}

// serverOutput is empty unless this is a client that asked for it.
func (t *transcript) serverOutput(outcome *iperf.Outcome) (output iperf.Output) {
	if t.Client == nil || t.params.ServerOutput == 0 {
		return output
	}
	if output = outcome.Output; !json.Valid(output.JSON) {
		output.JSON = nil
	}
	return output
}

func (t *transcript) closingJSON(outcome *iperf.Outcome) (out []byte) {
	d := t.document(outcome)
	if t.Events {
		if d.Error != "" {
			out = append(out, event("error", d.Error)...)
		}
		if d.JSON != nil {
			out = append(out, event("server_output_json", d.JSON)...)
		}
		if d.Text != "" {
			out = append(out, event("server_output_text", d.Text)...)
		}
		out = append(out, event("end", d.End)...)
	}
	if t.Document {
		out = append(append(out, indent(encode(d))...), '\n')
	}
	return out
}

func event(name string, data any) []byte {
	return append(encode(struct {
		Event string `json:"event"`
		Data  any    `json:"data"`
	}{name, data}), '\n')
}
