//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/stats"
)

// A contender is a program with one set of flags.
type contender struct {
	name string
	// reverse is set if the server is the sender.
	reverse bool
	// commands returns both ends for a port.
	commands func(port string) (server, client command)
	// parse reads the client's standard output.
	parse func(output []byte) (outcome, error)
}

// A command is a process to start, in a directory that holds files.
type command struct {
	args  []string
	files map[string]string
	// isolated leaves it nothing on its PATH.
	isolated bool
}

// An outcome is what a client reported.
type outcome struct {
	rate  stats.Rate
	bytes int64
	// missed is the share of probe slots in which nothing was sent.
	missed float64
	// perSecond is the rate of exchanges.
	perSecond float64
}

func words(program, format string, args ...any) command {
	return command{args: append([]string{program}, strings.Fields(fmt.Sprintf(format, args...))...)}
}

func label(program, flags string) string { return "`" + strings.TrimSpace(program+" "+flags) + "`" }

func (b *bench) seconds() int { return int(b.duration.Seconds()) }

func (b *bench) speedtest(serverFlags, flags string) contender {
	return contender{
		name: label("speedtest", flags), reverse: strings.Contains(flags, "-R"),
		commands: func(port string) (command, command) {
			return words(b.ours, "serve -q --listen %s:%s %s", b.host, port, serverFlags),
				words(b.ours, "run %s:%s -J -t %d %s", b.host, port, b.seconds(), flags)
		},
		parse: func(output []byte) (o outcome, err error) {
			var res speedtest.Result
			err = json.Unmarshal(output, &res)
			if res.Exchanges != nil {
				o.perSecond = res.Exchanges.PerSecond
			}
			for _, flow := range res.Flows {
				o.rate, o.bytes = o.rate+flow.Rate, o.bytes+flow.Receiver.Bytes
			}
			return o, err
		},
	}
}

func (b *bench) iperf(flags string) contender {
	return contender{
		name: label("iperf3", flags), reverse: strings.Contains(flags, "-R"),
		commands: func(port string) (command, command) {
			return words(b.iperf3, "-s -B %s -p %s", b.host, port), words(b.iperf3, "-c %s -p %s -J -t %d %s", b.host, port, b.seconds(), flags)
		},
		parse: func(output []byte) (outcome, error) {
			var res struct {
				End struct {
					Received struct {
						Bytes int64      `json:"bytes"`
						Rate  stats.Rate `json:"bits_per_second"`
					} `json:"sum_received"`
				} `json:"end"`
			}
			err := json.Unmarshal(output, &res)
			return outcome{rate: res.End.Received.Rate, bytes: res.End.Received.Bytes}, err
		},
	}
}

// ourIperfClient speaks iperf3's protocol to a stock server.
func (b *bench) ourIperfClient(flags string) contender {
	c, stock := b.speedtest("", "--iperf3 "+flags), b.iperf(flags)
	ours := c.commands
	c.commands = func(port string) (server, client command) {
		server, _ = stock.commands(port)
		_, client = ours(port)
		return server, client
	}
	return c
}

// ourIperfServer answers a stock client.
func (b *bench) ourIperfServer(flags string) contender {
	c := b.iperf(flags)
	stock := c.commands
	c.name, c.commands = c.name+" to `serve --iperf3`", func(port string) (_, client command) {
		_, client = stock(port)
		return words(b.ours, "serve -q --listen %s:0 --iperf3 %[1]s:%s", b.host, port), client
	}
	return c
}

// exchangeSize is that of our default request and reply, with its header.
const exchangeSize = frame.HeaderSize + speedtest.DefaultRequestSize

var throughput = regexp.MustCompile(`(?im)^throughput=([\d.]+)`)

func parseThroughput(output []byte) (o outcome, err error) {
	match := throughput.FindSubmatch(output)
	if match == nil {
		return o, errors.New("it printed no throughput")
	}
	o.perSecond, err = strconv.ParseFloat(string(match[1]), 64)
	return o, err
}

func (b *bench) netperf(test string) contender {
	return contender{
		name: label("netperf", "-t "+test), parse: parseThroughput,
		commands: func(port string) (command, command) {
			return words("netserver", "-D -f -4 -L %s -p %s", b.host, port),
				words("netperf", "-4 -H %s -p %s -t %s -l %d -- -r %d,%[5]d -k THROUGHPUT", b.host, port, test, b.seconds(), exchangeSize)
		},
	}
}

func (b *bench) neper(program, flags string) contender {
	return contender{
		name: label("neper "+program, flags), parse: parseThroughput,
		commands: func(port string) (command, command) {
			common := fmt.Sprintf("-4 --nolog -H %s -C %s -l %d -I 0.1 -Q %d -R %[4]d %s", b.host, port, b.seconds(), exchangeSize, flags)
			return words(program, "%s", common), words(program, "-c %s", common)
		},
	}
}

var waterWallSent = regexp.MustCompile(`"success":true.*?"sent_bytes":(\d+)`)

func (b *bench) waterWall() contender {
	// Left to itself, WaterWall changes sysctls, and runs iptables if it finds it.
	const core = `{"configs": ["nodes.json"], "misc": {"workers": 2, "try-enabling-bbr": false}}`
	chain := func(format string, args ...any) command {
		nodes := `{"name": "bench", "nodes": [` + fmt.Sprintf(format, args...) + `]}`
		return command{args: []string{b.waterwall}, isolated: true, files: map[string]string{"core.json": core, "nodes.json": nodes}}
	}
	return contender{
		name: "WaterWall",
		commands: func(port string) (command, command) {
			socket := fmt.Sprintf(`"settings": {"address": %q, "port": %s, "nodelay": true}`, b.host, port)
			return chain(`{"name": "in", "type": "TcpListener", %s, "next": "end"}, {"name": "end", "type": "SpeedTestServer"}`, socket),
				chain(`{"name": "head", "type": "SpeedTestClient", "settings": {"duration-ms": %d, "json-summary": true}, "next": "out"},
					{"name": "out", "type": "TcpConnector", %s}`, b.duration.Milliseconds(), socket)
		},
		parse: func(output []byte) (outcome, error) {
			match := waterWallSent.FindSubmatch(output)
			if match == nil {
				return outcome{}, errors.New("it printed no summary of success")
			}
			// This is the sender's figure, so it errs in WaterWall's favour.
			bytes, err := strconv.ParseInt(string(match[1]), 10, 64)
			return outcome{rate: stats.RateOf(bytes, b.duration), bytes: bytes}, err
		},
	}
}

func (b *bench) ping(flags string) contender {
	return contender{
		name: label("speedtest ping", flags),
		commands: func(port string) (command, command) {
			server := words(b.ours, "serve -q --listen %s:%s", b.host, port)
			if flags == "--irtt" {
				server = words(b.ours, "serve -q --listen %s:0 --irtt %[1]s:%s --irtt-min-interval 10us", b.host, port)
			}
			return server, words(b.ours, "ping %s:%s -J -i 100us -t %d %s", b.host, port, b.seconds(), flags)
		},
		parse: func(output []byte) (outcome, error) {
			var l stats.Latency
			err := json.Unmarshal(output, &l)
			return outcome{missed: float64(l.MissedSlots) / float64(l.Sent+l.MissedSlots)}, err
		},
	}
}

func (b *bench) upstreamIRTT(flags string) contender {
	return contender{
		name: label("irtt", flags),
		commands: func(port string) (command, command) {
			return words(b.irtt, "server -b %s:%s -i 0", b.host, port),
				words(b.irtt, "client -Q -o - -i 100us -d %ds %s %s:%s", b.seconds(), flags, b.host, port)
		},
		parse: func(output []byte) (outcome, error) {
			var res struct {
				Stats struct {
					Missed float64 `json:"timer_miss_percent"`
				} `json:"stats"`
			}
			err := json.Unmarshal(output, &res)
			return outcome{missed: res.Stats.Missed / 100}, err
		},
	}
}
