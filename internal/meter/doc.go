// Package meter turns arrivals and samples into the figures of package stats. It
// performs no I/O and reads no clock: callers pass times in.
package meter
