package frame_test

import (
	"fmt"
	"log"

	"github.com/speedtest/speedtest/frame"
)

// This builds a DATA frame, damages one byte as a faulty tunnel might, and finds the damage.
func Example() {
	payload := frame.NewPayload(frame.Pattern, 0, frame.Upload, 0)
	body := make([]byte, 100)
	payload.Fill(body, 7, 0)
	datagram := frame.Header{Type: frame.Data, Flags: frame.Upload | frame.UDPMode, Sequence: 7}.Frame(body)

	datagram[frame.HeaderSize+42] ^= 1

	var header frame.Header
	received, err := header.DecodeDatagram(datagram)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(header.Type, "frame", header.Sequence, "has", header.Length, "bytes")
	fmt.Println("first wrong byte:", payload.Mismatch(received, header.Sequence, 0))
	// Output:
	// DATA frame 7 has 100 bytes
	// first wrong byte: 42
}
