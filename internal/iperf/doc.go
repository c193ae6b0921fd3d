// Package iperf speaks iperf3's protocol, in both roles. docs/iperf3.md says how its
// figures are made.
//
// A test has a control connection, on which the two ends take turns, and so is written
// as one goroutine's steps. Its streams run in the engine, as those of any protocol do.
package iperf
