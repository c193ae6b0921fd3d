package udp

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// These tests hold the package to what gVisor requires, and Linux forgives.

func TestNoAddressIsAskedForWithoutRoomForIt(t *testing.T) {
	client, _ := pair(t, "127.0.0.1:0", Options{})
	if h := client.newBatches(1, 1).headers[0]; h.Name == nil && h.Namelen != 0 {
		t.Errorf("no name, of length %d", h.Namelen)
	}
}

func TestAWaitBeginsWithEveryEventTaken(t *testing.T) {
	client, server := exclusivePair(t)
	must(t, client.NewWriter(Peer{}).Write([]byte{1}, 1))
	w, tries := &server.descriptor.(*unpolled).readable, 0
	w.attempt = func(uintptr) bool { tries++; return tries > 100 } // it leaves the socket readable
	must(t, w.raw.Control(func(epoll uintptr) {
		if w.tryOnce(epoll) || takeEvent(epoll) {
			t.Errorf("after %d tries, it spins or has left an event", tries)
		}
	}))
}

func TestStampsInMicrosecondsAreRead(t *testing.T) {
	client, server := pair(t, "127.0.0.1:0", Options{})
	setOption(t, server, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1)
	before := time.Now().Truncate(time.Microsecond)
	must(t, client.NewWriter(Peer{}).Write([]byte{1}, 1))
	control := make([]byte, receiveControlSize)
	_, n, _, _, err := server.socket.ReadMsgUDP(make([]byte, 1), control)
	must(t, err)
	if got := time.Unix(0, parseControl(control[:n]).stamp); got.Before(before) || got.After(time.Now()) {
		t.Errorf("sent at %v, and stamped %v", before, got)
	}
}
