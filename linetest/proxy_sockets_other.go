//go:build !linux

package linetest

import "github.com/speedtest/speedtest/transport"

type socketPair struct{}

func (socketPair) leaked() bool { return false }

func socketPairs(...transport.Line) []socketPair { return nil }
