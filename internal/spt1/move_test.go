package spt1_test

import (
	"bytes"
	"testing"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

var moveNonce = []byte("sixteen bytes...")

// answer returns what a client says to a challenge, or nil.
func answer(client, server *rig, nonce []byte) []byte {
	client.written = nil
	client.receive(server.machine.MoveChallenge(nonce))
	return client.last()
}

// Signatures are checked at a limited rate, which nobody may use up who has not had the challenge.
func TestOnlyAnAnswerToThisChallengeIsWorthChecking(t *testing.T) {
	client, server := connect(t, onDatagrams)
	client.accept()
	proof := answer(client, server, moveNonce)
	if genuine := server.machine.MoveAnswer(proof, moveNonce); genuine == nil || !genuine() {
		t.Fatal("the client's own answer proves nothing")
	}
	if server.machine.MoveAnswer(proof, []byte("some other nonce")) != nil {
		t.Error("an answer to another challenge would be checked")
	}
	var h frame.Header
	if err := h.Decode(proof); err != nil {
		t.Fatal(err)
	}
	body, _ := extension.Open(proof)
	if h.Stream++; server.machine.MoveAnswer(extension.AppendSealed(nil, h, body), moveNonce) != nil {
		t.Error("another stream's answer would be checked")
	}
	if err := server.receive(proof).Invalid; err != nil {
		t.Errorf("an answer that came again after the move gave %v", err)
	}
}

func TestAClientSignsOnlyAShortChallengeOnALineThatCanMove(t *testing.T) {
	for name, c := range map[string]struct {
		setup uint8
		size  int
		signs bool
	}{"the longest": {onDatagrams, 32, true}, "too long": {onDatagrams, 33, false}, "on a stream": {0, 16, false}} {
		client, server := connect(t, c.setup)
		client.accept()
		nonce := bytes.Repeat([]byte{'n'}, c.size)
		if said := answer(client, server, nonce); bytes.Contains(said, nonce) != c.signs {
			t.Errorf("%s: it said %x", name, said)
		}
	}
}
