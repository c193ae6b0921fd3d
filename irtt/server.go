package irtt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
)

// ErrServerClosed is what [Server.ServePacket] returns after Shutdown or Close.
var ErrServerClosed = errors.New("irtt: server closed")

const (
	defaultMaxClients           = 1024
	defaultMaxClientsPerAddress = 128
	defaultMinInterval          = time.Millisecond
	// defaultMaxLength fills a 1,500-byte IPv4 packet.
	defaultMaxLength   = 1472
	defaultIdleTimeout = time.Minute

	shutdownPoll = 20 * time.Millisecond
)

// A Server answers irtt clients. The zero value is ready, and safe to leave on a
// public address: an open draws at most three times its size, and an echo, which
// needs the token that was sent to its address, at most its own.
//
// Set the fields before the first call to ServePacket. A request over a limit is
// trimmed to it, as the protocol has it, and the client chooses whether to go on.
type Server struct {
	// Key, if set, is required of every packet. [Server.SetKey] replaces it.
	Key []byte

	// MaxClients bounds the sessions that have echoed, 1,024 by default.
	// MaxClientsPerAddress bounds those of one IPv4 address or IPv6 /64, 128 by
	// default. Sessions that have only been opened count towards neither: they
	// have a pool of their own, which is emptied oldest first and after 10 s.
	MaxClients, MaxClientsPerAddress int
	// MinInterval bounds each session's rate, at one probe in 1 ms by default.
	// Probes above it are dropped, which a client sees as upstream loss.
	MinInterval time.Duration
	// MaxLength bounds the datagrams, at 1,472 bytes by default.
	MaxLength int
	// MaxDuration, if set, bounds each run.
	MaxDuration time.Duration
	// IdleTimeout ends a silent session, after a minute by default. A client's
	// interval is held to a quarter of it.
	IdleTimeout time.Duration

	// SingleTimestamp grants a midpoint stamp in place of two, and NoTimestamps
	// none at all. NoDSCP leaves replies unmarked, as does a socket that cannot
	// mark them. NoFillPatterns denies clients the choice of payload bytes.
	SingleTimestamp, NoTimestamps, NoDSCP, NoFillPatterns bool

	mu       sync.Mutex
	key      *[]byte   // from SetKey, or nil for Key
	origin   time.Time // of the monotonic stamps
	sockets  map[*net.PacketConn]struct{}
	sessions sessionTable
	counters ServerStats
	draining bool
	serving  sync.WaitGroup
}

// ServerStats are what a [Server] has done since it started.
type ServerStats struct {
	// Clients is the number of sessions now echoing.
	Clients int `json:"clients"`
	// Opened counts the sessions granted, and Refused those turned away by a
	// limit on clients or by Shutdown.
	Opened  int64 `json:"opened"`
	Refused int64 `json:"refused"`
	// Echoed counts the probes answered, and SendErrors the replies of any kind
	// that the socket would not take.
	Echoed     int64 `json:"echoed"`
	SendErrors int64 `json:"send_errors"`

	// The rest count dropped datagrams. A Stray one has no session at its
	// address. One of the WrongSize is over MaxLength, or too short to pay for
	// its reply.
	Malformed       int64 `json:"malformed"`
	Unauthenticated int64 `json:"unauthenticated"`
	Stray           int64 `json:"stray"`
	WrongSize       int64 `json:"wrong_size"`
	RateLimited     int64 `json:"rate_limited"`
}

// Validate returns a [*speedtest.ConfigError] if a field cannot be used.
func (s *Server) Validate() error {
	for field, negative := range map[string]bool{
		"MaxClients": s.MaxClients < 0, "MaxClientsPerAddress": s.MaxClientsPerAddress < 0, "MaxLength": s.MaxLength < 0,
		"MinInterval": s.MinInterval < 0, "MaxDuration": s.MaxDuration < 0, "IdleTimeout": s.IdleTimeout < 0,
	} {
		if negative {
			return badField(field, "it is negative")
		}
	}
	if s.MaxLength > maxDatagram {
		return badField("MaxLength", "%d is over the limit of %d", s.MaxLength, maxDatagram)
	}
	if s.minInterval() > s.maxInterval() { // the rate limit would drop probes sent as granted
		return badField("MinInterval", "%v is over %v, a quarter of the idle timeout", s.minInterval(), s.maxInterval())
	}
	return nil
}

// maxInterval lets a session outlast a few lost probes.
func (s *Server) maxInterval() time.Duration { return s.idleTimeout() / 4 }

func (s *Server) minInterval() time.Duration { return cmp.Or(s.MinInterval, defaultMinInterval) }
func (s *Server) maxLength() int             { return cmp.Or(s.MaxLength, defaultMaxLength) }
func (s *Server) idleTimeout() time.Duration { return cmp.Or(s.IdleTimeout, defaultIdleTimeout) }

// ServePacket answers the clients of conn until the server is closed or conn
// fails, and then closes conn. It always returns an error. One Server may serve
// several sockets at once, which share its limits.
func (s *Server) ServePacket(conn net.PacketConn) error {
	defer conn.Close()
	if err := s.Validate(); err != nil {
		return err
	}
	if !s.track(&conn) {
		return ErrServerClosed
	}
	defer s.serving.Done()
	err := s.serve(conn)

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, &conn)
	if s.draining {
		return ErrServerClosed
	}
	return err
}

// track takes a pointer, since the socket itself may be of a type that is no map key.
func (s *Server) track(conn *net.PacketConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return false
	}
	if s.sockets == nil {
		s.sockets, s.origin = map[*net.PacketConn]struct{}{}, finetime.Now()
	}
	s.sockets[conn] = struct{}{}
	s.serving.Add(1)
	return true
}

// SetKey replaces [Server.Key] for the sessions that open from now on; others keep
// theirs. It may be called at any time. An empty key admits everyone.
func (s *Server) SetKey(key []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key = new(bytes.Clone(key))
}

// Stats returns the counts so far.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions.expire(finetime.Now(), s.idleTimeout())
	counters := s.counters
	counters.Clients = s.sessions.proven.Len()
	return counters
}

// Shutdown refuses new clients, waits for the present ones to finish or for ctx
// to end, and then closes the server. It returns ctx's error if it cut any off.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	for s.Stats().Clients > 0 {
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), s.Close())
		case <-time.After(shutdownPoll):
		}
	}
	return s.Close()
}

// Close closes every socket at once, and waits until none is being served.
func (s *Server) Close() error {
	s.mu.Lock()
	sockets := s.sockets
	s.draining, s.sockets = true, nil
	s.mu.Unlock()

	var errs []error
	for conn := range sockets {
		errs = append(errs, (*conn).Close())
	}
	s.serving.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions = sessionTable{}
	return errors.Join(errs...)
}
