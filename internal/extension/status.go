package extension

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// Milestones is the set of steps that an end has reached. It only grows.
type Milestones uint8

// The steps of a test.
const (
	// Started is the client's signal to begin, and the server's acknowledgement.
	Started Milestones = 1 << iota
	// Ended says that this end has sent its last DATA, so its Sending is final.
	Ended
	SawEnd
	// Reported says that all of this end's figures are final.
	Reported
	SawReport
)

// A Status is all that one end knows of its line. It is the body of START,
// PROGRESS, END, REPORT and ERROR alike, so that any of them makes up for the
// loss of those before it. Times are on the clock of that end's headers.
type Status struct {
	// Reached stands on the wire for the Report's Completion.
	Reached Milestones
	measure.Report
	// Marks are some of the server's marks that the client has not acknowledged,
	// and MarksThrough is the index of the newest that the client holds.
	Marks        []measure.Mark
	MarksThrough int64
	// Code, Reason and Objection are set in an ERROR. An unknown code is taken as Failed.
	Code      measure.Code
	Reason    string
	Objection measure.Objection
}

// Encode returns the wire form of s.
func (s *Status) Encode() []byte { return encode(s, statusFields) }

// MinDatagram is the least that a line must carry for the extension's frames.
const MinDatagram = 256

// EncodeWithin is like Encode, and gives up what is least needed until the result
// is at most size bytes.
func (s Status) EncodeWithin(size int) []byte {
	for {
		b := s.Encode()
		switch {
		case len(b) <= size:
			return b
		case s.Fallback != "" || s.Trouble != "":
			s.Fallback, s.Trouble = "", ""
		case len(s.Marks) > 1:
			s.Marks = s.Marks[1:]
		case s.Path != nil:
			s.Path = nil
		case s.Receiving != nil && s.Receiving.DelayVariation != nil:
			s.Receiving = new(*s.Receiving)
			s.Receiving.DelayVariation = nil
		case s.Evidence != (measure.Evidence{}):
			s.Evidence = measure.Evidence{}
		case s.Receiving != nil && s.Receiving.Damage != nil && s.Receiving.Damage.Found != nil:
			s.Receiving = new(*s.Receiving)
			s.Receiving.Damage = new(*s.Receiving.Damage)
			s.Receiving.Damage.Found = nil
		case s.Reason != "":
			s.Reason = strings.ToValidUTF8(s.Reason[:max(min(len(s.Reason), maxText)-(len(b)-size), 0)], "")
		default:
			return b
		}
	}
}

// DecodeStatus reads a status. Fields that it does not know are skipped.
func DecodeStatus(body []byte) (*Status, error) {
	s := new(Status)
	return s, decode(body, s, statusFields)
}

func statusFields(c *codec, s *Status) {
	number(c, 1, &s.Reached)
	group(c, 2, &s.Sending, sendingFields)
	group(c, 3, &s.Receiving, receivingFields)
	group(c, 4, &s.Path, pathFields)
	optional(c, 5, &s.CPU)
	text(c, 6, &s.Fallback)
	marks(c, 7, &s.Marks)
	number(c, 8, &s.MarksThrough)
	number(c, 9, &s.Probes[measure.Idle])
	number(c, 10, &s.Probes[measure.Loaded])
	number(c, 11, &s.Code)
	text(c, 12, &s.Reason)
	number(c, 13, &s.CPULimit)
	number(c, 14, &s.Process)
	number(c, 15, &s.Stalled)
	number(c, 16, &s.OtherTraffic)
	number(c, 17, &s.Ports)
	number(c, 18, &s.OtherBefore)
	text(c, 19, &s.Trouble)
	number(c, 20, &s.Moves)
	number(c, 21, &s.ProbeDrops)
	number(c, 22, &s.Limit)
	flag(c, 23, &s.BuffersHeld)
	group(c, 24, &s.Damage, damageFields)
	number(c, 25, &s.Objection.Setting)
	number(c, 26, &s.Objection.Limit)
}

func sendingFields(c *codec, s *measure.Sending) {
	number(c, 1, &s.Bytes)
	number(c, 2, &s.Packets)
	signed(c, 3, &s.From)
	signed(c, 4, &s.To)
	number(c, 5, &s.Forgiven)
	number(c, 6, &s.LocalDrops)
	number(c, 7, &s.MaxDatagram)
	number(c, 8, &s.Paused)
}

func receivingFields(c *codec, r *measure.Receiving) {
	number(c, 1, &r.Bytes)
	number(c, 2, &r.Packets)
	number(c, 3, &r.Valid)
	number(c, 4, &r.Lost)
	number(c, 5, &r.Duplicates)
	number(c, 6, &r.OutOfOrder)
	number(c, 7, &r.ValidationErrors)
	optional(c, 8, &r.Jitter)
	group(c, 9, &r.DelayVariation, distributionFields)
	number(c, 10, &r.Stray)
	optional(c, 11, &r.LocalDrops)
	signed(c, 12, &r.From)
	signed(c, 13, &r.To)
	flag(c, 14, &r.FromFirstWrite)
	number(c, 15, &r.Heard)
	group(c, 16, &r.Damage, damageFields)
	flag(c, 17, &r.Stamped)
	number(c, 18, &r.MaxDatagram)
	number(c, 19, &r.Stall.Start)
	number(c, 20, &r.Stall.Length)
}

func damageFields(c *codec, d *measure.Damage) {
	number(c, 1, &d.Sequence)
	signed(c, 2, &d.Offset)
	flag(c, 3, &d.Warmup)
	raw(c, 4, &d.Found)
	number(c, 5, &d.Stream)
}

func distributionFields(c *codec, d *stats.Distribution) {
	for i, v := range []*time.Duration{&d.Min, &d.Mean, &d.Deviation, &d.P50, &d.P90, &d.P99, &d.Max} {
		number(c, byte(i+1), v)
	}
}

func pathFields(c *codec, p *stats.Path) {
	text(c, 1, &p.Protocol)
	text(c, 2, &p.Congestion)
	number(c, 3, &p.Retransmits)
	number(c, 4, &p.RTT)
	number(c, 5, &p.MinRTT)
	number(c, 6, &p.Window)
	optional(c, 7, &p.Busy)
	optional(c, 8, &p.ReceiveWindowLimited)
	optional(c, 9, &p.SendBufferLimited)
	number(c, 10, &p.Segments)
}

func markFields(c *codec, m *measure.Mark) {
	number(c, 1, &m.Index)
	number(c, 2, &m.Bytes)
	number(c, 3, &m.Packets)
	number(c, 4, &m.Lost)
	optional(c, 5, &m.Jitter)
	flag(c, 6, &m.Closing)
}

// marks is a run of field lists, each after its varint length.
func marks(c *codec, tag byte, list *[]measure.Mark) {
	if !c.decoding {
		var value []byte
		for i := range *list {
			mark := encode(&(*list)[i], markFields)
			value = append(binary.AppendUvarint(value, uint64(len(mark))), mark...)
		}
		if value != nil {
			c.put(tag, value)
		}
		return
	}
	for rest := c.in[tag]; len(rest) > 0 && !c.bad; {
		var mark measure.Mark
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n) || decode(rest[n:][:length], &mark, markFields) != nil {
			c.bad = true
			return
		}
		*list, rest = append(*list, mark), rest[n+int(length):]
	}
}
