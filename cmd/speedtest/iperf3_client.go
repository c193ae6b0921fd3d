package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/iperf/transcript"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

func (f *iperf3Flags) runClient(ctx context.Context, con *console) int {
	out := &checkedWriter{Writer: con.stdout}
	f.params.ClientVersion = iperf3Release
	f.print.Errors, f.print.Client = con.stderr, &transcript.Client{Host: f.host, Port: int(f.port), Offload: f.offload, Params: &f.params}
	progress := &clientProgress{Watcher: transcript.New(out, f.print)}

	var err error
	if f.socket.Source, err = f.localAddress(ctx); err != nil {
		progress.End(&iperf.Outcome{Err: err})
		return exitFailed
	}
	control, data := f.dialers()
	client := iperf.Client{
		Control: progress.watchDials(control), Data: progress.watchDials(data), Params: f.params,
		ConnectTimeout: milliseconds(f.connectMilliseconds), ReceiveTimeout: milliseconds(f.silenceMilliseconds), Watcher: progress,
	}
	switch err = client.Run(ctx); {
	case out.err != nil:
		return failIperf3(con, fmt.Errorf("unable to write the output: %w", out.err))
	case err == nil, progress.started && errors.Is(err, context.Canceled): // an interrupt is how -t 0 ends
		return exitOK
	}
	return exitFailed
}

// dialers gives the streams alone their port, segment size and fragmenting, as iperf3 does.
func (f *iperf3Flags) dialers() (control, data transport.Dialer) {
	address, forControl, forData := net.JoinHostPort(f.host, strconv.Itoa(int(f.port))), f.socket, f.socket
	forControl.SourcePort = 0
	if f.params.UDP {
		forData.DontFragment = f.params.DontFragment != 0
		return forControl.TCP(address), forData.UDP(address)
	}
	forData.MSS = f.params.MSS
	return forControl.TCP(address), forData.TCP(address)
}

// A clientProgress follows a test's opening, so that a failure is named for its step.
type clientProgress struct {
	iperf.Watcher
	// dials and connections count those of both dialers. A dial may outlive the test.
	dials, connections atomic.Int64
	started            bool
}

func (p *clientProgress) watchDials(d transport.Dialer) transport.Dialer {
	return lineconn.DialerOf(d).Over("", func(_ context.Context, dial func() (io.ReadWriteCloser, error)) (io.ReadWriteCloser, error) {
		p.dials.Add(1)
		line, err := dial()
		if err == nil {
			p.connections.Add(1)
		}
		return line, err
	})
}

func (p *clientProgress) Start(setup *iperf.Setup) time.Duration {
	p.started = true
	return p.Watcher.Start(setup)
}

func (p *clientProgress) End(outcome *iperf.Outcome) {
	named := *outcome
	if connections := p.connections.Load(); outcome.Err != nil && connections == 0 {
		named.Err = &transcript.StepError{Step: transcript.Connect, Err: outcome.Err}
	} else if outcome.Err != nil && p.dials.Load() > connections {
		named.Err = &transcript.StepError{Step: transcript.ConnectStream, Err: outcome.Err}
	}
	p.Watcher.End(&named)
}

// A checkedWriter remembers its first error.
type checkedWriter struct {
	io.Writer
	err error
}

func (w *checkedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.err = cmp.Or(w.err, err)
	return n, err
}
