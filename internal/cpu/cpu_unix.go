//go:build unix

package cpu

import (
	"syscall"
	"time"
)

func processTime() (user, system time.Duration, known bool) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano()), time.Duration(usage.Stime.Nano()), err == nil
}
