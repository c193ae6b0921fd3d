package extension

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
)

// CookieSize is the size of a CHALLENGE's body, which is opaque to the client.
const CookieSize = 24

// optionFields are the settings that a HELLO has no room for. The times are exact, and
// replace the HELLO's milliseconds.
func optionFields(c *codec, o *measure.Options) {
	probes := o.Workload == measure.Probes
	if flag(c, 6, &probes); probes {
		o.Workload = measure.Probes
	}
	number(c, 1, &o.Duration)
	number(c, 2, &o.Warmup)
	number(c, 3, &o.Interval)
	number(c, 4, &o.Bytes)
	number(c, 5, &o.RTT)
	flag(c, 7, &o.Random)
	flag(c, 8, &o.NoFastPaths)
	text(c, 9, &o.Congestion)
	number(c, 10, &o.SocketBuffer)
	number(c, 11, &o.DSCP)
	flag(c, 12, &o.Pooled)
	number(c, 13, &o.MaxDatagram)
	flag(c, 14, &o.LoadFollows)
	flag(c, 15, &o.ShortFrames)
	var moveKey []byte
	if o.MoveKey != "" {
		moveKey = []byte(o.MoveKey)
	}
	raw(c, 16, &moveKey)
	o.MoveKey = string(moveKey)
	number(c, 17, &o.ReplySize)
	number(c, 18, &o.PerKilosecond)
	number(c, 19, &o.ProbeInterval)
	flag(c, 20, &o.Trial)
	required(c, &o.Workload, measure.RequestResponse, measure.Connections)
}

// An Answer is the body of an ANSWER: a signature, the cookie, the HELLO's body
// again, and the options.
type Answer []byte

const (
	cookieAt  = sha256.Size
	helloAt   = cookieAt + CookieSize
	optionsAt = helloAt + frame.HelloSize
)

// NewAnswer returns the body for an ANSWER with header h. With no key, the
// signature is zeros.
func NewAnswer(h *frame.Header, cookie []byte, hello frame.HelloBody, options measure.Options, key []byte) Answer {
	a := make(Answer, helloAt)
	copy(a[cookieAt:], cookie)
	a = append(append(a, frame.EncodeBody(hello)...), encode(&options, optionFields)...)
	if len(key) > 0 {
		copy(a, a.signature(h, key))
	}
	return a
}

// ParseAnswer checks that body is long enough for the methods of [Answer].
func ParseAnswer(body []byte) (Answer, error) {
	if len(body) < optionsAt {
		return nil, fmt.Errorf("%w: ANSWER with a body of %d bytes", frame.ErrMalformed, len(body))
	}
	return body, nil
}

// Cookie returns the challenge that is being answered.
func (a Answer) Cookie() []byte { return a[cookieAt:helloAt] }

// Hello returns the HELLO's body, still encoded.
func (a Answer) Hello() []byte { return a[helloAt:optionsAt] }

// Options decodes the options.
func (a Answer) Options() (measure.Options, error) {
	var o measure.Options
	err := decode(a[optionsAt:], &o, optionFields)
	return o, err
}

// SignedWith reports whether the answer, under header h, was made with key.
func (a Answer) SignedWith(h *frame.Header, key []byte) bool {
	return hmac.Equal(a[:cookieAt], a.signature(h, key))
}

func (a Answer) signature(h *frame.Header, key []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(nil, uint16(h.Flags|frame.Extended)), h.Aux2))
	mac.Write(a[cookieAt:])
	return mac.Sum(nil)
}
