package demo

import (
	"io"
	"net"
	"sync"

	"github.com/speedtest/speedtest/transport"
)

// ForwardAll calls [Forward] with each of ln's lines, until ln is closed.
func ForwardAll(ln net.Listener, network, target string) {
	for line, err := ln.Accept(); err == nil; line, err = ln.Accept() {
		go Forward(line, network, target)
	}
}

// Forward joins the far end of a tunnel to target, which makes the tunnel a proxy.
func Forward(line transport.Line, network, target string) {
	defer line.Close()
	conn, err := net.Dial(network, target)
	if err != nil {
		return
	}
	defer conn.Close()
	var directions sync.WaitGroup
	for _, way := range [][2]transport.Line{{conn, line}, {line, conn}} {
		directions.Go(func() {
			to, from := way[0], way[1]
			// The buffer holds any datagram.
			_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 64<<10))
			if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
				to.Close()
			}
		})
	}
	directions.Wait()
}
