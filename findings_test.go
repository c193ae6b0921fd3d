package speedtest

import (
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// An upload is a healthy one, for a case to add evidence to.
type upload struct {
	*Result
	client, server *measure.Report
	spec           *measure.Spec
}

func newUpload() (upload, []measure.Line) {
	lines := []measure.Line{{
		Spec:  new(measure.Spec),
		Local: measure.Report{Sending: new(measure.Sending)},
		Peer:  measure.Report{Receiving: new(measure.Receiving)},
	}}
	flow := &Flow{Elapsed: time.Second, Receiver: stats.Received{Bytes: 1000, Packets: 100}}
	res := &Result{Settings: Settings{Direction: Upload, Streams: 1, PayloadSize: 1400}, Upload: flow}
	return upload{res, &lines[0].Local, &lines[0].Peer, lines[0].Spec}, lines
}

func (u upload) windowLimited(share float64, hop, path time.Duration) {
	u.Upload.Path = &stats.Path{MinRTT: hop, Busy: new(time.Second), ReceiveWindowLimited: new(time.Duration(share * 1e9))}
	u.spec.RTT = path
}

func TestFindingsFollowTheirEvidence(t *testing.T) {
	const ms = time.Millisecond
	limited := func(d time.Duration) *stats.Path { return &stats.Path{Busy: new(time.Second), SendBufferLimited: &d} }
	paced := func(u upload, offered Rate) {
		u.Settings.Rate, u.Upload.Sender = 100, stats.Sent{Packets: 100, Rate: offered}
	}
	for name, c := range map[string]struct {
		evidence   func(upload)
		code, says string
	}{
		"none": {func(upload) {}, "", ""},

		"a busy server":         {func(u upload) { u.ServerCPU = new(0.9) }, FindingCPUBound, "server's"},
		"time to spare":         {func(u upload) { u.ClientCPU = new(0.89) }, "", ""},
		"busy, but on target":   {func(u upload) { u.ClientCPU, u.Settings.Rate = new(1.0), 1 }, "", ""},
		"a quota used up":       {func(u upload) { u.ClientCPU, u.client.CPULimit = new(0.24), 250 }, FindingCPUBound, "client's process kept 0.24 cores busy of the 0.25"},
		"the other end's quota": {func(u upload) { u.ClientCPU, u.server.CPULimit = new(0.24), 250 }, "", ""},
		"four streams, one core": {
			func(u upload) { u.Settings.Streams, u.ServerCPU, u.server.CPULimit = 4, new(0.95), 1000 }, FindingCPUBound, "server's",
		},
		"four streams, four cores": {func(u upload) { u.Settings.Streams, u.ServerCPU, u.server.CPULimit = 4, new(0.95), 4000 }, "", ""},
		"busy overloading a link":  {func(u upload) { u.ClientCPU, u.Upload.Receiver.Lost = new(1.0), 10 }, "", ""},
		"bursts under a quota": {
			func(u upload) { u.ClientCPU, u.client.CPULimit, u.Upload.Receiver.Lost = new(0.25), 250, 10 }, FindingCPUBound, "client's",
		},
		"one process": {
			func(u upload) { u.OneProcess, u.ClientCPU, u.ServerCPU = true, new(1.8), new(1.8) }, FindingCPUBound, ": the process that runs both ends kept 1.80 cores busy.",
		},
		"two ends with time to spare": {func(u upload) { u.OneProcess, u.ClientCPU, u.ServerCPU = true, new(1.0), new(1.0) }, "", ""},

		"a small buffer":            {func(u upload) { u.Upload.Path = limited(time.Second / 2) }, FindingSendBuffer, "50%"},
		"the server's budget":       {func(u upload) { u.ServerCPU, u.server.BuffersHeld = new(0.6), true }, FindingServerBuffers, "buffers small"},
		"its limit, for one stream": {func(u upload) { u.ServerCPU, u.server.BuffersHeld = new(0.6), true }, FindingServerBuffers, "rate. Raise its"},
		"its limit, for several":    {func(u upload) { u.ServerCPU, u.server.BuffersHeld, u.Settings.Streams = new(0.6), true, 4 }, FindingServerBuffers, "rate. Use fewer streams, or"},
		"its limit, shared": {
			func(u upload) {
				u.ServerCPU, u.server.BuffersHeld, u.Settings.Streams, u.server.OtherTraffic = new(0.6), true, 4, 1
			}, FindingServerBuffers, "rate. Wait for the other tests on it to end, or",
		},
		"its limit, shared by many": {
			func(u upload) {
				u.ServerCPU, u.server.BuffersHeld, u.Settings.Streams, u.server.OtherTraffic = new(0.6), true, 400, 1
			}, FindingServerBuffers, "rate. Use fewer streams, or",
		},
		"a budget that did no harm":   {func(u upload) { u.ServerCPU, u.server.BuffersHeld = new(0.1), true }, "", ""},
		"a brief limit":               {func(u upload) { u.Upload.Path = limited(time.Second / 3) }, "", ""},
		"the server's window":         {func(u upload) { u.windowLimited(0.5, 0, 0); u.client.Ports, u.server.Ports = 1, 1 }, FindingReceiveWindow, "50%"},
		"a window seldom full":        {func(u upload) { u.windowLimited(0.4, 0, 0); u.client.Ports, u.server.Ports = 1, 1 }, "", ""},
		"a local forwarder's":         {func(u upload) { u.windowLimited(0.9, 0, 0); u.client.Ports, u.server.Ports = 1, 2 }, "", ""},
		"a nearby forwarder's":        {func(u upload) { u.windowLimited(0.9, 2*ms, 50*ms) }, "", ""},
		"a window beyond a NAT":       {func(u upload) { u.windowLimited(0.9, 49*ms, 50*ms) }, FindingReceiveWindow, "90%"},
		"a window that fills a queue": {func(u upload) { u.windowLimited(0.9, 50*ms, 50*ms); u.Upload.Path.RTT = 175 * ms }, "", ""},
		"a size not seen to pass":     {func(u upload) { u.client.Sending.MaxDatagram, u.Upload.Receiver.Bytes = 1447, 0 }, FindingOverMTU, "likely over"},
		"a byte over the MTU":         {func(u upload) { u.client.Sending.MaxDatagram = 1447 }, FindingOverMTU, "payload of 1399"},
		"a fit":                       {func(u upload) { u.client.Sending.MaxDatagram = 1448 }, "", ""},
		"fragments further on":        {func(u upload) { u.client.Sending.MaxDatagram, u.server.Receiving.MaxDatagram = 1472, 1248 }, FindingOverMTU, "payload of 1200"},
		"every datagram lost":         {func(u upload) { u.Settings.Mode, u.Upload.Receiver = UDP, stats.Received{Lost: 100} }, FindingOverMTU, "likely"},
		"the only datagram lost":      {func(u upload) { u.Settings.Mode, u.Upload.Receiver = UDP, stats.Received{Lost: 1} }, "", ""},
		"ENOBUFS":                     {func(u upload) { u.Upload.Sender.LocalDrops = 3 }, FindingLocalDrops, "3 datagrams"},
		"an overflow":                 {func(u upload) { u.Upload.Receiver.Lost, u.Upload.Receiver.LocalDrops = 2, new(int64(1)) }, FindingLocalDrops, "the 2 lost"},
		"another test's overflow":     {func(u upload) { u.Upload.Receiver.LocalDrops = new(int64(1)) }, "", ""},
		"loss on the path":            {func(u upload) { u.Upload.Receiver.Lost, u.Upload.Receiver.LocalDrops = 2, new(int64(0)) }, "", ""},
		"short of the target":         {func(u upload) { paced(u, 97) }, FindingSenderShort, "97 bit/s"},
		"near the target":             {func(u upload) { paced(u, 99) }, "", ""},
		"a fast path refused":         {func(u upload) { u.server.Fallback = "no pipe" }, FindingFastPathOff, "server had to give up"},

		"a stopped receiver":       {func(u upload) { u.server.Stalled = 2 * time.Second }, FindingStalled, "server's process was stopped, or short of CPU, for 2s"},
		"with the kernel's times":  {func(u upload) { u.server.Stalled, u.server.Receiving.Stamped = 2*time.Second, true }, "", ""},
		"a stopped sender":         {func(u upload) { u.client.Stalled = time.Second }, FindingStalled, "client's"},
		"an outage":                {func(u upload) { u.Upload.LongestStall = &stats.Stall{Length: 600 * ms} }, FindingOutage, "0.6 s"},
		"the sender's own":         {func(u upload) { u.Upload.LongestStall, u.client.Stalled = &stats.Stall{Length: 600 * ms}, 500*ms }, FindingStalled, "client's"},
		"a late wake-up":           {func(u upload) { u.client.Stalled = 200 * ms }, "", ""},
		"another test as large":    {func(u upload) { u.server.OtherTraffic = 1000 }, FindingOtherTests, "50%"},
		"another too small to see": {func(u upload) { u.server.OtherTraffic = 9 }, "", ""},
	} {
		u, records := newUpload()
		c.evidence(u)
		u.explain(records)
		expectFindings(t, name, u.Result, c.code, c.says)
	}
}

func expectFindings(t *testing.T, name string, res *Result, code, says string) {
	t.Helper()
	var codes, messages string
	for _, f := range res.Findings {
		codes, messages = codes+f.Code, messages+f.Message
	}
	if codes != code || !strings.Contains(messages, says) {
		t.Errorf("%s: found %q: %s", name, codes, messages)
	}
}

func TestALoadThatFillsNoQueueIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		congestion string
		ports      int64
		rate       Rate
		code       string
	}{
		"BBR": {"bbr", 1, 0, FindingQueueNotFilled}, "CUBIC": {"cubic", 1, 0, ""}, "BBR as far as a forwarder": {"bbr", 2, 0, ""}, "paced": {"bbr", 1, 1e6, ""},
	} {
		u, records := newUpload()
		u.Upload.Path, u.Latency = &stats.Path{Congestion: c.congestion}, &Latency{
			Idle: &stats.Latency{RTT: new(stats.Distribution)}, Loaded: &stats.Latency{RTT: new(stats.Distribution)}, Added: new(2 * time.Millisecond),
		}
		u.client.Ports, u.server.Ports, u.Settings.Rate = 1, c.ports, c.rate
		new(latency).explain(u.Result, &records[0])
		expectFindings(t, name, u.Result, c.code, "")
	}
}
