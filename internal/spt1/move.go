package spt1

import (
	"bytes"
	"crypto/ed25519"
	"slices"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
)

// This file has the MOVE frames, by which a client proves a new address. Anyone on the
// path knows all that the handshake said, so the proof is a signature.

// maxNonce is the longest challenge that a client signs.
const maxNonce = 32

// CanFollow reports whether a server's line has a client that can prove a new address.
func (m *Machine) CanFollow() bool { return len(m.spec.MoveKey) == ed25519.PublicKeySize }

// MoveChallenge returns the MOVE that asks for that proof. Like MoveAnswer, it reads
// only the agreement, so any goroutine may call it.
func (m *Machine) MoveChallenge(nonce []byte) []byte {
	return extension.AppendSealed(nil, m.wire.header(frame.Move, 0), nonce)
}

// MoveAnswer returns nil unless datagram is a MOVE that repeats nonce. The result
// checks its signature.
func (m *Machine) MoveAnswer(datagram, nonce []byte) (genuine func() bool) {
	var h frame.Header
	if _, err := h.DecodeDatagram(datagram); err != nil || h.Type != frame.Move || !m.wire.owns(&h) {
		return nil
	}
	body, intact := extension.Open(datagram[:frame.HeaderSize+h.Length])
	signature, answers := bytes.CutPrefix(body, nonce)
	if !intact || !answers {
		return nil
	}
	return func() bool { return ed25519.Verify([]byte(m.spec.MoveKey), nonce, signature) }
}

// receiveMove takes a challenge at a client. At a server, it is an answer that came
// once more after the line had moved.
func (x *extended) receiveMove(m *Machine, body []byte) error {
	switch {
	case m.role == measure.Server && m.CanFollow():
	case m.moveKey == nil || len(body) > maxNonce:
		return errUnexpected
	default:
		x.nonce = slices.Clone(body)
		m.queue(sayMove)
	}
	return nil
}

func (x *extended) moveAnswer(m *Machine) []byte {
	x.movesSigned++
	return extension.AppendSealed(nil, m.wire.header(frame.Move, 0), append(x.nonce, ed25519.Sign(m.moveKey, x.nonce)...))
}
