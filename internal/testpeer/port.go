package testpeer

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Ports are given in blocks, below those that any kernel picks for port 0. A test
// holds a block by listening on its claim, which excludes other processes too.
const (
	firstPort  = 12000
	blockSize  = 4
	blocks     = 2000
	firstClaim = firstPort + blocks*blockSize
)

// Port returns the first of four ports, for TCP and UDP, that no other test takes
// until this one ends. It is for programs that take no port 0, and for a port that
// must stay free once it is closed.
//
// The port itself is not bound to try it: a child that another test is starting
// would hold that socket for a moment after it was closed.
func Port(tb testing.TB) int {
	tb.Helper()
	for range 100 {
		block := rand.N(blocks)
		claim, err := net.Listen("tcp", Loopback(firstClaim+block))
		if err != nil {
			continue
		}
		tb.Cleanup(func() { claim.Close() })
		port := firstPort + block*blockSize
		service, err := net.Dial("tcp", Loopback(port))
		if err != nil {
			return port
		}
		service.Close()
	}
	tb.Fatal("no port is free")
	return 0
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }
