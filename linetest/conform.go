package linetest

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// Conform checks that lines keep the contract of [transport.Line], and of each
// capability that they declare. It runs a subtest for each rule that applies to
// their kind, stream or datagram, and is best run under the race detector.
//
// Open returns the two ends of a new line. Calls to it never overlap, and two
// lines may be open at once. Datagram lines may lose, repeat and reorder. A rule
// fails if it takes over 10 s.
func Conform[C, S transport.Line](t *testing.T, open func() (client C, server S, err error)) {
	t.Helper()
	opener := func() (transport.Line, transport.Line, error) { return open() }
	rules, err := rulesFor(opener)
	if err != nil {
		t.Fatalf("linetest: %v", err)
	}
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			t.Helper()
			if err := r.apply(opener); err != nil {
				t.Errorf("linetest: %s: %v", r.promise, err)
			}
		})
	}
}

const (
	// ruleLimit leaves time for a more exact timeout within the rule to pass first.
	ruleLimit = 2 * defaultPatience
	// settleTime lets a goroutine reach the call in which it is to block.
	settleTime = 10 * time.Millisecond
)

type opener func() (client, server transport.Line, err error)

// A rule is one clause of the contract.
type rule struct {
	name, promise string
	test          func(*trial) error
}

var (
	streamRules = []rule{
		{"Bytes", "bytes must arrive intact and in order, whatever the sizes of reads and writes", eachWay(carryBytes)},
		{"PingPong", "a small write must arrive without waiting for more", pingPong},
		{"Duplex", "both directions must flow at once", duplex},
		{"Independent", "lines must not share data or fate", independent(carryBytes)},
		{"WriteThenClose", "what was written before Close must arrive", eachWay(writeThenClose)},
	}
	datagramRules = []rule{
		{"Boundaries", "each Write, up to the declared size, must be one Read", eachWay(carryDatagrams)},
		{"Independent", "lines must not share data or fate", independent(carryDatagrams)},
	}
	batchRule   = rule{"Batches", "a batch must be the same as its datagrams one by one", eachWay(carryBatches)}
	commonRules = []rule{
		{"CloseFreesRead", "a past deadline and Close must end a Read", eachWay(closeFreesRead)},
		{"CloseFreesWrite", "a past deadline and Close must end a Write, and fail later ones", eachWay(closeFreesWrite)},
		{"SpeedTest", "a verified test must pass", speedTest},
	}
)

// rulesFor opens one line, to learn its kind.
func rulesFor(open opener) ([]rule, error) {
	var rules []rule
	kind := rule{test: func(tr *trial) error {
		client, server, err := tr.open()
		if err != nil {
			return err
		}
		_, clientBatches := client.line.(transport.BatchLine)
		_, serverBatches := server.line.(transport.BatchLine)
		switch datagrams := lineconn.IsDatagram(client.line); {
		case datagrams != lineconn.IsDatagram(server.line):
			return errors.New("one end is a datagram line and the other a stream; declare datagrams at both")
		case !datagrams:
			rules = append(rules, streamRules...)
		case clientBatches || serverBatches:
			rules = append(rules, batchRule)
			fallthrough
		default:
			rules = append(rules, datagramRules...)
		}
		return nil
	}}
	if err := kind.apply(open); err != nil {
		return nil, err
	}
	return append(rules, commonRules...), nil
}

// apply runs the rule, and then closes the lines that it opened.
func (r rule) apply(open opener) error {
	tr := &trial{opener: open}
	err := bounded(ruleLimit, func() error { return r.test(tr) })
	if closeErr := bounded(defaultPatience, tr.close); err == nil && closeErr != nil {
		return fmt.Errorf("closing: %w", closeErr)
	}
	return err
}

// bounded is [within] for a function with no value.
func bounded(limit time.Duration, f func() error) error {
	_, err := within(limit, func() (struct{}, error) { return struct{}{}, f() })
	return err
}

// A trial holds the lines of one rule.
type trial struct {
	opener opener

	mu   sync.Mutex
	ends []*end
}

// An end is one end of a line under trial.
type end struct {
	line transport.Line
	// seed picks the bytes that this end sends, so that no two send the same.
	seed byte
	// closed keeps Close from being called twice, which a line need not allow.
	closed atomic.Bool
}

func (tr *trial) open() (client, server *end, err error) {
	near, far, err := tr.opener()
	if err != nil {
		return nil, nil, fmt.Errorf("open: %w", err)
	}
	if near == nil || far == nil {
		return nil, nil, errors.New("open returned a nil line and no error")
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	seed := byte(len(tr.ends))
	client, server = &end{line: near, seed: seed}, &end{line: far, seed: seed + 1}
	tr.ends = append(tr.ends, client, server)
	return client, server, nil
}

func (tr *trial) close() error {
	tr.mu.Lock()
	ends := tr.ends
	tr.mu.Unlock()
	abortAll(ends...)
	return nil
}

// abortAll closes ends at once, since one may wait for the other.
func abortAll(ends ...*end) {
	var closing sync.WaitGroup
	for _, e := range ends {
		closing.Go(e.abort)
	}
	closing.Wait()
}

func (e *end) abort() {
	if !e.closed.Swap(true) {
		abort(e.line)
	}
}

// together runs functions at once, and returns the first error without waiting
// for the rest, which it may have left blocked.
func together(functions ...func() error) error {
	errs := make(chan error, len(functions))
	for _, f := range functions {
		go func() { errs <- f() }()
	}
	for range functions {
		if err := <-errs; err != nil {
			return err
		}
	}
	return nil
}
