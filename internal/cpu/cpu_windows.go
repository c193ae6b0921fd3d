package cpu

import (
	"time"

	"golang.org/x/sys/windows"
)

func processTime() (user, system time.Duration, known bool) {
	var created, exited, inKernel, inUser windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &inKernel, &inUser)
	length := func(t windows.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100 * time.Nanosecond
	}
	return length(inUser), length(inKernel), err == nil
}
