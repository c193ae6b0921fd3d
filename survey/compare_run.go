package survey

import (
	"context"
	"errors"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/stats"
)

func (p *comparerPath) runTest(ctx context.Context, config speedtest.Config) (*speedtest.Result, error) {
	client, err := speedtest.NewClient(config, p.dialer)
	if err != nil {
		return nil, err
	}
	return client.Run(ctx)
}

// measure makes one run on a path, and returns its figures.
func (c *comparer) measure(ctx context.Context, path *comparerPath) (map[Metric]float64, error) {
	figures := runFigures{}
	if c.probes != nil {
		if err := figures.addIdleLatency(ctx, *c.probes, path); err != nil {
			return nil, err
		}
	}

	// A result's own figure for the client ends with its last write, which on a buffered
	// path is long before the run does.
	var meter cpu.Meter
	var started time.Time
	config := c.run
	config.OnStart = func() {
		if c.run.OnStart != nil {
			c.run.OnStart()
		}
		meter, started = cpu.Start(), time.Now()
	}
	res, err := path.runTest(ctx, config)
	if err != nil {
		return nil, err
	}
	clientTime, known := meter.Used()
	if !known {
		clientTime = 0
	} else if config.Warmup > 0 {
		clientTime -= time.Duration(float64(clientTime) * config.Warmup.Seconds() / time.Since(started).Seconds())
	}

	if res.Exchanges != nil {
		figures.addExchanges(res, clientTime)
	} else {
		figures.addBulk(res, clientTime)
	}
	path.runs, path.findings = path.runs+1, append(path.findings, res.Findings...)
	path.summary.Settings, path.summary.OneProcess = res.Settings, path.summary.OneProcess || res.OneProcess
	return figures, nil
}

// runFigures are those of one run. One that was not measured is absent.
type runFigures map[Metric]float64

// addPositive adds a figure for which zero means unknown.
func (f runFigures) addPositive(metric Metric, value float64) {
	if value > 0 {
		f[metric] = value
	}
}

// addIdleLatency takes the exact median, since a summary's is rounded by more than a
// proxy adds to a long path.
func (f runFigures) addIdleLatency(ctx context.Context, probes speedtest.PingConfig, path *comparerPath) error {
	var rtts []float64
	probes.OnProbe = func(p stats.Probe) {
		if p.Measured() {
			rtts = append(rtts, float64(p.RTT)/1e3)
		}
	}
	if _, err := speedtest.Ping(ctx, probes, path.dialer); err != nil && !errors.Is(err, speedtest.ErrNoData) {
		return err
	}
	if rtts != nil {
		f[MetricIdleRTT] = versus.Median(rtts)
	}
	return nil
}

func (f runFigures) addPercentiles(p50, p99 Metric, rtt *stats.Distribution) {
	if rtt != nil {
		f[p50], f[p99] = float64(rtt.P50)/1e3, float64(rtt.P99)/1e3
	}
}

func (f runFigures) addBulk(res *speedtest.Result, clientTime time.Duration) {
	var bytes int64
	var serverSpan time.Duration // for which it sent or received
	for direction, flow := range res.Flows {
		rate, loss, span := MetricUploadRate, MetricUploadLoss, flow.Elapsed
		if direction == speedtest.Download {
			rate, loss, span = MetricDownloadRate, MetricDownloadLoss, flow.Sender.Elapsed
		}
		f.addPositive(rate, float64(flow.Rate))
		if share, known := flow.Receiver.Loss(); known && res.Settings.CountsLoss() {
			f[loss] = share
		}
		bytes, serverSpan = bytes+flow.Receiver.Bytes, max(serverSpan, span)
	}
	if l := res.Latency; l != nil && l.Loaded != nil {
		f.addPercentiles(MetricLoadedP50, MetricLoadedP99, l.Loaded.RTT)
	}
	if bytes > 0 {
		f.addPositive(MetricClientCPUPerByte, float64(clientTime)/float64(bytes))
		f.addPositive(MetricServerCPUPerByte, serverCores(res)*float64(serverSpan)/float64(bytes))
	}
}

func (f runFigures) addExchanges(res *speedtest.Result, clientTime time.Duration) {
	e := res.Exchanges
	f.addPositive(MetricExchangeRate, e.PerSecond)
	f.addPercentiles(MetricExchangeP50, MetricExchangeP99, e.RTT)
	if share, known := e.Loss(); known {
		f[MetricFailedExchanges] = share
	}
	if e.Count > 0 {
		f.addPositive(MetricClientCPUPerExchange, float64(clientTime)/1e3/float64(e.Count))
		f.addPositive(MetricServerCPUPerExchange, serverCores(res)*float64(e.Elapsed)/1e3/float64(e.Count))
	}
}

// serverCores returns 0 if they are unknown, or are the client's own.
func serverCores(res *speedtest.Result) float64 {
	const least = 0.01 // a server reports thousandths, so less may be over 5% out
	if res.ServerCPU == nil || *res.ServerCPU < least || res.OneProcess {
		return 0
	}
	return *res.ServerCPU
}
