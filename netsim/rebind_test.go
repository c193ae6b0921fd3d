package netsim_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

func TestRebindMovesTheClientsOfASharedSocket(t *testing.T) {
	for _, newHost := range []bool{false, true} {
		virtual(t, fmt.Sprint("new host ", newHost), func(t *testing.T) {
			var fates []string
			path := newPath(t, netsim.Config{Up: netsim.Link{Delay: ms}, Down: netsim.Link{Delay: ms, Observe: func(e netsim.Event) {
				fates = append(fates, fmt.Sprint(string(e.Data), " ", e.Line, " ", e.Fate == netsim.ReceiverDrop))
			}}})
			server, dialer := path.ListenPacket()
			other, client := dial(t, dialer), dial(t, dialer)
			old := client.LocalAddr().(*net.UDPAddr)
			b := make([]byte, 10)
			sender := func() *net.UDPAddr {
				_, from, _ := server.ReadFrom(b)
				return from.(*net.UDPAddr)
			}

			write(t, client, nil)
			_, _ = server.WriteTo([]byte("in flight"), old)
			path.Rebind(newHost)
			write(t, client, nil)
			write(t, other, nil)
			want(t, "sender before", sender().String(), old.String())
			moved, otherMoved := sender(), sender()
			want(t, "same host", moved.IP.Equal(old.IP), !newHost)
			ports := map[int]bool{old.Port: true, other.LocalAddr().(*net.UDPAddr).Port: true, moved.Port: true, otherMoved.Port: true}
			want(t, "ports", len(ports), 4)
			want(t, "the client's own address", client.LocalAddr().String(), old.String())

			_, _ = server.WriteTo([]byte("to old"), old)
			_, _ = server.WriteTo([]byte("to new"), moved)
			n, _ := client.Read(b)
			want(t, "received", string(b[:n]), "to new")
			_, down := path.Counts()
			want(t, "dropped", down.ReceiverDrops, 2)
			want(t, "fates", fmt.Sprint(fates), "[in flight 1 true to old 1 true to new 1 false]")
		})
	}
}

func TestRebindCutsAConnectedPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Up: netsim.Link{Delay: ms}})
		client, server := path.DatagramPipe()
		write(t, client, numbered(0, 12))
		path.Rebind(false)
		write(t, client, numbered(1, 12))
		write(t, server, numbered(2, 12))
		client.Close()
		_ = server.SetDeadline(time.Now().Add(time.Hour))
		_, err := server.Read(make([]byte, 12))
		wantError(t, "first Read", err, nil)
		_, err = server.Read(make([]byte, 12))
		wantError(t, "second Read", err, os.ErrDeadlineExceeded)
		up, down := path.Counts()
		want(t, "dropped", [...]int64{up.ReceiverDrops, down.ReceiverDrops}, [...]int64{1, 1})
	})
}

func TestRebindResetsAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := netsim.Link{Delay: ms}
		path := newPath(t, netsim.Config{Up: link, Down: link})
		client, server := path.Pipe()
		for _, message := range []string{"arrived", "in flight"} {
			time.Sleep(ms)
			write(t, client, []byte(message))
			write(t, server, []byte(message))
		}
		path.Rebind(false)
		time.Sleep(time.Second)
		for _, end := range []net.Conn{client, server} {
			got, err := io.ReadAll(end)
			want(t, "received", string(got), "arrived")
			wantError(t, "Read", err, syscall.ECONNRESET)
			_, err = end.Write(got)
			wantError(t, "Write", err, syscall.ECONNRESET)
		}
		client, server = path.Pipe()
		want(t, "on a later line", string(carry(t, client, server, []byte("hello"))), "hello")
	})
}
