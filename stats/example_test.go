package stats_test

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest/stats"
)

func ExampleRateOf() {
	rate := stats.RateOf(25_000_000, 2*time.Second)
	fmt.Println(rate, rate > 50*stats.MbitPerSecond)
	// Output: 100 Mbit/s true
}

func ExampleParseRate() {
	fmt.Println(stats.ParseRate("1.5G"))
	_, err := stats.ParseRate("10MB/s")
	fmt.Println(err)
	// Output:
	// 1.5 Gbit/s <nil>
	// rate "10MB/s" is in bytes; give bits per second, such as 10M or 10Mbit/s
}
