package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/speedtest/speedtest/transport/proxy"
)

// To test through the proxy, give the dialer to a client. Its name omits the credentials.
func ExampleNew() {
	p, err := proxy.New("socks5h://me@127.0.0.1:1080", proxy.Options{Password: "secret"})
	if err != nil {
		log.Print(err)
		return
	}
	dialer := p.TCP("edge1:9000") // or p.UDP
	fmt.Println(dialer)
	// Output: tcp edge1:9000 via socks5h://127.0.0.1:1080
}

// The error of a failed dial says which step failed. This proxy wants a password.
func ExampleError() {
	strict := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusProxyAuthRequired)
	}))
	defer strict.Close()

	p, err := proxy.New(strict.URL, proxy.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	_, err = p.TCP("edge1:9000").Dial(context.Background())
	fmt.Println(errors.Is(err, proxy.ErrPassword))
	// Output: true
}
