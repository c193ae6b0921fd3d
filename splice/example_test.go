package splice_test

import (
	"fmt"
	"io"
	"log"
	"net"

	"github.com/speedtest/speedtest/splice"
)

// This writes a header and a body in one system call where the connection has the fast
// paths, and with ordinary writes elsewhere.
func ExampleNew() {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Print(err)
		return
	}
	defer ln.Close()
	go func() {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		buffers := net.Buffers{[]byte("header, "), []byte("body")}
		if fast := splice.New(conn, splice.Options{}); fast != nil {
			defer fast.Release()
			err = fast.WriteBuffers(buffers)
		} else {
			_, err = buffers.WriteTo(conn)
		}
		if err != nil {
			log.Print(err)
		}
	}()

	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
	received, err := io.ReadAll(conn)
	fmt.Println(string(received), err)
	// Output: header, body <nil>
}
