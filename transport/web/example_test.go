package web_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport/web"
)

func Example() {
	mux := http.NewServeMux()
	server := new(speedtest.Server)
	defer server.Close()
	mux.Handle("/speedtest", &web.Handler{Server: server})
	service := httptest.NewServer(mux)
	defer service.Close()

	dialer, err := web.Dialer("ws://"+service.Listener.Addr().String()+"/speedtest", web.DialOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	client, err := speedtest.NewClient(speedtest.Config{Bytes: 1 << 20}, dialer)
	if err != nil {
		log.Print(err)
		return
	}
	res, err := client.Run(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(res.Upload.Receiver.Bytes, "bytes arrived")
	// Output: 1048576 bytes arrived
}
