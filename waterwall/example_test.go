package waterwall_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/speedtest/speedtest/waterwall"
)

// This list joins a client to a server in memory, through a layer of encryption.
func Example() {
	list, err := waterwall.Parse(strings.NewReader(`[
		{"name": "client", "type": "SpeedTestClient", "next": "encrypt",
		 "settings": {"duration-ms": 20, "start-delay-ms": 0, "payload-size": 1000, "verify-payload": true}},
		{"name": "encrypt", "type": "EncryptionClient", "next": "decrypt", "settings": {"password": "secret"}},
		{"name": "decrypt", "type": "EncryptionServer", "next": "server", "settings": {"password": "secret"}},
		{"name": "server", "type": "SpeedTestServer"}
	]`), nil)
	if err != nil {
		log.Print(err)
		return
	}
	results, err := list.Run(context.Background(), waterwall.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	upload := results["client"].Upload
	fmt.Println("every byte arrived:", upload.Receiver.Bytes == upload.Sender.Bytes)
	// Output: every byte arrived: true
}
