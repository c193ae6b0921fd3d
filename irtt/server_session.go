package irtt

import (
	"container/list"
	"crypto/rand"
	"encoding/binary"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A client echoes one round trip after its open, so a flood of forged opens
	// must turn the whole pool over in that time to shut it out.
	maxUnproven     = 1 << 14
	unprovenTimeout = 10 * time.Second
)

// A session is one client's run. It is unproven until its first echo shows
// that the token reached the address in the open.
type session struct {
	token  uint64
	peer   peer
	key    *[]byte // the server's at its open
	layout layout
	tos    byte
	filler filler

	place    *list.Element
	proven   bool
	lastSeen time.Time
	started  time.Time
	limiter  *rate.Limiter

	count, lastSequence uint32
	window              uint64
}

// note counts a request. One that is out of order makes the difference wrap,
// and so clears the window, as the protocol has it.
func (s *session) note(sequence uint32) {
	s.count++
	s.window = s.window<<(sequence-s.lastSequence) | 1
	s.lastSequence = sequence
}

// A sessionTable finds sessions by token, and keeps them in order of silence,
// so that expiry needs no timer. The zero value is empty and ready.
type sessionTable struct {
	byToken          map[uint64]*session
	provenByHost     map[peer]int
	unproven, proven list.List
}

// add gives a new session its token.
func (t *sessionTable) add(s *session, now time.Time) {
	if t.byToken == nil {
		t.byToken, t.provenByHost = map[uint64]*session{}, map[peer]int{}
	}
	if t.unproven.Len() >= maxUnproven {
		t.remove(t.unproven.Front().Value.(*session))
	}
	for s.token == 0 || t.byToken[s.token] != nil {
		var token [tokenSize]byte
		rand.Read(token[:])
		s.token = binary.LittleEndian.Uint64(token[:])
	}
	t.byToken[s.token] = s
	s.place, s.lastSeen = t.unproven.PushBack(s), now
}

// touch notes an echo, which proves the session if it is the first.
func (t *sessionTable) touch(s *session, now time.Time) {
	s.lastSeen = now
	if s.proven {
		t.proven.MoveToBack(s.place)
		return
	}
	t.unproven.Remove(s.place)
	s.place, s.proven, s.started = t.proven.PushBack(s), true, now
	t.provenByHost[s.peer.host()]++
}

func (t *sessionTable) remove(s *session) {
	delete(t.byToken, s.token)
	if !s.proven {
		t.unproven.Remove(s.place)
		return
	}
	t.proven.Remove(s.place)
	host := s.peer.host()
	if t.provenByHost[host]--; t.provenByHost[host] == 0 {
		delete(t.provenByHost, host)
	}
}

func (t *sessionTable) expire(now time.Time, idleTimeout time.Duration) {
	t.expireList(&t.unproven, now, unprovenTimeout)
	t.expireList(&t.proven, now, idleTimeout)
}

func (t *sessionTable) expireList(sessions *list.List, now time.Time, timeout time.Duration) {
	for sessions.Len() > 0 {
		oldest := sessions.Front().Value.(*session)
		if now.Sub(oldest.lastSeen) < timeout {
			return
		}
		t.remove(oldest)
	}
}
