package irtt

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/speedtest/speedtest/internal/finetime"
)

const (
	// maxAmplification is RFC 9000's limit for an address that is not proven.
	maxAmplification = 3
	// durationGrace lets the last probes of a run that is as long as MaxDuration
	// arrive late. It is irtt's figure.
	durationGrace = 2 * time.Second
	// A queue bunches probes that were sent evenly, so the rate limit lets
	// through this much of them at once, within minBurst and maxBurst.
	burstTime          = 100 * time.Millisecond
	minBurst, maxBurst = 16, 1024
)

// A responder answers the datagrams of one socket. It does no I/O.
type responder struct {
	*Server
	framer     *framer
	framerKey  *[]byte // nil for Key
	maxRequest int
	canMark    bool
	buffer     []byte
}

func (s *Server) newResponder() *responder {
	return &responder{Server: s, framer: newFramer(s.Key), maxRequest: max(s.maxLength(), minServerRead)}
}

// respond returns the reply to a datagram, or nil, and the TOS to send it with.
// The reply is valid until the next call.
func (r *responder) respond(packet []byte, from peer, arrived time.Time) (reply []byte, tos byte) {
	r.chooseKey(packet)
	kind, body, err := r.framer.parse(packet)

	r.mu.Lock()
	r.sessions.expire(arrived, r.idleTimeout())
	switch {
	case len(packet) > r.maxRequest:
		r.counters.WrongSize++
	case errors.Is(err, errUnauthenticated):
		r.counters.Unauthenticated++
	case err != nil || kind&flagReply != 0:
		r.counters.Malformed++
	case kind&flagOpen != 0:
		reply = r.open(kind, body, len(packet), from, arrived)
	case len(body) < tokenSize:
		r.counters.Malformed++
	default:
		switch s := r.sessions.byToken[binary.LittleEndian.Uint64(body)]; {
		case s == nil || s.peer != from:
			r.counters.Stray++
		case kind == flagClose:
			r.sessions.remove(s)
		default:
			reply, tos = r.echo(s, body, len(packet), arrived), s.tos
		}
	}
	r.mu.Unlock()

	if reply == nil {
		return nil, 0
	}
	r.buffer = reply
	return r.framer.seal(reply), tos
}

// chooseKey gives the framer the key of the session that a packet names, or else the server's.
func (r *responder) chooseKey(packet []byte) {
	r.mu.Lock()
	key := r.key
	if s := r.sessions.byToken[peekToken(packet)]; s != nil {
		key = s.key
	}
	r.mu.Unlock()
	if key != r.framerKey {
		r.framer, r.framerKey = newFramer(*cmp.Or(key, &r.Key)), key
	}
}

// open answers an open. The Close flag in the request means that no session is
// wanted, and in the reply that none was made.
func (r *responder) open(kind flags, body []byte, size int, from peer, now time.Time) []byte {
	asked, err := parseParams(body)
	if err != nil {
		r.counters.Malformed++
		return nil
	}
	granted, filler := r.grant(asked)
	refused := kind&flagClose == 0 && !r.hasRoom(from)
	if refused {
		kind |= flagClose
	}
	reply := r.framer.begin(r.buffer, kind|flagReply)
	reply = granted.append(binary.LittleEndian.AppendUint64(reply, 0))
	switch {
	case len(reply) > maxAmplification*size:
		r.counters.WrongSize++
		return nil
	case refused:
		r.counters.Refused++
	case kind&flagClose == 0:
		header := r.framer.headerSize()
		s := &session{peer: from, key: r.framerKey, layout: newLayout(granted, header), tos: byte(granted.tos), filler: filler}
		r.sessions.add(s, now)
		r.counters.Opened++
		binary.LittleEndian.PutUint64(reply[header:], s.token)
	}
	return reply
}

// grant trims a request to the server's limits.
func (r *responder) grant(p params) (params, filler) {
	p.version = protocolVersion
	if r.MaxDuration > 0 {
		p.duration = min(p.duration, int64(r.MaxDuration))
	}
	p.interval = min(max(p.interval, int64(r.minInterval())), int64(r.maxInterval()))
	p.length = min(p.length, int64(r.maxLength()))
	if r.NoTimestamps || p.clock == 0 {
		p.stamp = 0
	} else if r.SingleTimestamp && p.stamp == stampBoth {
		p.stamp = stampMidpoint
	}
	if r.NoDSCP || !r.canMark || p.tos < 0 || p.tos > math.MaxUint8 {
		p.tos = 0
	}
	filler, err := newFiller(cmp.Or(p.fill, defaultServerFill))
	if err != nil || r.NoFillPatterns && strings.HasPrefix(p.fill, fillPatternPrefix) {
		p.fill = defaultServerFill
		filler, _ = newFiller(p.fill)
	}
	return p, filler
}

func (r *responder) hasRoom(from peer) bool {
	return !r.draining && r.sessions.proven.Len() < cmp.Or(r.MaxClients, defaultMaxClients) &&
		r.sessions.provenByHost[from.host()] < cmp.Or(r.MaxClientsPerAddress, defaultMaxClientsPerAddress)
}

// echo answers a probe. The Close flag in the reply ends the session.
func (r *responder) echo(s *session, body []byte, size int, arrived time.Time) []byte {
	e, err := s.layout.parse(body, size)
	if err != nil || size > max(s.layout.size, r.maxLength()) {
		r.counters.WrongSize++
		return nil
	}
	var last bool
	switch {
	case !s.proven && !r.hasRoom(s.peer): // others took the room since its open
		r.counters.Refused++
		last = true
	case !s.proven:
		burst := min(max(burstTime/r.minInterval(), minBurst), maxBurst)
		s.limiter = rate.NewLimiter(rate.Every(r.minInterval()), int(burst))
		fallthrough
	default:
		r.sessions.touch(s, arrived)
		if !s.limiter.AllowN(arrived, 1) {
			r.counters.RateLimited++
			return nil
		}
		last = r.MaxDuration > 0 && arrived.Sub(s.started)-durationGrace > r.MaxDuration
	}
	kind := flagReply
	if last {
		kind |= flagClose
		r.sessions.remove(s)
	}
	r.counters.Echoed++
	s.note(e.sequence)

	now := finetime.Now()
	if s.layout.midpoint {
		arrived = arrived.Add(now.Sub(arrived) / 2)
	}
	e.count, e.window, e.receive, e.send = s.count, s.window, r.stamp(arrived), r.stamp(now)
	return s.filler.pad(s.layout.append(r.framer.begin(r.buffer, kind), e), s.layout.size)
}

func (r *responder) stamp(t time.Time) stamp { return stamp{t.UnixNano(), int64(t.Sub(r.origin))} }
