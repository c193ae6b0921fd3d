package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// The defaults and limits of a [Config].
const (
	DefaultStreams  = 8
	DefaultDuration = 5 * time.Second
	// MinBytes is the lowest cap that leaves each step something to measure with.
	MinBytes = 4 << 20

	minDuration = time.Second
	maxDuration = 10 * time.Minute
)

// A Path is the ways to reach one server.
type Path struct {
	// Streams dials the lines of the loads, such as [transport.TCP] does.
	Streams transport.Dialer
	// Datagrams dials datagram lines, such as [transport.UDP] does. If it is nil, the probes
	// go on a stream, and the steps that need datagrams are [NotAllowed].
	Datagrams transport.Dialer
}

// Config describes a survey. With the zero value, it takes about 30 s.
type Config struct {
	// Streams is the number of streams in each load. It defaults to 8.
	Streams int
	// Duration is the sending time of each of the three loads, from 1 s to 10 minutes. It
	// defaults to 5 s, and to up to 10 s if the round trip is well over 300 ms.
	Duration time.Duration
	// MaxBytes caps the traffic of the whole survey, both directions together, for a metered
	// link. The steps share it, and each ends early when its share is spent.
	MaxBytes int64
	// Key and ConnectTimeout are as in [speedtest.Config].
	Key            []byte
	ConnectTimeout time.Duration

	// OnStart is called as each step begins, and OnInterval with each interval of a load.
	// OnStep is called as each step ends, with the result so far, whose last step it is. All
	// are called from the goroutine that called [Run].
	OnStart    func(StepName)
	OnInterval func(speedtest.Direction, stats.Interval)
	OnStep     func(*Result)
}

// Validate returns the [*speedtest.ConfigError] that [Run] would.
func (c Config) Validate() error {
	switch {
	case c.Duration != 0 && (c.Duration < minDuration || c.Duration > maxDuration):
		return &speedtest.ConfigError{Field: "Duration", Problem: fmt.Sprintf("%v is not between %v and %v", c.Duration, minDuration, maxDuration)}
	case c.MaxBytes != 0 && c.MaxBytes < MinBytes:
		return &speedtest.ConfigError{Field: "MaxBytes", Problem: fmt.Sprintf("%d bytes are too few for a survey, which needs %d MiB", c.MaxBytes, MinBytes>>20)}
	}
	return speedtest.Config{Streams: c.Streams, ConnectTimeout: c.ConnectTimeout}.Validate()
}

// Run surveys a path: its latency at rest, its largest datagram, its rate and its latency under
// load in each direction and in both, and its UDP capacity.
//
// It always returns a Result, which after an error holds what was measured. A step that fails,
// or that the path or the server does not allow, leaves the others to run. Only a server that
// cannot be reached at all, or the end of ctx, ends the survey early.
func Run(ctx context.Context, config Config, path Path) (*Result, error) {
	fitDuration := config.Duration == 0
	config.Streams, config.Duration = cmp.Or(config.Streams, DefaultStreams), cmp.Or(config.Duration, DefaultDuration)
	s := &surveyor{config: config, path: path, began: time.Now(), budget: newBudget(config), server: newKnownServer(), fitDuration: fitDuration}
	res := &Result{Schema: Schema, Kind: Kind, Start: s.began.Round(0), Settings: Settings{config.Streams, config.Duration, config.MaxBytes}}
	res.Client, _ = os.Hostname() // if that fails, it is unknown
	s.res = res

	err := config.Validate()
	if path.Streams == nil {
		err = &speedtest.ConfigError{Field: "Path", Problem: "it has no dialer of streams"}
	}
	if err == nil {
		res.Peer = lineconn.DialerOf(path.Streams).Name
		err = s.run(ctx)
		res.Verdict = verdictOf(res)
	}
	if res.Elapsed, res.Success = time.Since(s.began), err == nil; err != nil {
		res.Error = err.Error()
	}
	return res, err
}

// A surveyor runs the steps, and remembers what each has found out for those after it.
type surveyor struct {
	config Config
	path   Path
	res    *Result
	began  time.Time
	budget budget
	// fitDuration is set if the caller left the length of a load to the survey.
	fitDuration bool

	monitor *monitor // nil unless probes are running
	idle    []stats.Probe
	// noDatagrams and noStreams say why such lines cannot be used, once that is known.
	noDatagrams, noStreams error
	unreachable            bool
	server                 *knownServer
	uploadSize             int64 // set if uploads end by their size
	downloadLagged         bool  // set if its bytes were still on the way long after its time
	mss                    int   // set once full-sized segments have failed
}

func (s *surveyor) run(ctx context.Context) error {
	defer s.stopProbes()
	var failure, refusal error
	for _, name := range StepNames() {
		if s.config.OnStart != nil {
			s.config.OnStart(name)
		}
		step := Step{Name: name, Status: Done, Start: time.Since(s.began)}
		err := s.take(ctx, name)
		switch step.Elapsed = time.Since(s.began) - step.Start; {
		case ctx.Err() != nil:
			err = measure.Ended(ctx)
			step.Status, failure = Interrupted, err
		case err == nil:
		case s.unreachable:
			step.Status, failure = Failed, err
		case isRuledOut(err):
			if step.Status = NotAllowed; name == StepDownload {
				refusal = err // the reason that matters most, if nothing is allowed
			}
		default:
			step.Status, failure = Failed, cmp.Or(failure, fmt.Errorf("%s: %w", name.Subject(), err))
		}
		// A refusal names whichever stream came first, and the verdict groups steps by their reasons.
		if refusal, ok := errors.AsType[*speedtest.PeerError](err); ok && step.Status == NotAllowed {
			step.Reason = refusal.Error()
			if refusal.Field == "Streams" {
				step.Reason += "; survey with fewer streams (-P)"
			}
		} else if err != nil {
			step.Reason = err.Error()
		}
		if s.res.Steps = append(s.res.Steps, step); s.config.OnStep != nil {
			s.config.OnStep(s.res)
		}
		if step.Status == Interrupted || s.unreachable {
			break
		}
	}
	if !slices.ContainsFunc(s.res.Steps, func(step Step) bool { return step.Status == Done }) {
		return cmp.Or(failure, refusal)
	}
	return failure
}

func (s *surveyor) take(ctx context.Context, step StepName) error {
	switch step {
	case StepIdle:
		return s.measureIdle(ctx)
	case StepMaxDatagram:
		return s.measureDatagrams(ctx)
	case StepDownload:
		return s.measureLoad(ctx, step, speedtest.Download, &s.res.Download)
	case StepUpload:
		return s.measureLoad(ctx, step, speedtest.Upload, &s.res.Upload)
	case StepBoth:
		return s.measureLoad(ctx, step, speedtest.Bidirectional, &s.res.Both)
	case StepUDPDownload:
		return s.measureCapacity(ctx, step, speedtest.Download)
	}
	return s.measureCapacity(ctx, step, speedtest.Upload)
}

// A ruledOutError says why the path does not allow a step.
type ruledOutError struct{ error }

func (e ruledOutError) Unwrap() error { return e.error }

// ruledOut leaves a server's answer as it is, since a busy server has not ruled anything out.
func ruledOut(err error) error {
	if isAnswer(err) {
		return err
	}
	return ruledOutError{err}
}

func isRuledOut(err error) bool {
	return errors.As(err, new(ruledOutError)) || errors.Is(err, speedtest.ErrPlainPeer) || errors.Is(err, ErrMaxBytes) || isRefusal(err)
}
