//go:build !linux

package pacing

type bell struct{}

func newBell() *bell                  { return nil }
func (*bell) wait(func(uintptr) bool) {}
func (*bell) close()                  {}
func ring(uintptr) bool               { return false }
