package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// faultRate is low, so that default socket buffers outlast a stall of a second.
	faultRate = 1 * mbit
	// faultAfter is how many packets cross before a fault: about 2 s of them.
	faultAfter = 220
	outageTime = time.Second
	// blackHoleTime is far beyond diagnosisTime, so the test does not end by the clock.
	blackHoleTime, diagnosisTime = 30 * time.Second, 10 * time.Second
)

// A lostRoute is a paced UDP test whose sender loses its route for a while.
type lostRoute struct{ transfer }

func (w lostRoute) String() string {
	return fmt.Sprintf("%v, with no route at the %s for %v", w.transfer, along(w.transfer, "client", "server"), outageTime)
}

func (w lostRoute) measure(ctx context.Context, t *trial) error {
	var outage time.Duration
	got, err := w.disturb(ctx, t, []string{serverAddress(nativePort)}, func(ctx context.Context) error {
		restore, err := along(w.transfer, t.bed.Client, t.bed.Server).RemoveRoute()
		if err != nil {
			return err
		}
		began := time.Now()
		_ = measure.Sleep(ctx, outageTime)
		outage = time.Since(began)
		return restore()
	})
	if err != nil {
		return err
	}
	got.Outage = outage
	t.result.Checks = judgeLostRoute(w, got)
	return nil
}

// A rebinding is a UDP test of both directions, whose client gets a new port.
type rebinding struct{ transfer }

func (w rebinding) String() string {
	return fmt.Sprintf("UDP both ways at %v for %v, through a NAT that changes the port", w.offered, w.duration)
}

func (w rebinding) measure(ctx context.Context, t *trial) error {
	nat, err := t.bed.NAT(nativePort)
	if err != nil {
		return err
	}
	defer nat.Close()
	got, err := w.disturb(ctx, t, []string{nat.Addr().String(), "--bidir"}, func(context.Context) error { return nat.Rebind() })
	if err != nil {
		return err
	}
	got.NATDrops = nat.Dropped()
	t.result.Checks = judgeRebinding(w, got)
	return nil
}

// A blackHole is a TCP test on a link whose MTU drops its full-size packets.
type blackHole struct{ transfer }

func (w blackHole) String() string { return fmt.Sprintf("%v, which must fail early", w.transfer) }

func (w blackHole) measure(ctx context.Context, t *trial) error {
	got, err := w.disturb(ctx, t, []string{serverAddress(nativePort)}, nil)
	if err != nil {
		return err
	}
	t.result.Checks = judgeBlackHole(got, along(w.transfer, t.result.Link.Up, t.result.Link.Down))
	return nil
}

// disturb runs our test, and calls fault, unless it is nil, in the middle of it.
// The fault's context ends when the test does.
func (w transfer) disturb(ctx context.Context, t *trial, args []string, fault func(context.Context) error) (*Disturbed, error) {
	if err := t.serveOurs(ctx, nativePort); err != nil {
		return nil, err
	}
	running, ended := context.WithCancel(ctx)
	faultErr := make(chan error)
	go func() { faultErr <- w.midway(running, t, fault) }()

	began := time.Now()
	stdout, code, err := program.Run(ctx, w.client(t, "ours", append([]string{t.Self, "run"}, args...)...))
	got := &Disturbed{ExitCode: code, Took: time.Since(began)}
	ended()
	if err := <-faultErr; err != nil {
		return nil, err
	}
	if parseErr := json.Unmarshal(stdout, &got.Test); parseErr != nil {
		got.Test = speedtest.Result{Error: message(cmp.Or(err, parseErr))}
	}
	t.result.Disturbed = got
	return got, t.count(ctx)
}

// midway goes by the link's count, since a busy host may start the test late.
func (w transfer) midway(ctx context.Context, t *trial, fault func(context.Context) error) error {
	for ; fault != nil && ctx.Err() == nil; _ = measure.Sleep(ctx, 10*ms) {
		counts, err := t.bed.Counts()
		if err != nil {
			return err
		}
		if along(w, counts.Up, counts.Down).Delivered >= faultAfter {
			return fault(ctx)
		}
	}
	return nil
}
