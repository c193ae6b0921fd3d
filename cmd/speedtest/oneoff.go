package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/speedtest/speedtest"
)

// errServed stops a one-off server whose test succeeded.
var errServed = errors.New("the one test was served")

// outcomeOf is the error with which a one-off server stops after its test.
func outcomeOf(res *speedtest.Result) error {
	if res.Success {
		return errServed
	}
	return fmt.Errorf("the test failed: %s", res.Error)
}

// A takenError matches ErrBusy without its words, which the client adds.
type takenError struct{}

func (takenError) Error() string { return "it serves one test, which has begun" }
func (takenError) Unwrap() error { return speedtest.ErrBusy }

// A oneOff admits the lines of one test. A request that the server refuses does not
// use the test up.
type oneOff struct {
	mu      sync.Mutex
	test    testIdentity
	streams map[int]bool                // admitted so far; nil until a line is
	open    map[*speedtest.Request]bool // admitted, and not ended
}

func newOneOff() *oneOff { return &oneOff{open: map[*speedtest.Request]bool{}} }

// A testIdentity is what the lines of a test share. A plain client sends no id,
// so its host and settings must do.
type testIdentity struct {
	id, host string
	settings speedtest.Settings
}

func identify(req *speedtest.Request) testIdentity {
	if !req.Plain {
		return testIdentity{id: req.TestID}
	}
	test := testIdentity{settings: req.Settings}
	if req.Addr != nil {
		test.host, _, _ = net.SplitHostPort(req.Addr.String())
	}
	return test
}

func (o *oneOff) admit(_ context.Context, req *speedtest.Request) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.streams == nil {
		o.test, o.streams = identify(req), map[int]bool{}
	}
	if identify(req) != o.test || !req.Probe && o.streams[req.Stream] {
		return takenError{}
	}
	if !req.Probe {
		o.streams[req.Stream] = true
	}
	o.open[req] = true
	return nil
}

// lineEnded reports whether the line was admitted. It frees the server if a test's
// probes end with none of its load admitted.
func (o *oneOff) lineEnded(req *speedtest.Request) (admitted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if req.Probe && len(o.streams) == 0 && identify(req) == o.test {
		o.streams = nil
	}
	admitted = o.open[req]
	delete(o.open, req)
	return admitted
}
