package waterwall

import (
	"context"
	"net"

	"github.com/speedtest/speedtest/transport"
)

// Types adds node types to those built in, or replaces them, by name. Letter
// case in a name does not matter.
//
// Each function reads and checks one node's settings. It must start nothing,
// since the list may yet be refused. Once it has rejected a setting, it may
// return nil.
type Types map[string]func(*Settings) Node

// A Node is what a node type makes: a [Connector], [ClientLayer], [Listener],
// [PacketListener] or [ServerLayer].
type Node interface{ role() role }

// A Connector ends a client's chain.
type Connector struct {
	Dialer transport.Dialer
	// MaxDatagramSize is the limit of the dialer's lines if they carry
	// datagrams, and 0 if they are streams.
	MaxDatagramSize int

	opensSockets bool // each line is a new kernel socket
}

// A ClientLayer stands after a client. It wraps the rest of the chain, or says
// why it cannot run over it. It is called to check a list, and a few times for
// each run. Over datagrams, it takes its overhead off MaxDatagramSize.
type ClientLayer func(next Connector) (Connector, error)

// A Listener heads a server's chain of stream lines. The run closes what it opens.
type Listener func(ctx context.Context) (net.Listener, error)

// A PacketListener heads a server's chain of datagrams. The run closes what it opens.
type PacketListener func(ctx context.Context) (net.PacketConn, error)

// A ServerLayer stands before a server, and wraps what the chain so far gives
// it. Closing a wrapper must close what it wraps. A layer that cannot run over
// streams, or over datagrams, leaves that field nil.
type ServerLayer struct {
	Stream func(net.Listener) net.Listener
	Packet func(net.PacketConn) net.PacketConn
}

// A role says where in a chain a node may stand.
type role int

const (
	roleClient role = iota
	roleClientLayer
	roleConnector
	roleListener
	roleServerLayer
	roleServer
)

func (*client) role() role        { return roleClient }
func (ClientLayer) role() role    { return roleClientLayer }
func (Connector) role() role      { return roleConnector }
func (Listener) role() role       { return roleListener }
func (PacketListener) role() role { return roleListener }
func (ServerLayer) role() role    { return roleServerLayer }
func (*server) role() role        { return roleServer }

func (r role) isHead() bool { return r == roleClient || r == roleListener }
func (r role) isEnd() bool  { return r == roleConnector || r == roleServer }

func builtinTypes() Types {
	return Types{
		"SpeedTestClient":  newClient,
		"SpeedTestServer":  newServer,
		"TcpConnector":     newTCPConnector,
		"UdpConnector":     newUDPConnector,
		"TcpListener":      newTCPListener,
		"UdpListener":      newUDPListener,
		"TlsClient":        newTLSClient,
		"TlsServer":        newTLSServer,
		"EncryptionClient": newEncryptionClient,
		"EncryptionServer": newEncryptionServer,
	}
}
