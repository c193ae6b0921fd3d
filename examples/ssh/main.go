// Ssh measures channels of an SSH connection.
package main

import (
	"context"
	"crypto/ed25519"

	"golang.org/x/crypto/ssh"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/transport"
)

const channelType = "speedtest"

func main() {
	client := connect(serveWith(new(speedtest.Server)))
	defer client.Close()
	demo.Measure(dialer(client))
}

// dialer opens a channel for each line. A channel has no deadlines or addresses,
// and needs none. For a stock sshd that forwards to a speed test server, use
// transport.DialContext(client.DialContext, "tcp", addr) instead.
func dialer(client *ssh.Client) transport.DialerFunc {
	return func(context.Context) (transport.Line, error) {
		channel, requests, err := client.OpenChannel(channelType, nil)
		if err != nil {
			return nil, err
		}
		go ssh.DiscardRequests(requests)
		return channel, nil
	}
}

func serveWith(server *speedtest.Server) func(ssh.Channel) {
	return func(channel ssh.Channel) { _, _ = server.ServeLine(context.Background(), channel) }
}

func serveChannels(serve func(ssh.Channel), channels <-chan ssh.NewChannel) {
	for offer := range channels {
		if offer.ChannelType() != channelType {
			_ = offer.Reject(ssh.UnknownChannelType, "only speed tests are served")
		} else if channel, requests, err := offer.Accept(); err == nil {
			go ssh.DiscardRequests(requests)
			go serve(channel)
		}
	}
}

// connect stands for an SSH connection that the program already has.
func connect(serve func(ssh.Channel)) *ssh.Client {
	_, key, err := ed25519.GenerateKey(nil)
	hostKey := demo.Must(ssh.NewSignerFromKey(demo.Must(key, err)))
	ln := demo.Listen()
	defer ln.Close()
	go func() {
		config := &ssh.ServerConfig{NoClientAuth: true}
		config.AddHostKey(hostKey)
		if _, channels, requests, err := ssh.NewServerConn(demo.Must(ln.Accept()), config); err == nil {
			go ssh.DiscardRequests(requests)
			serveChannels(serve, channels)
		}
	}()
	return demo.Must(ssh.Dial("tcp", ln.Addr().String(), &ssh.ClientConfig{HostKeyCallback: ssh.FixedHostKey(hostKey.PublicKey())}))
}
