package transcript

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
)

const (
	separator   = "- - - - - - - - - - - - - - - - - - - - - - - - -"
	lossColumns = "Jitter    Lost/Total Datagrams"
)

// A page collects lines of text.
type page struct {
	strings.Builder
	prefix string
}

// line adds one line, whatever its arguments hold.
func (p *page) line(format string, args ...any) {
	p.WriteString(p.prefix + inert.Text(fmt.Sprintf(format, args...)) + "\n")
}

func (o *Options) stamp() string {
	if o.Stamp == nil {
		return ""
	}
	return o.Stamp()
}

func (t *transcript) newPage() *page {
	p := &page{prefix: t.stamp()}
	if t.Client != nil && t.params.Title != "" {
		p.prefix += inert.Text(t.params.Title) + ":  "
	}
	return p
}

// Banner returns what a server prints when it is ready for a test, numbered from 1.
// With JSON, that is nothing.
func (o *Options) Banner(port, test int) string {
	if o.isJSON() {
		return ""
	}
	p, rule := &page{prefix: o.stamp()}, strings.Repeat("-", 59)
	o.introduce(p)
	p.line("%s", rule)
	p.line("Server listening on %d (test #%d)", port, test)
	p.line("%s", rule)
	return p.String()
}

func (o *Options) introduce(p *page) {
	if o.Verbose {
		p.line("%s", o.Version)
		p.line("%s", o.System)
	}
}

func (t *transcript) openingText() string {
	p, s := t.newPage(), t.start()
	verbose := func(when bool, format string, args ...any) {
		if when && t.Verbose {
			p.line(format, args...)
		}
	}
	if t.Client != nil {
		t.introduce(p)
		verbose(true, "Control connection MSS %d", t.setup.MSS)
		verbose(bool(t.params.UDP) && t.params.Length == t.setup.MSS, "Setting UDP block size to %d", t.params.Length)
	}
	verbose(true, "Time: %s", s.Timestamp.Time)
	if t.Client == nil {
		p.line("Accepted connection from %s, port %d", s.Accepted.Host, s.Accepted.Port)
	} else {
		p.line("Connecting to host %s, port %d", t.Client.Host, t.Client.Port)
		if t.params.Reverse {
			p.line("Reverse mode, remote host %s is sending", t.Client.Host)
		}
	}
	verbose(true, "      Cookie: %s", s.Cookie)
	verbose(s.MSS != 0, "      TCP MSS: %d", s.MSS)
	verbose(s.DefaultMSS != nil, "      TCP MSS: %d (default)", t.setup.MSS)
	verbose(s.Rate != 0, "      Target Bitrate: %d", s.Rate)
	for _, c := range s.Connected {
		p.line("[%3d] local %s port %d connected to %s port %d", c.Socket, c.LocalHost, c.LocalPort, c.RemoteHost, c.RemotePort)
	}
	set := s.Settings
	limit := fmt.Sprintf("%d second test", set.Time)
	if set.Bytes != 0 {
		limit = fmt.Sprintf("%d bytes to send", set.Bytes)
	} else if set.Blocks != 0 {
		limit = fmt.Sprintf("%d blocks to send", set.Blocks)
	}
	verbose(true, "Starting Test: protocol: %s, %d streams, %d byte blocks, omitting %d seconds, %s, tos %d",
		set.Protocol, set.Streams, set.Length, set.Omit, limit, set.TOS)
	return p.String()
}

func (t *transcript) periodText(tables []periodTable) string {
	p := t.newPage()
	if t.periods == 0 {
		t.header(p, t.periodColumns(tables))
	} else if t.params.Parallel > 1 {
		p.line(separator)
	}
	for _, table := range tables {
		note := ""
		if *table.sum.Omitted {
			note = "(omitted)"
		}
		for _, r := range table.rows {
			t.printRow(p, r, note)
		}
		if len(table.rows) > 1 {
			t.printRow(p, table.sum, note)
		}
	}
	return p.String()
}

func (t *transcript) periodColumns(tables []periodTable) (columns string) {
	for _, table := range tables {
		switch {
		case table.sum.Jitter != nil:
			return lossColumns
		case table.sum.Packets != nil:
			columns = "Total Datagrams"
		case table.sum.Retransmits != nil:
			columns = "Retr  Cwnd"
		}
	}
	return columns
}

func (t *transcript) header(p *page, columns string) {
	role := ""
	if len(t.groups) > 1 {
		role = "[Role]"
	}
	p.line("%s", strings.TrimSpace(fmt.Sprintf("[ ID]%s Interval           Transfer     Bitrate         %s", role, columns)))
}

// role marks the rows of a test in both directions.
func (t *transcript) role(sends bool) string {
	if len(t.groups) == 1 {
		return ""
	}
	way, end := "RX", "S"
	if sends {
		way = "TX"
	}
	if t.Client != nil {
		end = "C"
	}
	return "[" + way + "-" + end + "]"
}

func (r *row) label() string {
	if r.Socket == 0 {
		return "[SUM]"
	}
	return fmt.Sprintf("[%3d]", r.Socket)
}

func (t *transcript) printRow(p *page, r *row, note string) {
	columns := strings.Repeat(" ", 16)
	switch {
	case r.Jitter != nil:
		columns = fmt.Sprintf("%5.3f ms  %d/%d (%.2g%%)  ", *r.Jitter, *r.Lost, *r.Packets, *r.LostPercent)
	case r.Packets != nil && len(t.groups) > 1: // under the receiver's count
		columns = fmt.Sprintf("%10s%d  ", "", *r.Packets)
	case r.Packets != nil:
		columns = fmt.Sprintf("%d  ", *r.Packets)
	case r.tcpSample != nil:
		columns = fmt.Sprintf("%3d   %s       ", *r.Retransmits, quantity(float64(r.Window), 'A'))
	case r.Retransmits != nil:
		columns = fmt.Sprintf("%3d%13s", *r.Retransmits, "")
	}
	p.line("%s%s %6.2f-%-6.2f sec  %s  %s/sec  %s%s", r.label(), t.role(r.Sender), r.Start, r.End,
		quantity(float64(r.Bytes), 'A'), quantity(r.Rate/8, cmp.Or(t.Unit, 'a')), columns, note)
}

// quantity prints bytes to three figures. A unit in lower case gives bits, in powers of
// 1,000, and one in upper case gives bytes, in powers of 1,024. The unit A is the largest that fits.
func quantity(n float64, unit byte) string {
	step, noun := 1024.0, "Bytes"
	if unicode.IsLower(rune(unit)) {
		n, step, noun = n*8, 1000, "bits"
	}
	prefix, wanted := "", strings.ToUpper(string(rune(unit)))
	for _, next := range []string{"K", "M", "G", "T"} {
		if prefix == wanted || wanted == "A" && n < step {
			break
		}
		n, prefix = n/step, next
	}
	decimals := 0
	if n < 9.995 {
		decimals = 2
	} else if n < 99.95 {
		decimals = 1
	}
	return fmt.Sprintf("%4.*f %s%s", decimals, n, prefix, noun)
}

func (t *transcript) summaryText(outcome *iperf.Outcome) string {
	tables := t.summaryTables(outcome)
	if len(tables) == 0 {
		return ""
	}
	p, columns := t.newPage(), ""
	if p.line(separator); t.Verbose {
		p.line("Test Complete. Summary Results:")
	}
	for _, table := range tables {
		if sent := table.sum.sent; t.params.UDP {
			columns = lossColumns
		} else if sent != nil && sent.Retransmits != nil && t.shows(table.group, true) {
			columns = "Retr"
		}
	}
	t.header(p, columns)
	for _, table := range tables {
		for _, stream := range table.pairs {
			t.printPair(p, table.group, stream)
		}
		if len(table.pairs) > 1 {
			t.printPair(p, table.group, table.sum)
		}
		if t.Verbose {
			t.printEnds(p, table.group, outcome)
		}
	}
	return p.String()
}

// shows reports whether the text has the sender's totals, or else the receiver's. A
// server's has only its own.
func (t *transcript) shows(g group, sender bool) bool { return t.Client != nil || g.sends == sender }

func (t *transcript) printPair(p *page, g group, totals pair) {
	printEnd := func(r *row, sender bool, name string) {
		known := cmp.Or(totals.sent, totals.received)
		if r != nil && t.shows(g, sender) {
			t.printRow(p, r, name)
		} else if t.Verbose && known != nil && (known.Socket != 0 || known.Packets == nil) {
			p.line("%s (%s statistics not available)", known.label(), name)
		}
	}
	printEnd(totals.sent, true, "sender")
	if totals.outOfOrder > 0 {
		p.line("[SUM]%s %4.1f-%4.1f sec  %d datagrams received out-of-order", t.role(g.sends), 0.0, totals.received.End, totals.outOfOrder)
	}
	printEnd(totals.received, false, "receiver")
}

// printEnds prints what each host did for one direction.
func (t *transcript) printEnds(p *page, g group, outcome *iperf.Outcome) {
	if g.sends && outcome.CPU != nil && outcome.PeerCPU != nil {
		const format = "CPU Utilization: local/%s %s, remote/%s %s"
		local, remote := cpuText(outcome.CPU), cpuText(outcome.PeerCPU)
		if p.line(format, "sender", local, "receiver", remote); len(t.groups) > 1 {
			p.line(format, "receiver", local, "sender", remote)
		}
	}
	if t.params.UDP {
		return
	}
	sender, receiver := congestionOf(outcome, g.sends)
	if sender != "" && t.shows(g, true) {
		p.line("snd_tcp_congestion %s", sender)
	}
	if receiver != "" && t.shows(g, false) {
		p.line("rcv_tcp_congestion %s", receiver)
	}
}

func cpuText(c *iperf.CPU) string {
	return fmt.Sprintf("%.1f%% (%.1f%%u/%.1f%%s)", c.User+c.System, c.User, c.System)
}

// closingText is what a client prints after the summary.
func (t *transcript) closingText(outcome *iperf.Outcome) string {
	p, output := t.newPage(), t.serverOutput(outcome)
	if output.JSON != nil {
		fmt.Fprintf(p, "%s\nServer JSON output:\n%s\n", p.prefix, indent(encode(output.JSON)))
	}
	if output.Text != "" {
		fmt.Fprintf(p, "%s\nServer output:\n", p.prefix)
		for line := range strings.SplitSeq(output.Text, "\n") {
			fmt.Fprintln(p, inert.Text(line))
		}
	}
	if t.Client != nil && outcome.Err == nil {
		p.line("")
		p.line("iperf Done.")
	}
	return p.String()
}
