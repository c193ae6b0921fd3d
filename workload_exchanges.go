package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/exchange"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// reasonWait is how long, beyond a round trip, the control line has to say why the server
// closed another.
const reasonWait = 100 * time.Millisecond

// exchanges is the workload of requests and replies, with the line that controls them.
type exchanges struct {
	*runner
	control clientLine
	asked   atomic.Pointer[measure.Spec]
	preset  lineconn.Preset
	client  *exchange.Client
	// records have each stream's opening, and its failure.
	records []measure.Line
	outcome exchange.Outcome
}

func newExchanges(r *runner) *exchanges {
	x := &exchanges{runner: r, records: make([]measure.Line, r.config.Streams)}
	x.outcome.Exchanges = new(stats.Exchanges)
	return x
}

func (x *exchanges) open(ctx context.Context) error {
	if err := x.runner.open(ctx, &x.control, engine.Env{Deadline: x.deadline()}, func(conn *line.Line) (measure.Spec, error) {
		spec, err := x.config.spec(conn.MaxDatagram)
		if err == nil {
			x.asked.Store(&spec)
		}
		return spec, err
	}); err != nil {
		return err
	}
	// A name is looked up once, so that no exchange measures DNS, or finds another server.
	x.preset = lineconn.Preset{Congestion: x.config.Congestion, Buffer: x.config.SocketBuffer, Brief: x.config.Workload == Connections, Addr: x.control.conn.SocketPeer()}
	x.client = exchange.NewClient(ctx, exchange.Config{
		Spec: &x.control.machine.Agreement().Spec, Dial: x.dialAnother(), ConnectTimeout: x.config.ConnectTimeout, InRealTime: x.control.conn.HasSocket(),
	})
	x.running.Go(func() {
		<-x.control.ended
		x.client.Stop(errAbandoned)
	})
	if x.config.Workload == Connections {
		return nil
	}
	opening, failed := context.WithCancelCause(ctx)
	defer failed(nil)
	x.openEach(func(stream int) {
		if x.records[stream].Err = x.openStream(opening, stream); x.records[stream].Err != nil {
			failed(errAbandoned)
		}
	})
	if opening.Err() == nil {
		return nil
	}
	select {
	case <-x.control.ended:
	case <-time.After(x.client.Spec.RTT + reasonWait):
		x.abandon(errAbandoned)
	}
	x.client.Close()
	return measure.Ended(opening)
}

// dialAnother returns what dials a line for exchanges, in the caller's goroutine.
func (x *exchanges) dialAnother() func(context.Context) (*line.Line, error) {
	dialer, spec := lineconn.DialerOf(x.dialer), &x.control.machine.Agreement().Spec
	return func(ctx context.Context) (*line.Line, error) {
		conn, err := dialer.Open(ctx, x.preset)
		if err != nil {
			return nil, err
		}
		return x.prepare(line.New(conn, line.Options{}), spec)
	}
}

func (x *exchanges) prepare(l *line.Line, spec *measure.Spec) (*line.Line, error) {
	err := l.Configure(tuningOf(spec, measure.Client))
	if limit := l.MaxDatagram; limit > 0 && (!spec.Lossy || frame.HeaderSize+spec.Load().PayloadSize > limit) {
		err = errLinesDiffer
	}
	if err != nil {
		l.HangUp()
		return nil, err
	}
	return l, nil
}

func (x *exchanges) openStream(ctx context.Context, stream int) error {
	limit, silence := x.openingLimit()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, silence)
	defer cancel()
	record, began := &x.records[stream], finetime.Now()
	dialled, err := line.Dial(ctx, x.dialer, x.preset)
	if err != nil {
		return fmt.Errorf("dial: %w", err)
	}
	dialled.Private, record.Dial = false, new(finetime.Since(began))
	l, err := x.prepare(dialled.Use(line.Options{}), x.client.Spec)
	if err == nil {
		err = x.client.OpenStream(ctx, stream, l)
	}
	if err == nil {
		record.FirstReply = new(finetime.Since(began))
	}
	return err
}

func (x *exchanges) start() {
	x.control.Start()
	x.client.Start()
}

func (x *exchanges) finish() error {
	x.outcome = x.client.Finish(func(interval stats.ExchangeInterval) {
		if x.config.OnExchanges != nil {
			x.config.OnExchanges(interval)
		}
	})
	for stream, err := range x.outcome.StreamErrs {
		x.records[stream].Err = err
	}
	if x.outcome.Err != nil {
		x.control.Fail(x.outcome.Err)
	} else {
		x.control.EndSending()
	}
	<-x.control.ended
	return nil
}

// report fills in res, and returns why the test failed, given the runner's error.
func (x *exchanges) report(res *Result, failure error) error {
	control := &x.control.record
	for stream := range x.records {
		own := x.records[stream]
		x.records[stream] = *control
		record := &x.records[stream]
		if record.Stream, record.Err = stream, publicError(own.Err); own.Dial != nil || stream > 0 {
			record.Dial, record.FirstReply = own.Dial, own.FirstReply
		}
	}
	// What ended the control line ended the streams too, unless one of them began it.
	if err := control.Err; err != nil && !errors.Is(err, errAbandoned) {
		for stream := range x.records {
			x.records[stream].Err = nil
		}
		failure = err
	}
	placeDamage(x.records, x.outcome.Damage, control.Peer.Damage)
	res.Settings, res.Exchanges = x.config.settings(x.asked.Load()), x.outcome.Exchanges
	res.measure(x.records)
	if e := res.Exchanges; e.Count == 0 && failure == nil {
		failure = fmt.Errorf("%w from %s in reply to %d requests", ErrNoData, x.whom(), e.Failed)
		if cause := cmp.Or(x.outcome.FirstFailure, troubleOf(control)); cause != nil {
			failure = fmt.Errorf("%w: %w", failure, publicError(cause))
		}
	}
	err := res.judge(x.records, failure, nil)
	res.explainExchanges(control, x.outcome.FirstFailure)
	return err
}

// placeDamage puts the first damage that each end found into the record of its stream.
func placeDamage(records []measure.Line, local, peer *measure.Damage) {
	if local != nil {
		records[local.Stream%len(records)].Local.Receiving = &measure.Receiving{Damage: local}
	}
	if peer != nil {
		records[peer.Stream%len(records)].Peer.Receiving = &measure.Receiving{Damage: peer}
	}
}

func troubleOf(control *measure.Line) error {
	if control.Peer.Trouble == "" {
		return nil
	}
	return fmt.Errorf("the server says that %s", printable(control.Peer.Trouble))
}
