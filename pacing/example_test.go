package pacing_test

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest/pacing"
)

// This sends three frames at 100 a second.
func Example() {
	pacer := pacing.NewPacer(100, time.Now())
	sleeper := pacing.NewSleeper(true)
	defer sleeper.Close()

	for sent := 0; sent < 3; {
		due, next := pacer.Take(time.Now(), 1)
		if due == 0 {
			sleeper.Sleep(next)
			continue
		}
		sent++
		fmt.Println("send frame", sent)
	}
	// Output:
	// send frame 1
	// send frame 2
	// send frame 3
}
