package netsim

import (
	"cmp"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/stats"
)

const minSegment, maxSegment, minWindow = 64, 64 << 10, 1 << 20

// Pipe returns the two ends of a new stream line. Each also has CloseWrite.
//
// Close returns at once. The peer reads all that was written and then EOF,
// and its writes fail from the time that the close reaches it.
//
// If a link has a setting that a stream would ignore, reads and writes fail
// with an error that names it.
func (p *Path) Pipe() (client, server net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.streamPair(p.newServerAddress())
}

func (p *Path) streamPair(serverAddr netip.AddrPort) (client, server *streamConn) {
	line, clientAddr := p.newLine(streamKind), p.newClientAddress()
	client, server = new(streamConn), new(streamConn)
	client.init(&p.down, &p.up, net.TCPAddrFromAddrPort(clientAddr))
	server.init(&p.up, &p.down, net.TCPAddrFromAddrPort(serverAddr))
	client.connect(line, server)
	server.connect(line, client)
	line.follow = func(now time.Time) {
		client.follow(now)
		server.follow(now)
	}
	line.rebind = func() {
		client.reset()
		server.reset()
		delete(p.open, line.number)
	}
	return client, server
}

// A streamConn's bytes pass from its send buffer, in turn with other streams',
// into the link's queue, and from there to the peer's receive buffer.
type streamConn struct {
	socket
	peer        *streamConn
	flow        *flow
	segmentSize int
	window      int

	recalled    []byte // from the link's queue, until follow sends it again
	unsent      fifo[*packet]
	unsentBytes int
	outstanding int   // the cost of segments sent and not yet read
	ending      error // to send once the send buffer is empty
	hasTurn     bool  // is in the lane's turns
	writing     bool  // keeps concurrent writes whole
	writeErr    error

	readOffset int // into the first packet of the inbox
}

func (c *streamConn) connect(l *line, peer *streamConn) {
	c.join(l)
	c.peer, c.flow = peer, c.out.newFlow(l.number, peer.accept)
	c.flow.recall = c.recall
	c.fitLink()
}

// fitLink sets the segment size and the window.
func (c *streamConn) fitLink() {
	link := c.out
	held := link.Delay + link.Jitter
	if link.Reorder > 0 {
		held += link.ReorderDelay
	}
	if link.Loss > 0 {
		held += 4 * c.path.repairTime()
	}
	c.segmentSize = maxSegment
	if link.Rate > 0 {
		// About a millisecond each, so that a large write arrives smoothly.
		c.segmentSize = min(max(bytesIn(min(time.Millisecond, link.Queue/2), link.Rate), minSegment), maxSegment)
		held += link.Queue
	}
	// Small segments cost more than their bytes, and must fill the link too.
	rate := cmp.Or(link.Rate, 4*stats.GbitPerSecond) * stats.Rate(c.segmentSize+packetOverhead) / stats.Rate(c.segmentSize)
	c.window = cmp.Or(link.Window, minWindow+bytesIn(held, rate))
	c.segmentSize = min(c.segmentSize, c.window)
}

func (c *streamConn) recall(p *packet) {
	if p.end != nil {
		c.ending = p.end
		return
	}
	c.recalled = append(c.recalled, p.Data...)
	c.outstanding -= p.cost()
}

// follow adapts to a changed link, and cuts what is unsent to suit it.
func (c *streamConn) follow(now time.Time) {
	oldSize := c.segmentSize
	c.fitLink()
	if data := c.recalled; len(data) > 0 || c.segmentSize != oldSize {
		for c.unsent.len() > 0 {
			data = append(data, c.unsent.pop().Data...)
		}
		for segment := range slices.Chunk(data, c.segmentSize) {
			c.unsent.push(c.out.newPacket(segment))
		}
		c.recalled, c.unsentBytes = nil, len(data)
	}
	c.askTurn(now)
	c.writable.Broadcast()
}

// reset fails writes at once, and reads after what has already arrived.
func (c *streamConn) reset() {
	c.abandonWrites(syscall.ECONNRESET)
	c.accept(&packet{end: c.opError("read", syscall.ECONNRESET)})
}

func (c *streamConn) RemoteAddr() net.Addr { return c.peer.local }

func (c *streamConn) Write(b []byte) (n int, err error) {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	if err := c.awaitWritable(func() bool { return !c.writing }); err != nil {
		return 0, err
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.writable.Broadcast()
	}()
	for n < len(b) {
		if err := c.awaitWritable(c.hasRoom); err != nil {
			return n, err
		}
		size := min(len(b)-n, c.segmentSize)
		c.unsent.push(c.out.newPacket(b[n : n+size]))
		c.unsentBytes += size
		n += size
		c.flush()
	}
	return n, nil
}

// hasRoom reports whether the send buffer takes another segment. Like TCP's, it
// takes a window's worth before a dead link stops the writer.
func (c *streamConn) hasRoom() bool {
	excess := c.unsentBytes - c.out.SendBuffer
	return excess <= 0 || c.out.dead() && excess+c.unsent.len()*packetOverhead < c.window-c.outstanding
}

func (c *streamConn) awaitWritable(ready func() bool) error {
	for {
		if err := cmp.Or(c.usable(&c.writable), c.writeErr); err != nil {
			return c.opError("write", err)
		}
		if ready() {
			return nil
		}
		c.writable.Wait()
	}
}

func (c *streamConn) flush() {
	now := time.Now()
	c.askTurn(now)
	c.out.advance(now)
}

// askTurn lines up for the queue if there is a segment that the window allows.
func (c *streamConn) askTurn(now time.Time) {
	switch {
	case c.unsent.len() == 0 && c.ending != nil:
		c.out.sendEnding(now, c.flow, c.ending)
		c.ending = nil
	case c.unsent.len() > 0 && !c.hasTurn && c.outstanding < c.window:
		c.hasTurn = true
		c.out.turns.push(c)
	}
}

func (c *streamConn) nextSize() int {
	if c.unsent.len() == 0 {
		return 0
	}
	return len(c.unsent.front().Data)
}

func (c *streamConn) takeTurn(now time.Time) {
	c.hasTurn = false
	if c.unsent.len() > 0 { // unless the line broke while it waited
		p := c.unsent.pop()
		c.unsentBytes -= len(p.Data)
		c.outstanding += p.cost()
		c.out.sendSegment(now, c.flow, p, c.path.repairTime())
		c.writable.Broadcast()
	}
	c.askTurn(now)
}

// abandonWrites empties the send buffer, which nobody is left to read.
func (c *streamConn) abandonWrites(err error) {
	c.writeErr = cmp.Or(c.writeErr, err)
	c.unsent, c.unsentBytes, c.ending = fifo[*packet]{}, 0, nil
	c.writable.Broadcast()
}

func (c *streamConn) Read(b []byte) (n int, err error) {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	if len(b) == 0 {
		return 0, nil
	}
	if err := c.awaitPacket(); err != nil {
		return 0, err
	}
	for n < len(b) && c.inbox.len() > 0 {
		body := c.inbox.front().body
		copied := copy(b[n:], body[c.readOffset:])
		n += copied
		if c.readOffset += copied; c.readOffset == len(body) {
			c.readOffset = 0
			p := c.take()
			c.peer.outstanding -= p.cost()
			c.in.recycle(p)
		}
	}
	c.peer.flush()
	return n, nil
}

// CloseWrite sends EOF after what has been written.
func (c *streamConn) CloseWrite() error {
	c.endWrites(io.EOF)
	return nil
}

func (c *streamConn) endWrites(peerErr error) {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	if !c.closed && c.writeErr == nil {
		c.writeErr, c.ending = syscall.EPIPE, peerErr
		c.writable.Broadcast()
		c.flush()
	}
}

func (c *streamConn) Close() error { return c.closeWith(io.EOF) }

func (c *streamConn) closeWith(peerErr error) error {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	if err := c.shut(); err != nil {
		return err
	}
	if c.peer.closed {
		c.abandonWrites(net.ErrClosed)
		c.peer.abandonWrites(net.ErrClosed)
		return nil
	}
	c.ending = cmp.Or(c.ending, peerErr)
	// The refusal travels apart from the EOF, which waits behind the send
	// buffer and so might never reach a peer that only writes.
	c.out.sendEnding(time.Now(), &flow{receive: func(*packet) bool {
		c.peer.abandonWrites(syscall.EPIPE)
		return true
	}}, io.EOF)
	c.flush()
	return nil
}
