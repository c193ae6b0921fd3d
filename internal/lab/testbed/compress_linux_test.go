package testbed

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

// compressed returns the two ends of a connection through a compressing relay.
func compressed(t *testing.T) (bed *Testbed, client, server net.Conn, stop func()) {
	t.Helper()
	bed = open(t, Config{Backend: Relay})
	ln, err := bed.Server.listen(ServerIP + ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	address, stop, err := bed.Compress(ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	if client, err = bed.Client.dial(t.Context(), address.String()); err != nil {
		t.Fatal(err)
	}
	if server, err = ln.Accept(); err != nil {
		t.Fatal(err)
	}
	for _, conn := range []net.Conn{client, server} {
		_ = conn.SetDeadline(time.Now().Add(patience))
		t.Cleanup(func() { _ = conn.Close() })
	}
	return bed, client, server, stop
}

func TestCompressShrinksOnlyWhatRepeats(t *testing.T) {
	const size, packets = 1 << 20, 1 << 20 / MTU
	random := make([]byte, size)
	_, _ = rand.Read(random)
	for name, data := range map[string][]byte{"zeros": make([]byte, size), "random": random} {
		t.Run(name, func(t *testing.T) {
			bed, client, server, _ := compressed(t)
			// The second transfer follows the first one's half-close.
			for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
				go func() {
					_, _ = ends[0].Write(data)
					_ = ends[0].(*net.TCPConn).CloseWrite()
				}()
				if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, data) {
					t.Fatalf("read %d bytes of %d, or the wrong ones: %v", len(got), size, err)
				}
			}
			counts, err := bed.Counts()
			if err != nil {
				t.Fatal(err)
			}
			for _, count := range []Count{counts.Up, counts.Down} {
				if shrunk := count.Delivered < packets; shrunk != (name == "zeros") {
					t.Errorf("the link carried %d packets; the bytes fill %d", count.Delivered, packets)
				}
			}
		})
	}
}

func TestCompressHoldsNothingBackAndStops(t *testing.T) {
	_, client, server, stop := compressed(t)
	if _, err := client.Write([]byte{1}); err != nil {
		t.Fatal(err)
	}
	if _, err := server.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	stop()
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after the stop, Read gave %v", err)
	}
}
