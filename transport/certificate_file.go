package transport

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// SelfSignedFile returns the certificate and key in the PEM file at path, so that
// pins outlast the process. If there is no file, it first saves a new [SelfSigned]
// one there, for its owner alone to read. Callers that race get the same
// certificate, and a file that is there is never changed.
func SelfSignedFile(path string) (tls.Certificate, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := saveSelfSigned(path); err != nil {
			return tls.Certificate{}, fmt.Errorf("save a certificate: %w", err)
		}
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return tls.Certificate{}, err
	}
	cert, err := tls.X509KeyPair(saved, saved)
	if err != nil {
		return cert, fmt.Errorf("%s is damaged (%w): restore it, or remove it for a new certificate with a new fingerprint", path, err)
	}
	return cert, nil
}

func saveSelfSigned(path string) error {
	cert, err := SelfSigned()
	if err != nil {
		return err
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".certificate") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = errors.Join(
		pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		file.Sync(), file.Close())
	if err != nil {
		return err
	}
	// A rename would replace the file of another caller that got there first.
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if parent, err := os.Open(dir); err == nil {
		_ = parent.Sync() // not every system can
		parent.Close()
	}
	return nil
}
