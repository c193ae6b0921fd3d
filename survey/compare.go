package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/transport"
)

// The bounds and default of [CompareConfig.Rounds]. With fewer than the least, a
// comparison of many figures could not tell any two paths apart.
const (
	MinCompareRounds     = 9
	DefaultCompareRounds = 12
	MaxCompareRounds     = 200
)

const (
	// compareFailures is how many failed runs end a comparison.
	compareFailures = 3
	// compareRecovery lets a path get rid of what a failed run left in it. A run that
	// succeeds leaves nothing, since it ends when its last byte has arrived.
	compareRecovery = time.Second
)

// CompareConfig describes a comparison. The zero value compares uploads, in about 30 s.
type CompareConfig struct {
	// Test describes the traffic. Its Duration and Bytes are the totals for each path, and
	// are divided among the rounds. With neither, a run takes about a second, or up to five
	// on a long path. StartDelay applies once, Warmup and the callbacks apply to every run,
	// and NoFastPaths is always on.
	Test speedtest.Config
	// Rounds is how many runs each path gets. More rounds give narrower intervals.
	Rounds int
	// Seed, if not zero, fixes the coin tosses that decide which path goes first.
	Seed uint64
	// OnRound is called after each round, from the goroutine that called [Compare], with
	// the comparison so far. That has no Changes yet, and must not be kept or changed.
	OnRound func(*Comparison)
}

// Validate returns the [*speedtest.ConfigError] that [Compare] would before it dials.
func (c CompareConfig) Validate() error {
	if c.Rounds != 0 && (c.Rounds < MinCompareRounds || c.Rounds > MaxCompareRounds) {
		return &speedtest.ConfigError{Field: "Rounds", Problem: fmt.Sprintf("%d is not between %d and %d", c.Rounds, MinCompareRounds, MaxCompareRounds)}
	}
	rounds := cmp.Or(c.Rounds, DefaultCompareRounds)
	switch t := c.Test; {
	case t.Duration > 0 && t.Duration < time.Duration(rounds)*time.Millisecond:
		return &speedtest.ConfigError{Field: "Duration", Problem: fmt.Sprintf("%v leaves less than 1ms for each of %d rounds", t.Duration, rounds)}
	case t.Bytes > 0 && t.Bytes < int64(rounds):
		return &speedtest.ConfigError{Field: "Bytes", Problem: fmt.Sprintf("%d leaves nothing for each of %d rounds", t.Bytes, rounds)}
	}
	return c.oneRun().Validate()
}

// oneRun returns the settings of a run, as far as they are known before dialling.
func (c CompareConfig) oneRun() speedtest.Config {
	run, rounds := c.Test, cmp.Or(c.Rounds, DefaultCompareRounds)
	if run.Duration > 0 {
		run.Duration /= time.Duration(rounds)
	}
	if run.Bytes > 0 {
		run.Bytes /= int64(rounds)
	}
	if run.Duration == 0 && run.Bytes == 0 {
		run.Duration = shortestCompareRun
	}
	run.NoFastPaths = true
	return run
}

// Compare measures how a candidate path differs from a baseline in rate, latency and CPU.
// Each round runs the same test on both, one after the other, in an order that a coin toss
// decides. So a drift in the conditions cannot pass for a difference between the paths.
//
// It always returns a Comparison, which after an error covers the rounds that were completed.
// A round in which a run fails is left out, and makes the comparison fail once the others
// have run. It gives up if that is the first round, or at the third failure.
func Compare(ctx context.Context, config CompareConfig, baseline, candidate transport.Dialer) (*Comparison, error) {
	c := &comparer{result: &Comparison{
		Schema: speedtest.Schema, Kind: ComparisonKind, Start: time.Now().Round(0),
		Confidence: versus.Confidence, PlannedRounds: cmp.Or(config.Rounds, DefaultCompareRounds),
	}}
	err := c.prepare(ctx, config, baseline, candidate)
	if err == nil {
		err = c.runRounds(ctx, config)
	}
	for _, path := range c.paths {
		if path != nil {
			path.summary.Findings = path.usualFindings()
		}
	}
	c.result.Changes = changesOver(c.result.Rounds)
	if c.result.Success = err == nil; err != nil {
		c.result.Error = err.Error()
	}
	return c.result, err
}

// A comparer runs one comparison.
type comparer struct {
	result *Comparison
	paths  [2]*comparerPath // the baseline, then the candidate
	// run has the settings of every run, and probes those of the idle probes before
	// it. probes is nil if there are none.
	run    speedtest.Config
	probes *speedtest.PingConfig
}

// A comparerPath is one of the two paths.
type comparerPath struct {
	role    string
	dialer  transport.Dialer
	summary *ComparedPath
	// runs counts those that succeeded, and findings has all of theirs.
	runs     int
	findings []speedtest.Finding
}

func newComparerPath(role string, d transport.Dialer, summary *ComparedPath) *comparerPath {
	summary.Peer = lineconn.DialerOf(d).Name
	return &comparerPath{role: role, dialer: versus.WrapLines(d, withLargeBuffers), summary: summary}
}

// blame names the path in an error.
func (p *comparerPath) blame(err error) error { return fmt.Errorf("%s: %w", p.role, err) }

// usualFindings returns one of each finding that at least half of the runs had.
func (p *comparerPath) usualFindings() (usual []speedtest.Finding) {
	counts := map[[2]string]int{}
	for _, f := range p.findings {
		kind := [2]string{f.Code, string(f.Direction)}
		if counts[kind]++; counts[kind] == (p.runs+1)/2 {
			usual = append(usual, f)
		}
	}
	return usual
}

func (c *comparer) runRounds(ctx context.Context, config CompareConfig) error {
	var failures []error
	toss := versus.Coin(cmp.Or(config.Seed, rand.Uint64()))
	for number := 1; number <= c.result.PlannedRounds; number++ {
		round := CompareRound{CandidateFirst: toss()}
		err := c.runRound(ctx, &round)
		if ctx.Err() != nil {
			return errors.Join(append(failures, context.Cause(ctx))...)
		}
		if err != nil {
			round.Error, failures = err.Error(), append(failures, fmt.Errorf("round %d: %w", number, err))
		}
		if c.result.Rounds = append(c.result.Rounds, round); config.OnRound != nil {
			config.OnRound(c.result)
		}
		if err == nil {
			continue
		}
		if number == 1 || len(failures) == compareFailures {
			break
		}
		_ = measure.Sleep(ctx, compareRecovery) // the next round reports an end
	}
	return errors.Join(failures...)
}

// runRound fills in the figures of both paths, or of neither.
func (c *comparer) runRound(ctx context.Context, round *CompareRound) (err error) {
	order := []int{0, 1}
	if round.CandidateFirst {
		slices.Reverse(order)
	}
	var figures [2]map[Metric]float64
	for _, i := range order {
		if figures[i], err = c.measure(ctx, c.paths[i]); err != nil {
			return c.paths[i].blame(err)
		}
	}
	round.Baseline, round.Candidate = figures[0], figures[1]
	return nil
}
