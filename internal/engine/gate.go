package engine

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

const (
	// A secret issues cookies for secretLife, and accepts them for twice that.
	secretLife = 10 * time.Second
	// maxSpent bounds the cookies that one secret remembers as used. At the
	// bound it retires, and its clients are challenged again.
	maxSpent = 1 << 15
)

type cookie = [extension.CookieSize]byte

// A gate is the server's side of the handshake. It keeps nothing for a client
// that has not proven its address. One goroutine uses it.
type gate struct {
	key               []byte
	current, previous *secret
}

type secret struct {
	key   [sha256.Size]byte
	born  time.Time
	spent map[cookie]struct{}
}

// A Request is a client's wish for a line, from a complete handshake.
type Request struct {
	Params
	// Refusal is set if the request is invalid or lacks the key.
	Refusal error

	header  frame.Header
	arrived time.Time
	secret  *secret
	cookie  cookie
}

// screen takes a frame from a peer that has no test. It returns a frame to answer
// with, or a request, or neither.
func (g *gate) screen(h frame.Header, whole, peer []byte, now time.Time) (reply []byte, r *Request) {
	switch {
	case h.Type == frame.Hello && extension.Offered(&h):
		return g.challenge(&h, whole[frame.HeaderSize:], peer, now), nil
	case h.Type == frame.Hello:
		r = &Request{header: h, arrived: now}
		if r.Params, r.Refusal = requested(&h, whole[frame.HeaderSize:], nil); r.Refusal != nil {
			r.Params = noTest()
		} else if len(g.key) > 0 {
			r.Refusal = Fail(extension.Refused, "the server requires a key, which a plain client cannot give")
		}
		return nil, r
	case h.Type == frame.Answer:
		return g.screenAnswer(&h, whole, peer, now)
	}
	return nil, nil
}

// noTest gives the ERROR for an invalid HELLO the form that WaterWall's has.
func noTest() Params { return Params{Flags: frame.TCPMode} }

func (g *gate) screenAnswer(h *frame.Header, whole, peer []byte, now time.Time) (reply []byte, r *Request) {
	body, intact := extension.Open(whole)
	answer, err := extension.ParseAnswer(body)
	if !intact || err != nil {
		return nil, nil
	}
	r = &Request{header: *h, arrived: now, cookie: cookie(answer.Cookie())}
	for _, s := range []*secret{g.current, g.previous} {
		if s == nil || now.Sub(s.born) >= 2*secretLife {
			continue
		}
		if _, spent := s.spent[r.cookie]; spent {
			return nil, nil
		}
		if want := s.cookie(h, answer.Hello(), peer); hmac.Equal(want[:], r.cookie[:]) && len(s.spent) < maxSpent {
			r.secret = s
		}
	}
	if r.secret == nil {
		return g.challenge(h, answer.Hello(), peer, now), nil
	}
	options, err := answer.Options()
	r.Params, r.Refusal = requested(h, answer.Hello(), &options)
	switch {
	case len(g.key) > 0 && !answer.SignedWith(h, g.key):
		r.Refusal = Fail(extension.Refused, "the key is missing or wrong")
	case err != nil:
		r.Refusal = protocolError("options: %w", err)
	}
	return nil, r
}

// challenge answers a HELLO, or an ANSWER whose cookie is no good.
func (g *gate) challenge(h *frame.Header, hello, peer []byte, now time.Time) []byte {
	if s := g.current; s == nil || now.Sub(s.born) >= secretLife || len(s.spent) >= maxSpent {
		g.previous, g.current = s, &secret{born: now, spent: map[cookie]struct{}{}}
		rand.Read(g.current.key[:])
	}
	reply := frame.Header{Type: frame.Challenge, Flags: h.Flags&commonFlags | extension.Salted, Stream: h.Stream, Aux1: h.Time, Aux2: h.Aux2}
	if h.Type == frame.Answer {
		reply.Sequence = 1
	}
	c := g.current.cookie(h, hello, peer)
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

// spend makes sure that a repeat of the request's ANSWER starts no second test.
func (r *Request) spend() {
	if r.secret != nil {
		r.secret.spent[r.cookie] = struct{}{}
	}
}
