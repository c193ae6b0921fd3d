package exporter

import (
	"cmp"
	"context"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// A Module is a kind of test: the one in Config, unless Ping or IRTT is set.
type Module struct {
	Config speedtest.Config
	// IPerf3 runs Config's test against an iperf3 server.
	IPerf3 bool
	// Ping sends latency probes and no load. IRTT does the same to an irtt server.
	// Each needs a Duration.
	Ping *speedtest.PingConfig
	IRTT *irtt.Config

	// Dialer returns the dialer of an allowed "host:port", for use until ctx
	// ends. If it is nil, a ping runs over UDP, and any other test over TCP or UDP,
	// as Config.Mode says.
	Dialer func(ctx context.Context, target string) (transport.Dialer, error)
	// DataDialer, if set, does the same for the streams of an iperf3 test, and leaves
	// Dialer only the control connection. A UDP test that has a Dialer needs it.
	DataDialer func(ctx context.Context, target string) (transport.Dialer, error)
}

// figures sends the metrics of a test that succeeded.
type figures func(metrics)

// Validate returns an error that matches [*speedtest.ConfigError] if the module cannot
// be run. It dials nothing.
func (m Module) Validate() error {
	bad := func(field, problem string) error { return &speedtest.ConfigError{Field: field, Problem: problem} }
	switch {
	case m.Ping != nil && m.IRTT != nil, m.isPing() && m.IPerf3:
		return bad("Ping", "a module has at most one of Ping, IRTT and IPerf3")
	case m.DataDialer != nil && !m.IPerf3:
		return bad("DataDialer", "it is only for IPerf3")
	case m.IPerf3 && m.Config.Mode == speedtest.UDP && m.Dialer != nil && m.DataDialer == nil:
		return bad("DataDialer", "iperf3's UDP needs one, since Dialer opens the control connection")
	case m.isPing() && m.length() == 0, m.Config.Duration == speedtest.Endless:
		return bad("Duration", "a module's test needs an end")
	case m.Ping != nil:
		return m.Ping.Validate()
	case m.IRTT != nil:
		return m.IRTT.Validate()
	}
	_, err := m.client(transport.TCP(""), transport.UDP(""))
	return err
}

func (m Module) isPing() bool { return m.Ping != nil || m.IRTT != nil }

func (m Module) usualPort() string {
	switch {
	case m.IPerf3:
		return iperf3.DefaultPort
	case m.IRTT != nil:
		return irtt.DefaultPort
	}
	return hostport.DefaultPort
}

// length is the least time that the test takes. A byte limit may end it at once.
func (m Module) length() time.Duration {
	switch {
	case m.Ping != nil:
		return m.Ping.Duration
	case m.IRTT != nil:
		return m.IRTT.Duration
	}
	length := m.Config.StartDelay + m.Config.Warmup
	if m.Config.Latency {
		length += cmp.Or(m.Config.IdleTime, time.Second) // the client's default, and a test holds it to that
	}
	if m.Config.Bytes == 0 {
		length += cmp.Or(m.Config.Duration, speedtest.DefaultDuration)
	}
	return length
}

func (m Module) run(ctx context.Context, target string) (figures, error) {
	// Once made, the dialers outlive ctx, so that a cancelled client can tell the
	// server. Until then they are bound by ctx, or they could hold a turn for ever.
	dialing, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	detach := context.AfterFunc(ctx, release)
	dialer, data, err := m.dialers(dialing, target)
	if !detach() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	if m.isPing() {
		summary, err := m.ping(ctx, dialer)
		return func(to metrics) { to.ping(summary) }, err
	}
	client, err := m.client(dialer, data)
	if err != nil {
		return nil, err
	}
	res, err := client.Run(ctx)
	return func(to metrics) { to.result(res) }, err
}

func (m Module) ping(ctx context.Context, dialer transport.Dialer) (stats.Latency, error) {
	if m.IRTT != nil {
		return irtt.Ping(ctx, *m.IRTT, dialer)
	}
	return speedtest.Ping(ctx, *m.Ping, dialer)
}

func (m Module) client(dialer, data transport.Dialer) (*speedtest.Client, error) {
	if m.IPerf3 {
		return iperf3.NewClient(m.Config, dialer, data)
	}
	return speedtest.NewClient(m.Config, dialer)
}

// dialers returns the module's dialer, and that of iperf3's streams if they have their own.
func (m Module) dialers(ctx context.Context, target string) (dialer, data transport.Dialer, err error) {
	datagrams := m.isPing() || m.Config.Mode == speedtest.UDP
	switch {
	case m.Dialer != nil:
		dialer, err = m.Dialer(ctx, target)
	case datagrams && m.IPerf3:
		dialer, data = transport.TCP(target), transport.UDP(target)
	case datagrams:
		dialer = transport.UDP(target)
	default:
		dialer = transport.TCP(target)
	}
	if err == nil && m.DataDialer != nil {
		data, err = m.DataDialer(ctx, target)
	}
	return dialer, data, err
}
