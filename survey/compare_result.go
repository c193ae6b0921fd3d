package survey

import (
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/versus"
)

// ComparisonKind is the Kind of every [Comparison].
const ComparisonKind = "comparison"

// A Comparison says how a candidate path differs from a baseline. It encodes to JSON
// and back without loss. Text in it may come from a peer.
type Comparison struct {
	Schema  int    `json:"schema"`
	Kind    string `json:"kind"`
	Success bool   `json:"success"`
	// Error says why the comparison failed.
	Error string    `json:"error,omitempty"`
	Start time.Time `json:"start"`

	Baseline  ComparedPath `json:"baseline"`
	Candidate ComparedPath `json:"candidate"`

	// Confidence is the chance that all the intervals in Changes hold their true change
	// together. So two paths that are alike are said to differ, in any figure, in at most
	// one comparison in twenty.
	Confidence float64 `json:"confidence"`
	// Changes has each figure that was measured on both paths in half of the rounds or more.
	Changes []Change `json:"changes,omitempty"`

	PlannedRounds int            `json:"planned_rounds"`
	Rounds        []CompareRound `json:"rounds,omitempty"`
}

// A ComparedPath describes one of the two paths.
type ComparedPath struct {
	Peer string `json:"peer,omitempty"`
	// Settings are those of each run. They are zero if none succeeded.
	Settings speedtest.Settings `json:"settings,omitzero"`
	// OneProcess is set if the server ran in the client's process, whose CPU figure then
	// covers both.
	OneProcess bool `json:"one_process,omitzero"`
	// Findings are those that half of the runs or more had, as one of them worded it.
	Findings []speedtest.Finding `json:"findings,omitempty"`
}

// A CompareRound is one run on each path. If one failed, it has an Error and no figures.
type CompareRound struct {
	CandidateFirst bool               `json:"candidate_first"`
	Error          string             `json:"error,omitempty"`
	Baseline       map[Metric]float64 `json:"baseline,omitempty"`
	Candidate      map[Metric]float64 `json:"candidate,omitempty"`
}

// A Change is that of one figure, from the baseline to the candidate.
type Change struct {
	Metric Metric `json:"metric"`
	// Rounds counts those that measured it on both paths, and Baseline and Candidate
	// are the medians over them.
	Rounds    int     `json:"rounds"`
	Baseline  float64 `json:"baseline"`
	Candidate float64 `json:"candidate"`
	// Estimate is the typical change within a round. If Relative is set it is a share of
	// the baseline, so that -0.1 is 10% less. Otherwise it is in the metric's unit.
	Relative bool    `json:"relative"`
	Estimate float64 `json:"estimate"`
	// Interval is nil if there were too few rounds for one.
	Interval *ChangeInterval `json:"interval,omitempty"`
	// Differs is set if the interval leaves out zero. If it is not set, the paths could not
	// be told apart, which does not show that they are the same.
	Differs bool `json:"differs"`
}

// A ChangeInterval is a confidence interval, in the unit of its estimate.
type ChangeInterval struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Change returns that of a metric, and whether it was measured.
func (c *Comparison) Change(metric Metric) (Change, bool) {
	for _, change := range c.Changes {
		if change.Metric == metric {
			return change, true
		}
	}
	return Change{}, false
}

// A Metric names a figure of a comparison, and its unit.
type Metric string

// The metrics of bulk data. Loss is a share from 0 to 1, and needs datagram lines on both
// paths. Latency under load needs [speedtest.Config.Latency].
const (
	MetricUploadRate       Metric = "upload_bits_per_second"
	MetricDownloadRate     Metric = "download_bits_per_second"
	MetricUploadLoss       Metric = "upload_loss"
	MetricDownloadLoss     Metric = "download_loss"
	MetricIdleRTT          Metric = "idle_rtt_p50_us"
	MetricLoadedP50        Metric = "loaded_rtt_p50_us"
	MetricLoadedP99        Metric = "loaded_rtt_p99_us"
	MetricClientCPUPerByte Metric = "client_cpu_ns_per_byte"
	MetricServerCPUPerByte Metric = "server_cpu_ns_per_byte"
)

// The metrics of exchanges. Failed exchanges are a share from 0 to 1.
const (
	MetricExchangeRate         Metric = "exchanges_per_second"
	MetricFailedExchanges      Metric = "failed_exchanges"
	MetricExchangeP50          Metric = "exchange_rtt_p50_us"
	MetricExchangeP99          Metric = "exchange_rtt_p99_us"
	MetricClientCPUPerExchange Metric = "client_cpu_us_per_exchange"
	MetricServerCPUPerExchange Metric = "server_cpu_us_per_exchange"
)

// percentileError is the most by which a histogram rounds a percentile, as a share of it.
const percentileError = 1.0 / 128

// A comparedMetric says how a metric is compared. A path multiplies a rate or a cost, so
// their change is relative, but it adds to a delay or a loss.
type comparedMetric struct {
	metric   Metric
	relative bool
	// rounding can be the same in every round, so the interval must allow for it.
	rounding float64
}

// comparedMetrics are in the order of [Comparison.Changes].
var comparedMetrics = []comparedMetric{
	{metric: MetricUploadRate, relative: true},
	{metric: MetricDownloadRate, relative: true},
	{metric: MetricExchangeRate, relative: true},
	{metric: MetricUploadLoss},
	{metric: MetricDownloadLoss},
	{metric: MetricFailedExchanges},
	{metric: MetricIdleRTT},
	{metric: MetricLoadedP50, rounding: percentileError},
	{metric: MetricLoadedP99, rounding: percentileError},
	{metric: MetricExchangeP50, rounding: percentileError},
	{metric: MetricExchangeP99, rounding: percentileError},
	{metric: MetricClientCPUPerByte, relative: true},
	{metric: MetricServerCPUPerByte, relative: true},
	{metric: MetricClientCPUPerExchange, relative: true},
	{metric: MetricServerCPUPerExchange, relative: true},
}

func changesOver(rounds []CompareRound) (changes []Change) {
	complete, pairs := 0, map[Metric][]versus.Pair{}
	for _, round := range rounds {
		if round.Error == "" {
			complete++
		}
		for metric, before := range round.Baseline {
			if after, known := round.Candidate[metric]; known {
				pairs[metric] = append(pairs[metric], versus.Pair{Before: before, After: after})
			}
		}
	}
	for metric := range pairs {
		if 2*len(pairs[metric]) < complete {
			delete(pairs, metric)
		}
	}
	for _, m := range comparedMetrics {
		if pairs[m.metric] != nil {
			changes = append(changes, m.change(pairs[m.metric], len(pairs)))
		}
	}
	return changes
}

// change compares one of a number of figures.
func (m comparedMetric) change(pairs []versus.Pair, figures int) Change {
	var before, after []float64
	for _, p := range pairs {
		before, after = append(before, p.Before), append(after, p.After)
	}
	estimate := versus.Difference
	if m.relative {
		estimate = versus.Relative
	}
	found := estimate(pairs, figures)
	change := Change{
		Metric: m.metric, Rounds: len(pairs), Baseline: versus.Median(before), Candidate: versus.Median(after),
		Relative: m.relative, Estimate: found.Estimate,
	}
	if found.Bounded() {
		margin := m.rounding * (change.Baseline + change.Candidate)
		change.Interval = &ChangeInterval{found.Low - margin, found.High + margin}
		change.Differs = change.Interval.Low > 0 || change.Interval.High < 0
	}
	return change
}
