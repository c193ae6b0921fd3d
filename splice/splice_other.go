//go:build !linux

package splice

import "io"

func newConn(io.ReadWriter, Options) Conn { return nil }

type pool struct{}

func newMemory(size int) *Memory { return &Memory{Bytes: make([]byte, size)} }

func unmap([]byte) {}
