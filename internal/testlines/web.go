package testlines

import (
	"crypto/tls"
	"net"
	"net/http"
	"testing"

	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

// listenWeb yields the lines that an HTTP server accepts, until the test ends.
func listenWeb(secure bool) func(testing.TB) (net.Listener, transport.Dialer) {
	return func(tb testing.TB) (net.Listener, transport.Dialer) {
		ln, _ := listenTCP(tb)
		url, options := "ws://"+ln.Addr().String(), web.DialOptions{}
		if secure {
			server, client := certificate()
			ln, url, options.TLS = tls.NewListener(ln, server), "wss://"+ln.Addr().String(), client
		}
		lines, ended := make(chan net.Conn), tb.Context().Done()
		front := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if line, err := web.Accept(w, r); err == nil {
				select {
				case lines <- line:
				case <-ended:
					line.Close()
				}
			}
		})}
		go front.Serve(ln) //nolint:errcheck // it ends when it is closed
		tb.Cleanup(func() { front.Close() })
		return transport.Listener(func() (net.Conn, error) {
			select {
			case line := <-lines:
				return line, nil
			case <-ended:
				return nil, net.ErrClosed
			}
		}), must(web.Dialer(url, options))
	}
}
