// Relay forwards TCP connections to one target. It knows nothing of speed tests:
// its test file shows how to test and benchmark such a program.
//
//	relay 127.0.0.1:8000 127.0.0.1:9000
package main

import (
	"io"
	"log"
	"net"
	"os"
	"sync"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: relay LISTEN TARGET")
	}
	ln, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(relay(ln, os.Args[2]))
}

func relay(ln net.Listener, target string) error {
	for {
		client, err := ln.Accept()
		if err != nil {
			return err
		}
		go forward(client, target)
	}
}

func forward(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()
	var upload sync.WaitGroup
	upload.Go(func() { pass(server, client) })
	pass(client, server)
	upload.Wait()
}

// pass copies one direction. EOF ends only that one, and an error ends both.
func pass(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil || to.(*net.TCPConn).CloseWrite() != nil {
		to.Close()
		from.Close()
	}
}
