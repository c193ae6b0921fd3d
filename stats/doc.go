// Package stats defines the types of the figures in a test's result, such as
// [Rate], the counters [Sent] and [Received], and [Latency].
//
// A pointer field is nil when the figure is unknown, which is not the same as
// zero. JSON omits such a field. A duration in JSON is a number of seconds if its
// key is "seconds" or ends in "_s", and otherwise a number of microseconds.
package stats
