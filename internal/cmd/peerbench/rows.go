//go:build linux

package main

import "strings"

// A row is one piece of work. Its first contender is ours.
type row struct {
	name       string
	contenders []contender
}

func (r row) probes() bool { return strings.HasPrefix(r.name, "probes/") }

func (b *bench) rows() []row {
	const zeroCopy, offload = " -Z --skip-rx-copy", " --gsro -w 4M"
	tcp := func(name, flags, best string) row {
		return row{"peers/TCP, " + name, []contender{b.speedtest("", flags), b.iperf(flags), b.iperf(flags + best)}}
	}
	udp := func(name, flags string) row {
		flags = "-u -b 0 " + flags
		return row{"peers/UDP, " + name, []contender{b.speedtest("", flags), b.iperf(flags), b.iperf(flags + offload)}}
	}
	many := func(name, flags string) row {
		return row{"peers/TCP, 1,000 streams" + name, []contender{b.speedtest("", flags+" -P 1000"), b.speedtest("", flags+" -P 4")}}
	}
	rows := []row{
		tcp("1 stream", "-C cubic", zeroCopy+" -l 1M"),
		tcp("1 stream, download", "-C cubic -R", zeroCopy+" -l 1M"),
		tcp("1 stream, BBR", "-C bbr", zeroCopy+" -l 1M"),
		tcp("4 streams", "-C cubic -P 4", zeroCopy+" -l 1M"),
		tcp("4 streams, BBR", "-C bbr -P 4", zeroCopy+" -l 1M"),
		tcp("1 KiB", "-C cubic -l 1K", zeroCopy),
		tcp("64 B", "-C cubic -l 64", zeroCopy),
		// WaterWall always verifies, and has the system's congestion control.
		{"peers/TCP, verified", []contender{b.speedtest("", "--verify"), b.speedtest("", ""), b.waterWall()}},
		udp("1,200 B", "-l 1200"),
		udp("1,200 B, download", "-l 1200 -R"),
		udp("64 B", "-l 64"),
		udp("default size", ""),
		many("", "-C cubic"),
		many(", download", "-C cubic -R"),
		many(", BBR", "-C bbr"),
		{"exchanges/1 line", []contender{b.speedtest("", "--rr"), b.netperf("TCP_RR"), b.neper("tcp_rr", "")}},
		{"exchanges/64 lines", []contender{b.speedtest("", "--rr -P 64"), b.neper("tcp_rr", "-F 64"), b.neper("tcp_rr", "-F 64 -T 2")}},
		{"exchanges/1 connection at a time", []contender{b.speedtest("", "--crr"), b.netperf("TCP_CRR"), b.neper("tcp_crr", "")}},
		{"exchanges/32 connections", []contender{b.speedtest("", "--crr -P 32"), b.neper("tcp_crr", "-F 32"), b.neper("tcp_crr", "-F 32 -T 2")}},
		{"exchanges/UDP", []contender{b.speedtest("", "--rr -u"), b.netperf("UDP_RR")}},
		{"probes/100 µs", []contender{b.ping(""), b.ping("--irtt"), b.upstreamIRTT(""), b.upstreamIRTT("--timer=busy")}},
	}
	for _, flags := range []string{"-C cubic", "-C cubic -R", "-C cubic -P 4", "-C cubic -P 4 -R", "-C bbr", "-C bbr -P 4", "-u -b 0 -l 1200", "-u -b 0 -l 1200 -R"} {
		rows = append(rows,
			row{"iperf3/our client, " + flags, []contender{b.ourIperfClient(flags), b.iperf(flags)}},
			row{"iperf3/our server, " + flags, []contender{b.ourIperfServer(flags), b.iperf(flags)}})
	}
	for _, flags := range []string{
		"-l 1", "-l 63 --verify", "-l 1400", "-l 8191", "-l 8192", "-l 32K", "-l 65535", "-l 64K", "-l 1M", "-l 16M",
		"--verify", "--verify -l 1001", "--verify -l 16M", "--verify -R", "--incompressible", "--incompressible --verify",
		"--bidir", "--bidir --verify", "--no-fast-paths", "--plain", "--latency",
		"-P 16", "-P 100", "-P 1000 --verify", "-P 1000 -l 64", "-b 8k", "-b 100M", "-b 10G",
	} {
		rows = append(rows, row{"sweep/TCP", []contender{b.speedtest("", "-C cubic "+flags)}})
	}
	for _, flags := range []string{
		"-b 0 -l 1", "-b 0", "-b 0 -l 1201 --verify", "-b 0 -l 1200 --incompressible", "-b 0 -l 64952", "-b 0 -l 1200 --bidir",
		"-b 0 -l 1200 -P 4", "-b 0 -l 1200 -P 4 -R", "-b 0 -l 1200 --no-fast-paths", "-b 1M -l 1200 -P 1000",
		"-b 8k", "-b 100M -l 1200", "-b 1G -l 1200", "-b 10G -l 1200", "-b 10G -l 1200 -R",
	} {
		rows = append(rows, row{"sweep/UDP", []contender{b.speedtest("", "-u "+flags)}})
	}
	for _, flags := range []string{"--tls", "--tls -R --verify", "--quic", "--quic -R --verify", "--quic -P 4", "--quic -u -b 0"} {
		rows = append(rows, row{"sweep/encrypted", []contender{b.speedtest(strings.Fields(flags)[0], flags+" --insecure")}})
	}
	return rows
}
