package speedtest

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// maxExclusive bounds the streams whose sockets leave the runtime's poller, as each
// then takes up to four descriptors.
const maxExclusive = 16

// A session is what the lines of one client's run share.
type session struct {
	config *Config
	dialer transport.Dialer
	testID uint64
	group  *engine.Group
	shared engine.Shared
}

func newSession(config *Config, dialer transport.Dialer) *session {
	var id [8]byte
	rand.Read(id[:])
	return &session{config: config, dialer: dialer, testID: binary.BigEndian.Uint64(id[:]) | 1, group: engine.NewGroup()}
}

// peer describes the server, if the dialer can.
func (s *session) peer() string { return lineconn.DialerName(s.dialer) }

// A clientLine is one line of a client's run, from its dial on. Each field is
// set as far as the line got.
type clientLine struct {
	dial, firstReply *time.Duration
	params           *engine.Params
	endpoint         *engine.Endpoint
	err              error

	// release ends the context that the dialer was given.
	release context.CancelFunc
}

// open dials a line and agrees on a test. If it succeeds, run must follow.
func (l *clientLine) open(ctx context.Context, s *session, env engine.Env, settle func(*engine.Link) (engine.Params, error)) (err error) {
	began := time.Now()
	limit := s.config.ConnectTimeout
	if !env.Deadline.IsZero() {
		limit = min(limit, env.Deadline.Sub(began).Round(time.Millisecond))
	}
	whom := "the server"
	if peer := s.peer(); peer != "" {
		whom = peer
	}
	opening, cancel := context.WithTimeoutCause(ctx, limit, engine.Fail(extension.TimedOut, "timed out: no reply from %s in %v", whom, limit))
	defer cancel()

	// The line outlives ctx by the moment that it takes to tell the server.
	lifetime, release := context.WithCancel(context.WithoutCancel(ctx))
	l.release = release
	if s.config.Direction != Download {
		lifetime = lineconn.WithCongestion(lifetime, s.dialer, s.config.Congestion)
	}
	line, err := dial(opening, lifetime, s.dialer)
	if err != nil {
		release()
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return err
		}
		return fmt.Errorf("dial: %w", err)
	}
	l.dial = new(time.Since(began))
	if s.config.Streams <= maxExclusive {
		line = udp.Claim(s.dialer, line)
	}
	link := engine.NewLink(line, !s.config.NoFastPaths)
	if err := l.agree(opening, s, link, settle, began); err != nil {
		link.Close()
		release()
		return err
	}
	env.Group, env.Shared = s.group, &s.shared
	l.endpoint = engine.NewEndpoint(link, *l.params, env)
	return nil
}

// dial returns when waiting ends, even if the dialer does not.
func dial(waiting, lifetime context.Context, dialer transport.Dialer) (transport.Line, error) {
	if waiting.Err() != nil {
		return nil, engine.Ended(waiting)
	}
	type dialled struct {
		line transport.Line
		err  error
	}
	done := make(chan dialled)
	go func() {
		line, err := dialer.Dial(lifetime)
		if err == nil && line == nil {
			err = errors.New("the dialer returned neither a line nor an error")
		}
		select {
		case done <- dialled{line, err}:
		case <-lifetime.Done():
			if err == nil {
				_ = line.Close()
			}
		}
	}()
	select {
	case d := <-done:
		return d.line, d.err
	case <-waiting.Done():
		return nil, engine.Ended(waiting)
	}
}

func (l *clientLine) agree(ctx context.Context, s *session, link *engine.Link, settle func(*engine.Link) (engine.Params, error), began time.Time) error {
	p, err := settle(link)
	if err != nil {
		return err
	}
	if p.Has(frame.Extended) {
		p.TestID = s.testID
	}
	if err := link.Configure(p.Options, p.Has(frame.Upload)); err != nil {
		option, _ := errors.AsType[*engine.OptionError](err)
		return &kindError{err, &ConfigError{Field: option.Option, Problem: err.Error()}}
	}
	greeting, err := link.Greet(ctx, p, s.config.Key, s.group)
	l.params = &greeting.Params
	if !greeting.FirstReply.IsZero() {
		l.firstReply = new(greeting.FirstReply.Sub(began))
	}
	if need := s.config.needsExtension(); err == nil && need != "" && !greeting.Has(frame.Extended) {
		return fmt.Errorf("%w, and %s needs the protocol extension", ErrPlainPeer, need)
	}
	return err
}

// run runs an open line to its end.
func (l *clientLine) run(ctx context.Context) error {
	defer l.release()
	return l.endpoint.Run(ctx)
}

// record returns what the line's result is made from.
func (l *clientLine) record(id int) lineRecord {
	r := lineRecord{id: id, params: l.params, err: publicError(l.err), dial: l.dial, firstReply: l.firstReply}
	if l.endpoint != nil {
		r.account = new(l.endpoint.Account())
	}
	return r
}
