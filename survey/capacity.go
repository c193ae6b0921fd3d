package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/transport"
)

// DefaultMaxLoss is the default of [CapacityConfig.MaxLoss].
const DefaultMaxLoss = 0.005

// CapacityTimeout is how long [Capacity] searches before it gives up.
const CapacityTimeout = time.Minute

// errOutOfTime has a code, so that it is not taken for the end of the caller's context.
var errOutOfTime = measure.TimedOut.Errorf("%w: the search did not settle on a rate in %v", speedtest.ErrTimeout, CapacityTimeout)

// CapacityConfig describes a search for a path's capacity. The zero value searches the upload.
type CapacityConfig struct {
	// Direction is [speedtest.Upload], the default, or [speedtest.Download].
	Direction speedtest.Direction
	// MaxLoss is the share of datagrams, from 0 to below 1, that the load may cause to be
	// lost. What the path also loses at lower rates does not count. It defaults to
	// [DefaultMaxLoss], and new(0.0) allows none.
	MaxLoss *float64
	// MaxRate caps the rate of every trial, and MaxBytes the payload of all together. By
	// default there is no cap.
	MaxRate  speedtest.Rate
	MaxBytes int64
	// PayloadSize, Key and ConnectTimeout are as in [speedtest.Config]. A path whose
	// largest datagram is under 1,200 bytes needs a PayloadSize, unless its lines declare that.
	PayloadSize    int
	Key            []byte
	ConnectTimeout time.Duration
	// OnTrial is called after each trial, from the goroutine that called [Capacity].
	OnTrial func(CapacityTrial)
}

// A CapacityLimit says what kept a rate from being higher.
type CapacityLimit string

// The limits. With any but the first, the path may carry more.
const (
	LimitPath      CapacityLimit = "path"
	LimitClientCPU CapacityLimit = "client_cpu"
	LimitServerCPU CapacityLimit = "server_cpu"
	// LimitServer means that the server refused a faster trial.
	LimitServer CapacityLimit = "server_limit"
	// LimitMaxRate and LimitMaxBytes are the caps in [CapacityConfig].
	LimitMaxRate  CapacityLimit = "max_rate"
	LimitMaxBytes CapacityLimit = "max_bytes"
)

// A CapacityResult is what [Capacity] found.
type CapacityResult struct {
	// Rate counts payload, in datagrams that each hold PayloadSize of it. It is 0 after an error.
	Rate speedtest.Rate `json:"bits_per_second,omitzero"`
	// IPRate also counts the test's, UDP's and IP's headers, as RFC 9097 does. It is 0 on
	// a line that is not plain UDP, whose headers are unknown.
	IPRate      speedtest.Rate `json:"ip_bits_per_second,omitzero"`
	PayloadSize int            `json:"payload_size,omitzero"`
	Limit       CapacityLimit  `json:"limit,omitempty"`
	// Loss is the share of datagrams that were lost at Rate, for any reason.
	Loss *float64 `json:"loss,omitempty"`

	// Trials, Bytes and Elapsed are what the search took: tests, payload sent, and time.
	Trials  []CapacityTrial `json:"trials,omitempty"`
	Bytes   int64           `json:"bytes"`
	Elapsed time.Duration   `json:"seconds"`
}

// A CapacityTrial is one test at one rate.
type CapacityTrial struct {
	Offered speedtest.Rate `json:"offered_bits_per_second"`
	// Delivered is the rate of arrivals, after any first burst if the trial was long enough to tell.
	Delivered speedtest.Rate `json:"bits_per_second"`
	// Loss is a share from 0 to 1.
	Loss float64 `json:"loss"`
	// Overloaded is set if the path did not keep up.
	Overloaded bool `json:"overloaded"`
	// Elapsed includes the handshake and the reports.
	Elapsed time.Duration `json:"seconds"`
}

// MarshalJSON implements [json.Marshaler].
func (r CapacityResult) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&r) }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *CapacityResult) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, r) }

// MarshalJSON implements [json.Marshaler].
func (t CapacityTrial) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&t) }

// UnmarshalJSON implements [json.Unmarshaler].
func (t *CapacityTrial) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, t) }

// Capacity finds the highest rate that a path delivers in one direction without growing a
// queue, or losing more than a bound. It overloads the path only briefly, to see what comes out.
//
// It always returns a result, which after an error says only what the search took. After
// [CapacityTimeout], it stops its trial and returns an error that matches [speedtest.ErrTimeout].
func Capacity(ctx context.Context, config CapacityConfig, dialer transport.Dialer) (*CapacityResult, error) {
	return capacity(ctx, config, dialer, newKnownServer())
}

func capacity(ctx context.Context, config CapacityConfig, dialer transport.Dialer, server *knownServer) (*CapacityResult, error) {
	began, res := time.Now(), new(CapacityResult)
	maxLoss := *cmp.Or(config.MaxLoss, new(DefaultMaxLoss))
	if !(maxLoss >= 0 && maxLoss < 1) {
		return res, &speedtest.ConfigError{Field: "MaxLoss", Problem: fmt.Sprintf("%.4g%% is not from 0 to below 100%%", 100*maxLoss)}
	}
	if config.MaxRate != 0 && !(config.MaxRate >= speedtest.KbitPerSecond) {
		return res, &speedtest.ConfigError{Field: "MaxRate", Problem: fmt.Sprintf("%g bit/s is not 1 kbit/s or more", float64(config.MaxRate))}
	}
	base := speedtest.Config{Direction: config.Direction, PayloadSize: config.PayloadSize, Key: config.Key, ConnectTimeout: config.ConnectTimeout}
	ctx, cancel := context.WithTimeoutCause(ctx, CapacityTimeout, errOutOfTime)
	defer cancel()
	runner, err := newTrialRunner(ctx, base, config.MaxBytes, dialer, server)
	if err != nil {
		return res, err
	}
	s := &rateSearch{trialRunner: runner, maxLoss: maxLoss, maxRate: cmp.Or(config.MaxRate, speedtest.Unlimited), onTrial: config.OnTrial}
	found, err := s.search(ctx)
	spent, _, facts := s.state()
	res.Trials, res.Bytes, res.Elapsed = s.trials, spent, time.Since(began)
	if err != nil && errors.Is(context.Cause(ctx), errOutOfTime) {
		err = errOutOfTime // whatever the last trial made of it
	}
	if err != nil {
		return res, err
	}
	res.Rate, res.Limit, res.Loss, res.PayloadSize = found.rate, found.limit, found.loss, s.terms.payload
	if facts.ipHeaders > 0 {
		res.IPRate = res.Rate * speedtest.Rate(res.PayloadSize+frame.HeaderSize+facts.ipHeaders) / speedtest.Rate(res.PayloadSize)
	}
	return res, nil
}
