//go:build !unix && !windows

package cpu

import "time"

func processTime() (user, system time.Duration, known bool) { return 0, 0, false }
