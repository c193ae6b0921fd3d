package main

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/speedtest/speedtest"
)

// A oneOff admits the lines of one test. A request that the server refuses does not
// use the test up.
type oneOff struct {
	mu      sync.Mutex
	test    testIdentity
	streams map[int]bool // admitted so far; nil until a line is
}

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
		return fmt.Errorf("%w: it serves one test, which has begun", speedtest.ErrBusy)
	}
	if !req.Probe {
		o.streams[req.Stream] = true
	}
	return nil
}

// lineEnded frees the server if a test's probes end with none of its load admitted.
func (o *oneOff) lineEnded(req *speedtest.Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if req.Probe && len(o.streams) == 0 && identify(req) == o.test {
		o.streams = nil
	}
}
