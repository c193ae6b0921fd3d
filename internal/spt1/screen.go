package spt1

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// A secret issues cookies for secretLife, and accepts them for twice that.
	secretLife = 10 * time.Second
	// maxSpent bounds the cookies that one secret remembers as used. At the
	// bound it retires, and its clients are challenged again.
	maxSpent = 1 << 15
)

type cookie = [extension.CookieSize]byte

// A Screen takes the greetings of peers that have no line. It keeps nothing for a
// client that has not proven its address. It is not safe for concurrent use.
type Screen struct {
	// Key, if it is not empty, is what a request must be signed with.
	Key               []byte
	current, previous *secret
}

type secret struct {
	key   [sha256.Size]byte
	born  time.Time
	spent map[cookie]struct{}
}

// Route returns the line that a datagram on a shared socket is for, and whether it may
// open one. A plain frame has no test. A line of exchanges stands as a bulk line, but for its requests.
func Route(datagram []byte) (test uint64, stream uint32, workload measure.Workload, greets bool) {
	var h frame.Header
	if _, err := h.DecodeDatagram(datagram); err != nil {
		return 0, 0, 0, false
	}
	if h.Flags&frame.Extended != 0 && (h.Type != frame.Hello || extension.Offered(&h)) {
		test, stream = h.Aux2, h.Stream
	}
	if h.Type == frame.Probe || test != 0 && h.Flags&extension.OfProbes != 0 {
		workload = measure.Probes
	} else if test != 0 && h.Flags&extension.OfExchanges != 0 {
		workload = measure.RequestResponse
	}
	return test, stream, workload, h.Type == frame.Hello || h.Type == frame.Answer
}

// Greet takes such a datagram from a peer. It returns a frame to answer with, or the
// Machine of a new line that has its agreement, or neither.
func (s *Screen) Greet(datagram, peer []byte, maxDatagram int, now time.Time) (reply []byte, m *Machine) {
	var h frame.Header
	body, err := h.DecodeDatagram(datagram)
	if err != nil {
		return nil, nil
	}
	reply, r := s.take(&h, datagram[:frame.HeaderSize+len(body)], peer, now)
	if r != nil {
		m = newMachine(measure.Server, nil, measure.NewClock(now), maxDatagram)
		m.agreeTo(r)
	}
	return reply, m
}

func (s *Screen) take(h *frame.Header, whole, peer []byte, now time.Time) (reply []byte, r *request) {
	switch {
	case h.Type == frame.Hello && extension.Offered(h):
		return s.challenge(h, whole[frame.HeaderSize:], peer, now), nil
	case h.Type == frame.Hello:
		if r = parseRequest(h, whole[frame.HeaderSize:], nil, now); r.refusal != nil {
			return nil, invalidRequest(r.refusal)
		}
		if len(s.Key) > 0 {
			r.refusal = measure.Refused.Errorf("the server requires a key, which a plain client cannot give")
		}
	case h.Type == frame.Answer:
		return s.takeAnswer(h, whole, peer, now)
	}
	return nil, r
}

func (s *Screen) takeAnswer(h *frame.Header, whole, peer []byte, now time.Time) (reply []byte, r *request) {
	body, intact := extension.Open(whole)
	answer, err := extension.ParseAnswer(body)
	if !intact || err != nil {
		return nil, nil
	}
	var issuer *secret
	given := cookie(answer.Cookie())
	for _, candidate := range []*secret{s.current, s.previous} {
		if candidate == nil || now.Sub(candidate.born) >= 2*secretLife {
			continue
		}
		if _, spent := candidate.spent[given]; spent {
			return nil, nil // a repeat starts no second test
		}
		if want := candidate.cookie(h, answer.Hello(), peer); hmac.Equal(want[:], given[:]) && len(candidate.spent) < maxSpent {
			issuer = candidate
		}
	}
	if issuer == nil {
		return s.challenge(h, answer.Hello(), peer, now), nil
	}
	issuer.spent[given] = struct{}{}
	options, err := answer.Options()
	switch r = parseRequest(h, answer.Hello(), &options, now); {
	case len(s.Key) > 0 && !answer.SignedWith(h, s.Key):
		r.refusal = measure.Refused.Errorf("the key is missing or wrong")
	case err != nil:
		r.refusal = measure.ProtocolError.Errorf("options: %w", err)
	}
	return nil, r
}

// challenge answers a HELLO, or an ANSWER whose cookie is no good. It is smaller than
// either.
func (s *Screen) challenge(h *frame.Header, hello, peer []byte, now time.Time) []byte {
	if c := s.current; c == nil || now.Sub(c.born) >= secretLife || len(c.spent) >= maxSpent {
		s.previous, s.current = c, &secret{born: now, spent: map[cookie]struct{}{}}
		rand.Read(s.current.key[:])
	}
	reply := frame.Header{Type: frame.Challenge, Flags: h.Flags&commonFlags | extension.Salted, Stream: h.Stream, Aux1: h.Time, Aux2: h.Aux2}
	if h.Type == frame.Answer {
		reply.Sequence = 1
	}
	c := s.current.cookie(h, hello, peer)
	return extension.AppendSealed(nil, reply, c[:])
}

// cookie binds a request to the address that it came from.
func (s *secret) cookie(h *frame.Header, hello, peer []byte) cookie {
	mac := hmac.New(sha256.New, s.key[:])
	fields := binary.BigEndian.AppendUint16(nil, uint16(h.Flags&(commonFlags|directionFlags)))
	mac.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(fields, h.Stream), h.Aux2))
	mac.Write(hello)
	mac.Write(peer)
	return cookie(mac.Sum(nil))
}
