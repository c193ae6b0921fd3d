package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/speedtest/speedtest/transport"
)

func rewrite(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// newCertificate returns a certificate with its key in PEM, and its fingerprint.
func newCertificate(t *testing.T) (text, pin string) {
	path := filepath.Join(t.TempDir(), "pem")
	cert, err := transport.SelfSignedFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return readText(t, path), transport.Fingerprint(cert)
}

func TestHangupRereadsTheKeyAndTheCertificate(t *testing.T) {
	t.Parallel()
	oldCert, oldPin := newCertificate(t)
	newCert, newPin := newCertificate(t)
	oldKey, newKey := tempFile(t, "key", "old"), tempFile(t, "key", "new")
	key, cert := tempFile(t, "key", "old"), tempFile(t, "cert", oldCert)
	server, address, irtt := startPingServer(t, "--tls", "--quic", "--key-file", key, "--cert", cert, "--cert-key", cert)
	admits := func(key, pin string) {
		t.Helper()
		execute(t, "run", address, "-n1", "--tls", "--pin", pin, "--key-file", key).expect(exitOK)
		execute(t, "run", address, "-n1", "--quic", "--pin", pin, "--key-file", key).expect(exitOK)
		execute(t, "ping", "-c1", "--irtt", irtt, "--key-file", key).expect(exitOK)
	}
	running := start(t, words("run --tls -b 1M -i 50ms -t 1000 --pin "+oldPin, address, "--key-file", oldKey)...)
	running.await(`0\.000-0\.050`)

	rewrite(t, key, "0xnot hex") // which only IRTT refuses
	rewrite(t, cert, newCert[:len(newCert)/2])
	server.signal(syscall.SIGHUP)
	server.await(`(?s)keeping the old certificate" error=.*keeping the old key" error=`)
	admits(oldKey, oldPin)

	rewrite(t, key, "new")
	rewrite(t, cert, newCert)
	server.signal(syscall.SIGHUP)
	server.await(`(?s)fingerprint=` + newPin + `.*key reloaded" changed=true`)
	admits(newKey, newPin)
	execute(t, "run", address, "-n1", "--tls", "--pin", newPin, "--key-file", oldKey).expect(exitFailed, "key")

	running.interrupt()
	running.wait().expect(exitFailed, "speedtest: .*interrupted")
}

func TestStateDirectoryKeepsThePin(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	first, _ := startServer(t, "--tls", "--state-dir", dir)
	pin := first.await(`Fingerprint (\w+)`)

	cmd := command(t, "serve", "--listen", "127.0.0.1:0", "--quic")
	cmd.Env = append(cmd.Env, "STATE_DIRECTORY="+strings.Join([]string{dir, t.TempDir()}, string(os.PathListSeparator)))
	second := launch(t, cmd)
	address := second.await(`Listening on (\S+) `)

	file := filepath.Join(dir, "certificate.pem")
	rewrite(t, file, "")
	execute(t, "serve", "--listen", "127.0.0.1:0", "--tls", "--state-dir", dir).expect(exitUsage, `--state-dir: .*certificate\.pem is damaged`)
	os.Remove(file)
	second.signal(syscall.SIGHUP)
	second.await("keeping the old certificate")
	execute(t, "run", address, "-n1", "--quic", "--pin", pin).expect(exitOK)
}
