// Package stats defines the figures that results are made of.
//
// A pointer field is nil when the figure is unknown, which is not the same as
// zero. In JSON such a field is absent, and a duration is a number whose unit
// the key gives: seconds for "seconds" and "_s", otherwise microseconds.
package stats
