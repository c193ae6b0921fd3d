// Package splice reads and writes TCP and Unix stream sockets with less CPU than
// package net needs. It can write several buffers in one system call, send and
// discard data without copying it, and wake a reader less often at high rates.
// These fast paths exist only on Linux. Elsewhere, [New] returns nil.
//
// You do not need this package to run a test. Package speedtest uses it
// automatically on sockets that support it.
package splice

import "io"

// Options configure a [Conn].
type Options struct {
	// KeepBuffer forbids whatever would grow the socket's receive buffer.
	KeepBuffer bool
	// Paced says that the kernel paces what the socket sends.
	Paced bool
}

// A Conn is a faster way to use a stream socket. One goroutine may read and
// discard while another writes.
type Conn interface {
	io.Reader
	// Discard waits for input, drops up to n bytes of it, and returns how many. On a
	// Unix socket it is no faster than Read.
	Discard(n int) (int, error)
	// WriteBuffers writes all of buffers, of which none may be empty, in as few
	// system calls as it can.
	WriteBuffers(buffers [][]byte) error
	// NewLender returns a way to write without copying.
	NewLender(*Pool) Lender
	// Retreat says why Discard or a Lender has had to copy, or returns nil. It may
	// be called from any goroutine.
	Retreat() error
	// Release frees what reading holds, once that is over. It does not close the
	// socket.
	Release()
}

// A Pool holds the pipes and the zeros that any number of Lenders share, until
// the last is released. The zero value is ready.
type Pool struct {
	pool pool
}

// A Lender writes by giving the kernel the pages themselves. Those must not
// change until the peer has read them, which the writer cannot know, so they
// come from memory that is never reused. One goroutine uses a Lender.
type Lender interface {
	// Take returns size bytes of zeros, to be filled once. They must not be
	// touched after its next call, or Release.
	Take(size int) []byte
	// Zeros returns 256 KiB of them, which must not be changed.
	Zeros() []byte
	// WriteBuffers is [Conn.WriteBuffers] for buffers from those two, or from a
	// [Memory] that is lendable.
	WriteBuffers(buffers [][]byte) error
	// Release frees the Lender and what it gave.
	Release()
}

// A Memory is zeros, to be filled once. Its pages cost nothing until they are
// touched.
type Memory struct {
	Bytes   []byte
	mapping []byte // nil if Bytes is on Go's heap, which is reused
}

// NewMemory returns at least size bytes.
func NewMemory(size int) *Memory { return newMemory(size) }

// Lendable reports whether a [Lender] may be given the bytes.
func (m *Memory) Lendable() bool { return m.mapping != nil }

// Release frees the bytes. The kernel keeps the pages that it was lent.
func (m *Memory) Release() {
	mapping := m.mapping
	*m = Memory{}
	unmap(mapping)
}

// New returns the fast paths for line, or nil if there are none. Only a bare
// [*net.TCPConn] or stream [*net.UnixConn] has them, and only in the usual
// non-blocking mode. A wrapper round one may be the very thing under test.
func New(line io.ReadWriter, options Options) Conn { return newConn(line, options) }
