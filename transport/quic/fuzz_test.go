package quic

import (
	"encoding/binary"
	"net"
	"testing"
)

// Only a whole Initial packet of version 1 is noted, and then as its header says.
func FuzzOpenings(f *testing.F) {
	f.Add([]byte("\xc0\x00\x00\x00\x01\x02id\x05"), uint16(narrowPacket))
	f.Add([]byte("\xc0\x00\x00\x00\x01\xff"), uint16(widePacket))
	f.Add([]byte("\xc0\x00\x00\x00\x01\xff"), uint16(6))
	f.Add([]byte("\xe0\x00\x00\x00\x01\x00\x05"), uint16(narrowPacket))
	f.Fuzz(func(t *testing.T, start []byte, size uint16) {
		packet, from := make([]byte, size%1500), &net.UDPAddr{Port: 1}
		copy(packet, start)
		var got openings
		got.note(packet, from)
		got.note(packet, nil)
		var want opening
		if len(packet) >= 1200 && packet[0]>>7 == 1 && packet[0]>>4&3 == 0 && binary.BigEndian.Uint32(packet[1:]) == 1 {
			want = opening{narrow: len(packet) < 1280, mode: map[byte]Mode{5: Datagrams, 6: Connections}[packet[6:][packet[5]]]}
		}
		if got.of(from) != want || len(got.byAddr) > 1 {
			t.Errorf("%x showed %+v, want %+v", packet, got.byAddr, want)
		}
	})
}
