package quic

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/eyeballs"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// maxHandshakes is the length of a quic-go server's accept queue. A dialer has
	// no more under way at once, or a test of many connections would overrun it.
	maxHandshakes = 32

	// lastChance is how long the other addresses get once a server has answered
	// and the handshake has failed. Their silence must not hide that reason.
	lastChance = time.Second

	// forever leaves it to the context to end a dial. quic-go doubles it.
	forever = 365 * 24 * time.Hour
)

// A connection is one that a dialer made.
type connection struct {
	*quicgo.Conn
	socketDrops *socketDrops
	release     func()
}

func (c connection) close() {
	_ = c.CloseWithError(noError, "") // never fails
	c.release()
}

// connect races the server's addresses, starting with the last to have answered.
func (d *dialer) connect(ctx context.Context) (connection, error) {
	peers, err := d.router.peers(ctx)
	if err != nil {
		return connection{}, err
	}
	select {
	case d.handshakes <- struct{}{}:
		defer func() { <-d.handshakes }()
	case <-ctx.Done():
		return connection{}, ctx.Err()
	}
	last := d.answered.Load()
	if i := slices.IndexFunc(peers, func(peer net.Addr) bool { return peer.String() == last }); i > 0 {
		peers[0], peers[i] = peers[i], peers[0]
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	c, err := eyeballs.Race(ctx, len(peers), func(ctx context.Context, i int) (connection, error) {
		c, err := d.fit(ctx, peers[i])
		if errors.As(err, new(*quicgo.TransportError)) {
			time.AfterFunc(lastChance, func() { giveUp(err) })
		}
		return c, err
	}, connection.close)
	if err != nil {
		return c, explainHandshake(err)
	}
	d.answered.Store(c.RemoteAddr().String())
	return c, nil
}

func (d *dialer) handshake(ctx context.Context, peer net.Addr, packetSize uint16) (connection, error) {
	e, release, err := d.router.open(ctx)
	if err != nil {
		return connection{}, err
	}
	config := newConfig()
	config.HandshakeIdleTimeout, config.InitialPacketSize = forever, packetSize
	if d.mode == Datagrams {
		config.Tracer = countDrops
	}
	conn, err := e.Dial(ctx, peer, d.tls, config)
	if err != nil {
		release()
		return connection{}, e.socket.restore(err)
	}
	return connection{conn, e.drops, release}, nil
}

// explainHandshake adds the likely cause to errors that do not give one.
func explainHandshake(err error) error {
	if refusal, ok := errors.AsType[*quicgo.TransportError](err); ok && refusal.ErrorCode == quicgo.ConnectionRefused {
		return measure.Busy.Errorf("the server is full or closing, and takes no more QUIC connections: %w", err)
	}
	return err
}
