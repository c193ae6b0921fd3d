package survey

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest"
)

// serverLimits are those on one test, as far as the server has named them.
type serverLimits struct {
	rate     speedtest.Rate
	duration time.Duration
	bytes    int64
}

var noServerLimits = serverLimits{speedtest.Unlimited, math.MaxInt64, math.MaxInt64}

// A knownServer is what refusals have told of a server. The steps of a survey share one, so
// that none repeats a request that another had refused. It is safe for concurrent use.
type knownServer struct {
	// Once the server has been busy, each trial holds the turn while it runs.
	wasBusy atomic.Bool
	turn    chan struct{}

	mu    sync.Mutex
	named serverLimits
}

func newKnownServer() *knownServer {
	return &knownServer{named: noServerLimits, turn: make(chan struct{}, 1)}
}

// run runs a trial. Searches that run side by side would otherwise keep a busy server from each other.
func (k *knownServer) run(ctx context.Context, client *speedtest.Client) (*speedtest.Result, error) {
	if k.wasBusy.Load() {
		k.turn <- struct{}{}
		defer func() { <-k.turn }()
	}
	res, err := client.Run(ctx)
	if errors.Is(err, speedtest.ErrBusy) {
		k.wasBusy.Store(true)
	}
	return res, err
}

func (k *knownServer) limits() serverLimits {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.named
}

// learn takes the error of a test. Each limit is learned once, so a server that keeps
// lowering one cannot keep a client asking.
func (k *knownServer) learn(err error) {
	peer, ok := errors.AsType[*speedtest.PeerError](err)
	if !ok || peer.Limit == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch l, rate := &k.named, speedtest.Rate(peer.Limit); {
	case peer.Field == "Rate" && l.rate == noServerLimits.rate && rate >= speedtest.KbitPerSecond:
		l.rate = rate
	case peer.Field == "Duration" && l.duration == noServerLimits.duration:
		l.duration = time.Duration(peer.Limit)
	case peer.Field == "Bytes" && l.bytes == noServerLimits.bytes:
		l.bytes = peer.Limit
	}
}

// refusedField returns the field of a test's Config that either end would not take, or "".
func refusedField(err error) string {
	if bad, ok := errors.AsType[*speedtest.ConfigError](err); ok {
		return bad.Field
	}
	if peer, ok := errors.AsType[*speedtest.PeerError](err); ok {
		return peer.Field
	}
	return ""
}

// isRefusal reports whether a server that could be reached will not run a test.
func isRefusal(err error) bool { return isAnswer(err) && errors.Is(err, speedtest.ErrRefused) }
