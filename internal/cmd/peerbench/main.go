//go:build linux

// Peerbench times the speedtest command beside iperf3, WaterWall, irtt, netperf and neper, and
// prints Markdown tables. Run it from the repository:
//
//	go run ./internal/cmd/peerbench
//
// Each end is a process of its own. The contenders of a row run in turn, several
// times over, so that a noisy machine slows them alike. A peer that is not
// installed is left out. The last two are found on the PATH.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// A bench holds the settings of one invocation.
type bench struct {
	ours, iperf3, waterwall, irtt string
	host                          string
	serverPrefix, clientPrefix    []string
	duration                      time.Duration
	rounds                        int
	dir                           string
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("peerbench: ", err)
	}
}

func run() error {
	var b bench
	flag.StringVar(&b.ours, "speedtest", "", "our `command`; built from the repository if empty")
	flag.StringVar(&b.iperf3, "iperf3", "iperf3", "the iperf3 `command`; its fastest flags need 3.21")
	flag.StringVar(&b.waterwall, "waterwall", "Waterwall", "the WaterWall `command`")
	flag.StringVar(&b.irtt, "irtt", "irtt", "the irtt `command`")
	flag.StringVar(&b.host, "host", "127.0.0.1", "the `address` that servers listen on")
	serverPrefix := flag.String("server-prefix", "", "`words` to run servers under, such as \"ip netns exec a\"")
	clientPrefix := flag.String("client-prefix", "", "`words` to run clients under")
	flag.DurationVar(&b.duration, "time", 2*time.Second, "the length of each run, in whole seconds")
	flag.IntVar(&b.rounds, "rounds", 5, "runs of each contender")
	only := flag.String("rows", "^(peers|iperf3|exchanges|probes)/", "a `regexp` on each row's name and our command; \"^sweep/\" times our other features")
	flag.Parse()
	b.serverPrefix, b.clientPrefix = strings.Fields(*serverPrefix), strings.Fields(*clientPrefix)
	selected, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if b.rounds < 1 || b.duration < time.Second || b.duration%time.Second != 0 {
		return fmt.Errorf("-rounds %d must be positive, and -time %v a whole number of seconds", b.rounds, b.duration)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "peerbench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.ours == "" {
		b.ours = filepath.Join(b.dir, "speedtest")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", b.ours, "github.com/speedtest/speedtest/cmd/speedtest").CombinedOutput(); err != nil {
			return fmt.Errorf("building the command: %w\n%s", err, out)
		}
	}
	var out table
	for _, row := range b.rows() {
		if selected.MatchString(row.name + " " + row.contenders[0].name) {
			if err := b.measure(ctx, row, &out); err != nil {
				return err
			}
		}
	}
	return nil
}

// measure runs a row's contenders in turn, and prints their figures.
func (b *bench) measure(ctx context.Context, r row, out *table) error {
	samples := make([][]sample, len(r.contenders))
	failures := make([]error, len(r.contenders))
	for range b.rounds {
		for i, c := range r.contenders {
			if failures[i] != nil {
				continue
			}
			s, err := b.runOnce(ctx, c)
			samples[i], failures[i] = append(samples[i], s), err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if failures[0] != nil {
		return fmt.Errorf("%s: %w", r.name, failures[0])
	}
	for i, c := range r.contenders {
		if failures[i] != nil {
			log.Printf("%s: left out %s: %v", r.name, c.name, failures[i])
			continue
		}
		out.print(r, c, samples[i], samples[0])
	}
	return nil
}
