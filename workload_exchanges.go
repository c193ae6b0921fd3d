package speedtest

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/exchange"
	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// exchanges is the workload of requests and replies. With [Connections], its one line only
// controls them.
type exchanges struct {
	streams
	setUp   sync.Once
	client  *exchange.Client // set once a line has been accepted
	outcome exchange.Outcome
}

func newExchanges(r *runner) *exchanges {
	x := &exchanges{outcome: exchange.Outcome{Exchanges: new(stats.Exchanges)}}
	if r.config.Workload == Connections {
		x.init(r, 1)
	} else {
		x.init(r, r.config.Streams)
	}
	return x
}

func (x *exchanges) open(ctx context.Context) error {
	return x.openAll(ctx, func(stream int) engine.Env {
		l := &x.lines[stream]
		return engine.Env{
			Amend: func(r *measure.Report) { x.client.Amend(stream, r) },
			TakeOver: func() func() error {
				spec := &l.machine.Agreement().Spec
				x.setUp.Do(func() {
					x.client = exchange.NewClient(ctx, exchange.Config{
						Spec: spec, Dial: x.dialAnother(l.conn, spec), ConnectTimeout: x.config.ConnectTimeout, InRealTime: l.conn.HasSocket(),
						Direct: lineconn.DialerOf(x.dialer).Private && l.conn.IsBare(),
					})
				})
				if x.config.Workload == Connections {
					return nil
				}
				return x.client.Attach(stream, l.conn, l.Endpoint, spec.RTT)
			},
		}
	})
}

// dialAnother returns what dials a line for one exchange. It goes where the first line did, so
// that no exchange measures DNS, or finds another server.
func (x *exchanges) dialAnother(first *line.Line, spec *measure.Spec) func(context.Context) (*line.Line, error) {
	dialer, tuning := lineconn.DialerOf(x.dialer), tuningOf(spec, measure.Client)
	tuning.Brief = exchange.IsBrief(spec)
	preset := lineconn.Preset{Congestion: x.config.Congestion, Buffer: x.config.SocketBuffer, Brief: true, Addr: first.SocketPeer()}
	return func(ctx context.Context) (*line.Line, error) {
		conn, err := dialer.Open(ctx, preset)
		if err != nil {
			return nil, err
		}
		l := line.New(conn, line.Options{})
		if err := l.Configure(tuning); err != nil {
			l.HangUp()
			return nil, err
		}
		return l, nil
	}
}

func (x *exchanges) start() {
	for i := range x.lines {
		x.lines[i].Start()
	}
	x.client.Start()
	x.running.Go(func() {
		x.awaitLines()
		x.client.Stop(errAbandoned)
	})
}

func (x *exchanges) awaitLines() {
	for i := range x.lines {
		<-x.lines[i].ended
	}
}

func (x *exchanges) finish() error {
	x.outcome = x.client.Finish(func(interval stats.ExchangeInterval) {
		if x.config.OnExchanges != nil {
			x.config.OnExchanges(interval)
		}
	})
	for i := range x.lines {
		if x.outcome.Err != nil {
			x.lines[i].Fail(x.outcome.Err)
		} else if x.config.Workload == Connections {
			x.lines[i].EndSending()
		}
	}
	x.awaitLines()
	for i := range x.lines {
		if record := &x.lines[i].record; errors.Is(record.Err, exchange.ErrBehind) {
			record.Err = nil
		}
	}
	return nil
}

// report fills in res, and returns why the test failed, given the runner's error.
func (x *exchanges) report(res *Result, failure error) error {
	records := x.measure(res)
	if res.Exchanges = x.outcome.Exchanges; res.Exchanges.Count == 0 && failure == nil {
		failure = fmt.Errorf("%w from %s in reply to %d requests", ErrNoData, x.whom(), res.Exchanges.Failed)
		if cause := x.outcome.FirstFailure; res.Exchanges.Failed == 0 {
			failure = fmt.Errorf("%w: no request was made after the warm-up", ErrNoData)
		} else if records[0].Peer.Trouble != "" {
			failure = fmt.Errorf("%w; the server says: %s", failure, inert.Text(records[0].Peer.Trouble))
		} else if cause != nil {
			failure = fmt.Errorf("%w: %w", failure, publicError(cause))
		}
	}
	err := res.judge(records, failure, nil)
	res.explainExchanges(records, x.outcome.FirstFailure)
	return err
}
