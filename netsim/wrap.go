package netsim

import (
	"io"
	"net"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// linger is how long a closed wrapper waits without progress before it gives up
// on what it has yet to write.
const linger = 30 * time.Second

// Wrap puts the path in front of conn: writes to the result cross Up on their
// way to conn, and what conn reads crosses Down. Wrap only one end of a line.
//
// If conn is a [transport.DatagramLine], or a connected UDP or unixgram socket,
// the result is a DatagramLine. An error from conn reaches the result's Read.
// Close returns at once, and conn is closed once what was written has reached
// it, or after 30 s without progress. If a link has a setting that the line
// would ignore, reads and writes fail.
func (p *Path) Wrap(conn net.Conn) net.Conn {
	w := &wrapper{conn: conn}
	var result net.Conn = w
	if limit, ok := datagramLimit(conn); ok {
		near, far := p.DatagramPipe()
		w.Conn, w.far, w.farSocket = near, far, &far.socket
		result = datagramWrapper{w, near, limit}
	} else {
		near, far := p.Pipe()
		w.Conn, w.far, w.farSocket = near, far.(*streamConn), &far.(*streamConn).socket
	}
	w.farSocket.arrived = w.startWriting
	go w.read()
	return result
}

func datagramLimit(conn net.Conn) (int, bool) {
	switch conn := conn.(type) {
	case transport.DatagramLine:
		return conn.MaxDatagramSize(), true
	case *net.UDPConn:
		return maxDatagram, true
	case *net.UnixConn:
		addr := conn.LocalAddr()
		return maxDatagram, addr != nil && addr.Network() != "unix"
	}
	return 0, false
}

// A wrapper is the near end of a line whose far end is copied to and from conn.
type wrapper struct {
	net.Conn
	conn net.Conn
	far  interface {
		io.ReadWriter
		endWrites(peerErr error)
		closeWith(peerErr error) error
	}
	farSocket *socket

	// The Path's lock guards these.
	writing  bool
	buffer   []byte
	giveUp   *time.Timer // set by Close
	finished bool
}

type datagramWrapper struct {
	*wrapper
	near  *DatagramConn
	limit int // conn's
}

func (w datagramWrapper) MaxDatagramSize() int { return min(w.limit, w.near.MaxDatagramSize()) }

func (w *wrapper) LocalAddr() net.Addr  { return w.conn.LocalAddr() }
func (w *wrapper) RemoteAddr() net.Addr { return w.conn.RemoteAddr() }

func (w *wrapper) Close() error {
	mu := &w.farSocket.path.mu
	mu.Lock()
	if w.giveUp == nil && !w.finished {
		w.giveUp = time.AfterFunc(linger, func() { w.finish(io.EOF) })
	}
	mu.Unlock()
	return w.Conn.Close()
}

// read copies from conn until either side ends. After Close it goes on reading,
// since a socket closed with unread data resets its peer.
func (w *wrapper) read() {
	buffer := make([]byte, maxDatagram)
	for {
		n, err := w.conn.Read(buffer)
		if n > 0 || err == nil {
			_, _ = w.far.Write(buffer[:n])
		}
		if err != nil {
			w.far.endWrites(err)
			return
		}
	}
}

// startWriting runs a writer only while there is something to write, so that
// none is left waiting for packets in flight when a test ends.
func (w *wrapper) startWriting() {
	if !w.writing {
		w.writing = true
		go w.write()
	}
}

func (w *wrapper) write() {
	if w.buffer == nil {
		w.buffer = make([]byte, maxDatagram)
	}
	for w.keepWriting() {
		n, err := w.far.Read(w.buffer)
		if err == nil {
			_, err = w.conn.Write(w.buffer[:n])
		}
		if err != nil {
			w.finish(err)
			return
		}
	}
}

// keepWriting reports whether the far end can be read without waiting.
func (w *wrapper) keepWriting() bool {
	s := w.farSocket
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	if w.giveUp != nil && !w.finished {
		w.giveUp.Reset(linger)
	}
	w.writing = s.inbox.len() > 0 || s.ended != nil
	return w.writing
}

func (w *wrapper) finish(err error) {
	mu := &w.farSocket.path.mu
	mu.Lock()
	w.finished = true
	if w.giveUp != nil {
		w.giveUp.Stop()
	}
	mu.Unlock()
	_ = w.far.closeWith(err)
	_ = w.conn.Close()
}
