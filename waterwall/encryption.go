package waterwall

import (
	"context"
	"crypto/cipher"
	"fmt"
	"net"
	"sync"

	"golang.org/x/crypto/blake2s"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// readSealer reads the settings of either end of the encryption layer. The key is slow
// to derive, so that waits for a run, or for the first call of the result.
func readSealer(s *Settings) (frameSize int, derive func() sealer) {
	chacha := chacha20poly1305.New
	newAEAD := choose(s, s.oneOf("algorithm", "method"), "chacha20-poly1305", map[string]func([]byte) (cipher.AEAD, error){
		"chacha20-poly1305": chacha, "chacha20poly1305": chacha, "chacha20": chacha, "chacha": chacha,
		"aes-gcm": newAESGCM, "aes256gcm": newAESGCM, "aes-256-gcm": newAESGCM, "aes256-gcm": newAESGCM,
	})
	frameSize = s.Int("max-frame-size", maxPlaintext, 1, maxPlaintext)
	iterations := s.Int("kdf-iterations", 12000, 1, 1_000_000)
	password, salt := s.required("password"), get(s, "salt", "waterwall-encryption")
	if len(password) > blake2s.Size {
		s.Rejectf("password", "is over the limit of %d bytes", blake2s.Size)
	}
	if len(salt) > blake2s.Size {
		s.Rejectf("salt", "is over the limit of %d bytes", blake2s.Size)
	}
	if s.mistakes.err() != nil {
		return frameSize, nil // nothing will run
	}
	if _, err := newAEAD(make([]byte, blake2s.Size)); err != nil { // as in FIPS 140-only mode
		s.Rejectf("algorithm", "%w", err)
	}
	derive = sync.OnceValue(func() sealer { return sealer{must(newAEAD(deriveKey(password, salt, iterations))), frameSize} })
	s.prepare = func() { derive() }
	return frameSize, derive
}

func newEncryptionClient(s *Settings) Node {
	frameSize, sealer := readSealer(s)
	return ClientLayer(func(next Connector) (Connector, error) {
		var maxDatagram int
		if next.MaxDatagramSize > 0 {
			if maxDatagram = min(frameSize, next.MaxDatagramSize-recordOverhead); maxDatagram < 1 {
				return next, fmt.Errorf("a record does not fit in a datagram of %d bytes", next.MaxDatagramSize)
			}
		}
		return Connector{Dialer: sealedDialer(sealer, next.Dialer, maxDatagram), MaxDatagramSize: maxDatagram}, nil
	})
}

func newEncryptionServer(s *Settings) Node {
	_, sealer := readSealer(s)
	return ServerLayer{
		Stream: func(ln net.Listener) net.Listener {
			return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) { return sealer().wrapStream(c), nil })
		},
		Packet: func(conn net.PacketConn) net.PacketConn { return sealer().wrapPackets(conn) },
	}
}

// sealedDialer wraps next's lines. maxDatagram is 0 over a stream.
func sealedDialer(sealer func() sealer, next transport.Dialer, maxDatagram int) transport.Dialer {
	return lineconn.DialerOf(next).Over("encryption", func(_ context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
		line, err := dial()
		switch {
		case err != nil:
			return nil, err
		case maxDatagram > 0:
			return sealer().wrapDatagrams(line, maxDatagram), nil
		}
		return sealer().wrapStream(lineconn.Of(line)), nil
	})
}
