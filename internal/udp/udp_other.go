//go:build !linux

package udp

const (
	receiveControlSize = 0
	sendControlSize    = 0
)

type batchWriter struct{}

func parseControl([]byte) received { return received{} }

func (c *Conn) configure(Options)           {}
func (c *Conn) leavePoller(bool)            {}
func (c *Conn) dropCounter() (uint32, bool) { return 0, false }
func (c *Conn) routeMTU() (int, bool)       { return 0, false }

func (c *Conn) newBatchReader(_, slotSize int) *Reader { return c.newPortableReader(slotSize) }

func (w *Writer) prepare()                                 {}
func (w *Writer) writeBatches(b []byte, segment int) error { return w.writeEach(b, segment) }

// TryWrite sends nothing, since a write here may wait.
func (*Writer) TryWrite([]byte) bool { return false }
